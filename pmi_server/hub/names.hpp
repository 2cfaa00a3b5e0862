// Published names. A name is kept by its publisher's hub, for as long as that step lasts, and other
// hubs ask for it there. So a name that is to be read once is read once.
#pragma once

#include "pmi_server/protocol/alarm.hpp"
#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

// For a step. Ports and the lists that MPI_Comm_connect trades are kilobytes at most.
inline constexpr size_t kMaxNameBytes = size_t{256} << 20;
inline constexpr size_t kMaxOpenLookups = 1'000'000;

class Names {
  public:
    // Calls back with the job's other steps, once it knows them.
    using WithPeers = std::function<void(std::function<void(std::vector<StepId>)>)>;
    Names(Scheduler& scheduler, Mailbox& mail, WithPeers with_peers);

    // A step has joined that may hold what a lookup is waiting for.
    void look_again();

    void configure(const StepSettings& settings) { settings_ = settings; }

    // Whether a lookup from this agent is open.
    bool keeps_waiting(const Address& agent) const;

  private:
    struct OpenLookup {
        Header request;
        Lookup lookup;
        Alarm timeout, stall;
        bool asking = false;
        bool stale = false;  // Something was published while it was asking.
    };
    using LookupId = std::pair<std::string, uint64_t>;  // Starts with the key.

    void publish(const Header& request, const Name& name, const std::vector<StepId>& peers);
    void unpublish(const Header& request, const Unpublish& which);
    void open_lookup(const Header& request, const Lookup& lookup);
    void look_again(const std::string& key);
    void try_lookup(const LookupId& id);
    void close_lookup(const LookupId& id, const Reply& reply);
    Reply read(const ReadName& wanted, bool from_own_step);
    void ask_in_turn(std::vector<StepId> peers, const ReadName& wanted, OnReply done);
    void erase(const std::string& key);

    Scheduler& scheduler_;
    Mailbox& mail_;
    WithPeers with_peers_;
    StepSettings settings_;
    std::map<std::string, Name> names_;
    size_t bytes_ = 0;
    std::map<LookupId, OpenLookup> lookups_;
    uint64_t lookups_opened_ = 0;
};

}  // namespace berth::pmi
