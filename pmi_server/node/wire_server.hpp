// Serves PMI-1 and PMI-2 to a node's ranks from one key space, with no I/O. A put is visible on its
// own node at once, and on all others after the next fence.
#pragma once

#include "pmi_server/node/node.hpp"
#include "pmi_server/node/node_values.hpp"
#include "pmi_server/wire/session.hpp"

namespace berth::pmi {

// Of keys and values that a node's ranks put: a thousand times what MPI libraries do.
inline constexpr size_t kMaxWirePutBytes = size_t{256} << 20;

class WireServer final : public WireHost {
  public:
    // Sends bytes to a rank.
    using Write = std::function<void(int rank, std::string bytes)>;
    // `self` is any rank's identity. `given` is what the key space holds from the start.
    WireServer(Node& node, const KnownStep& step, WireIdentity self, Environment given,
               NodeValues& node_values, Write write);

    // False if the rank broke the protocol. The user is told, and its socket must be closed.
    bool receive(int rank, std::string_view bytes);
    // The rank has closed its socket.
    void closed(int rank);

    Reply value_of(const std::string& key) const;

  private:
    struct Client {
        std::unique_ptr<WireSession> session;

        bool running = false;
    };
    struct Arrivals {
        std::map<int, OnReply> waiting;
        std::string share;
    };

    void write(int rank, std::string bytes) override;
    void set_state(int rank, RankState state) override;
    void notify(Notice notice) override;
    Result<> put(Scope scope, std::string key, std::string value) override;
    void get(int rank, const std::string& name, const std::string& key, OnReply done) override;
    void get_node_value(int rank, const std::string& key, bool wait, OnReply done) override;
    void fence(int rank, OnReply done) override;
    void ring(int rank, RingPlace own, OnReply done) override;
    void publish(Name name, OnReply done) override;
    void look_up(const std::string& key, OnReply done) override;
    void unpublish(int rank, const std::string& key, OnReply done) override;
    void spawn(int rank, Spawn request, OnReply done) override;

    void get_grant_key(StepId step, int rank, const std::string& key, OnReply done);
    using Release = std::function<void(const std::map<int, OnReply>&, const Reply&)>;
    void enter(Operation operation, int rank, OnReply done, Release release);

    Node& node_;
    const KnownStep& step_;
    WireIdentity self_;
    std::map<int, Client> clients_;
    Environment values_;
    NodeValues& node_values_;
    Write write_;
    size_t put_bytes_ = 0;
    std::map<Operation, Arrivals> arrivals_;
};

}  // namespace berth::pmi
