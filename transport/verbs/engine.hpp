// The verbs transport without its device or its clock: it knows the peers, routes each packet to
// its state machine, and serves the peers that have something to do. A subclass calls tick() and
// says how to sleep.
#pragma once

#include <unordered_map>

#include "transport/verbs/messages.hpp"
#include "transport/verbs/silences.hpp"

namespace berth::transport::verbs {

class Engine : public Transport, private Fabric::Listener {
  public:
    // `fabric` takes datagrams at `self`, and must outlive every call.
    Engine(const Wiring& wiring, const Tuning& tuning, Fabric& fabric, const Address& self,
           size_t most_connections);

    std::string address() const override;
    void send(MessageRequest& request) override;
    bool try_send(int rank, uint64_t tag, const Extras& extras, Bytes bytes) override;
    void fetch(MessageRequest& receive, uint64_t cookie) override;
    bool progress() override;
    void check_peer(int rank) override;
    void abandon(int rank) override;
    bool settled() const override;
    void say_goodbye() override;
    void add_usage(Usage& usage) const override;

    // Whether tick() has anything to do.
    bool has_timers() const { return !timed_.empty(); }
    // Sends delayed acknowledgements and overdue packets. Returns when the next is overdue.
    Time tick(Time now);
    // Sends the acknowledgements that wait for a packet to ride on.
    void flush_acks();
    // Takes in acknowledgements and sends overdue packets. It touches no request, and neither the
    // inbox nor the peers, so another thread may call it while the program is elsewhere. Returns
    // when it is next needed.
    Time retransmit(Time now);
    // Whether something waits for room on the device.
    bool congested() const { return congested_; }
    // Whether a packet has just timed out, and is still unanswered.
    bool overdue() const { return time_outs_ != 0; }

  private:
    void on_packet(Bytes packet) override;
    void on_written(int rank, uint32_t slot) override;
    void on_broken(int rank) override;
    void on_failure(const std::string& reason) override;

    void take_acknowledgements(Peer& peer, const Header& header, Bytes body);
    void postpone(const Header& header, Bytes packet);
    Peer* find(int rank);
    FaultOr<Peer*> meet(int rank);
    FaultOr<Peer*> contact(int rank);
    int source_of(const Header& header, Bytes body);
    bool consume(Peer& peer, Bytes packet);
    bool drain(Peer& peer, Channel channel);
    void wake(Peer& peer);
    void start_timer(Peer& peer);
    bool serve_ready();
    bool serve(Peer& peer);
    Time time_out(Time now);
    Time check_silence(Peer& suspect, Time now);

    const Wiring wiring_;
    const Tuning tuning_;
    const Address self_;
    Fabric& fabric_;
    Pool pool_;
    Outbox outbox_;
    Connections connections_;
    Transfers transfers_;
    Messages messages_;
    Silences silences_{tuning_};

    std::unordered_map<int, Peer> peers_;
    std::unordered_map<uint64_t, int> ranks_by_key_;
    Peer* latest_ = nullptr;
    std::vector<Peer*> ready_;
    std::vector<Peer*> serving_;
    std::vector<Peer*> timed_;
    Queue<Block> postponed_;  // Packets that retransmit() has taken off the device.
    uint32_t time_outs_ = 0;  // Unanswered.
    Time forget_time_outs_at_{};
    std::string failure_;
    bool in_retransmit_thread_ = false;
    bool in_progress_ = false;
    bool congested_ = false;
};

}  // namespace berth::transport::verbs
