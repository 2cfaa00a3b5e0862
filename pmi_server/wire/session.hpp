// One rank's conversation in PMI-1.1 or PMI-2, with no I/O: bytes go in, and calls to a WireHost
// come out. It must outlive the replies that it waits for.
#pragma once

#include "pmi_server/protocol/messages.hpp"
#include "pmi_server/wire/codec.hpp"

namespace berth::pmi {

// Clients size their buffers by these, and some crash when offered more. A value leaves room for
// its NUL, so that no client ever has to cut one.
inline constexpr size_t kMaxWireKey = 64;
inline constexpr size_t kMaxWireValue = 1023;
// A threaded PMI-2 client has one request open for each thread.
inline constexpr size_t kMaxOpenRequests = 1024;

struct RingPlace {
    std::string left, right;
    BERTH_FIELDS(left, right)
};

// What a session needs of its node. Each OnReply is called once, at once or later.
class WireHost {
  public:
    virtual ~WireHost() = default;

    virtual void write(int rank, std::string bytes) = 0;
    virtual void set_state(int rank, RankState state) = 0;
    virtual void notify(Notice notice) = 0;

    enum class Scope { step, node };
    virtual Result<> put(Scope scope, std::string key, std::string value) = 0;
    // From the key space `name`, or from this step's if that is empty.
    virtual void get(int rank, const std::string& name, const std::string& key, OnReply done) = 0;
    virtual void get_node_value(int rank, const std::string& key, bool wait, OnReply done) = 0;
    virtual void fence(int rank, OnReply done) = 0;
    // The reply is a RingPlace with the neighbours' values.
    virtual void ring(int rank, RingPlace own, OnReply done) = 0;

    virtual void publish(Name name, OnReply done) = 0;
    virtual void look_up(const std::string& key, OnReply done) = 0;  // The reply is the text.
    virtual void unpublish(int rank, const std::string& key, OnReply done) = 0;
    virtual void spawn(int rank, Spawn request, OnReply done) = 0;
};

struct WireIdentity {
    std::string name;  // The step's key space.
    std::string node;
    int rank = 0;
    int size = 0;
    int app = 0;
    int universe = 0;
    std::string spawner;  // The parent's key space, if the step was spawned.
};

class WireSession {
  public:
    WireSession(WireHost& host, WireIdentity identity);
    WireSession(const WireSession&) = delete;

    // A failure is a breach of the protocol, after which the connection must be dropped.
    Result<> receive(std::string_view bytes);

  private:
    // Sends the one reply to a request.
    struct Responder {
        void operator()(Status status, Fields fields = {}) const;
        WireSession* session;
        Dialect dialect;
        std::string command;
        std::optional<std::string> thread;
    };
    using Handler = Result<> (WireSession::*)(const WireRequest&, const Responder&);
    struct Command {
        Dialect dialect;
        std::string_view name, reply;
        std::vector<std::string_view> required;
        Handler handler;
    };
    static const std::vector<Command>& commands();
    static OnReply status_to(const Responder& respond);
    static OnReply value_to(const Responder& respond);

    Result<> handle(const WireRequest& request);
    bool accept(const Result<>& stored, const std::string& key, const std::string& value);

    Result<> init(const WireRequest& request, const Responder& respond);
    Result<> tell(const WireRequest& request, const Responder& respond);
    Result<> put(const WireRequest& request, const Responder& respond);
    Result<> get(const WireRequest& request, const Responder& respond);
    Result<> get_node_value(const WireRequest& request, const Responder& respond);
    Result<> fence(const WireRequest& request, const Responder& respond);
    Result<> ring(const WireRequest& request, const Responder& respond);
    Result<> publish(const WireRequest& request, const Responder& respond);
    Result<> look_up(const WireRequest& request, const Responder& respond);
    Result<> unpublish(const WireRequest& request, const Responder& respond);
    Result<> spawn(const WireRequest& request, const Responder& respond);
    Result<> finalize(const WireRequest& request, const Responder& respond);
    Result<> abort(const WireRequest& request, const Responder& respond);

    WireHost& host_;
    WireIdentity self_;
    Decoder decoder_;
    Dialect dialect_ = Dialect::pmi1;
    size_t open_requests_ = 0;
    bool in_collective_ = false;
    Spawn spawn_;  // PMI-1 sends it in several messages.
};

// The line that tells the user of an abort, and ends the step.
Notice abort_notice(int rank, std::string_view node, int code, std::string_view message);

}  // namespace berth::pmi
