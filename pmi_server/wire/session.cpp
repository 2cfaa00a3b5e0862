#include "pmi_server/wire/session.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "pmi_server/wire/spawn_request.hpp"

namespace berth::pmi {
namespace {

// MPI_Comm_spawn_multiple is used with a handful.
constexpr size_t kMaxSpawnApps = 1024;

Result<> check_sizes(const std::string& key, const std::string& value) {
    if (key.size() > kMaxWireKey) return fail("a key may have {} bytes", kMaxWireKey);
    if (value.size() > kMaxWireValue) return fail("a value may have {} bytes", kMaxWireValue);
    return {};
}

std::string service_of(const WireRequest& request) {
    return request.find("service").value_or(request.text("name"));
}

}  // namespace

const std::vector<WireSession::Command>& WireSession::commands() {
    using S = WireSession;
    constexpr Dialect v1 = Dialect::pmi1, v2 = Dialect::pmi2;
    // PMI-2's replies are all named after their requests.
    static const std::vector<Command> table = {
        {v1, "init", "response_to_init", {"pmi_version"}, &S::init},
        {v1, "get_maxes", "maxes", {}, &S::tell},
        {v1, "get_universe_size", "universe_size", {}, &S::tell},
        {v1, "get_appnum", "appnum", {}, &S::tell},
        {v1, "get_my_kvsname", "my_kvsname", {}, &S::tell},
        {v1, "put", "put_result", {"key", "value"}, &S::put},
        {v1, "get", "get_result", {"key"}, &S::get},
        {v1, "barrier_in", "barrier_out", {}, &S::fence},
        {v1, "publish_name", "publish_result", {"service", "port"}, &S::publish},
        {v1, "lookup_name", "lookup_result", {"service"}, &S::look_up},
        {v1, "unpublish_name", "unpublish_result", {"service"}, &S::unpublish},
        {v1, "spawn", "spawn_result", {"totspawns", "spawnssofar"}, &S::spawn},
        {v1, "finalize", "finalize_ack", {}, &S::finalize},
        {v1, "abort", "", {}, &S::abort},
        {v2, "fullinit", "", {}, &S::tell},
        {v2, "job-getid", "", {}, &S::tell},
        {v2, "job-connect", "", {"jobid"}, &S::tell},
        {v2, "job-disconnect", "", {"jobid"}, &S::tell},
        {v2, "kvs-put", "", {"key", "value"}, &S::put},
        {v2, "kvs-get", "", {"key"}, &S::get},
        {v2, "kvs-fence", "", {}, &S::fence},
        {v2, "info-putnodeattr", "", {"key", "value"}, &S::put},
        {v2, "info-getnodeattr", "", {"key"}, &S::get_node_value},
        {v2, "info-getjobattr", "", {"key"}, &S::get},
        {v2, "name-publish", "", {"name", "port"}, &S::publish},
        {v2, "name-lookup", "", {"name"}, &S::look_up},
        {v2, "name-unpublish", "", {"name"}, &S::unpublish},
        {v2, "ring", "", {"ring-left", "ring-right"}, &S::ring},
        {v2, "spawn", "", {}, &S::spawn},
        {v2, "finalize", "", {}, &S::finalize},
        {v2, "abort", "", {}, &S::abort},
    };
    return table;
}

WireSession::WireSession(WireHost& host, WireIdentity identity)
    : host_(host), self_(std::move(identity)) {}

Result<> WireSession::receive(std::string_view bytes) {
    decoder_.feed(bytes);
    for (;;) {
        const auto request = decoder_.next(dialect_);
        if (!request) return pass_on(request);
        if (!*request) return {};
        if (auto handled = handle(**request); !handled) return handled;
    }
}

Result<> WireSession::handle(const WireRequest& request) {
    const auto command = std::find_if(
        commands().begin(), commands().end(),
        [&](const Command& row) { return row.dialect == dialect_ && row.name == request.command; });
    if (command == commands().end()) {
        return fail("there is no command '{}'", printable(request.command.substr(0, kMaxWireKey)));
    }
    for (const std::string_view key : command->required) {
        if (!request.find(key)) return fail("'{}' lacks its '{}'", command->name, key);
    }
    const auto thread = dialect_ == Dialect::pmi2 ? request.find("thrid") : std::nullopt;
    if (thread && thread->size() > kMaxWireKey)
        return fail("a thrid may have {} bytes", kMaxWireKey);
    if (++open_requests_ > kMaxOpenRequests) {
        return fail("more than {} requests await their replies", kMaxOpenRequests);
    }
    const std::string reply =
        dialect_ == Dialect::pmi1 ? std::string(command->reply) : request.command + "-response";
    return (this->*command->handler)(request, {this, dialect_, reply, thread});
}

void WireSession::Responder::operator()(Status status, Fields fields) const {
    Fields all;
    if (thread) all.push_back({"thrid", *thread});
    all.push_back({"rc", status == Status::ok ? "0" : "-1"});
    if (status != Status::ok) {
        std::string why(describe(status));
        std::replace(why.begin(), why.end(), ' ', '_');
        all.push_back({dialect == Dialect::pmi1 ? "msg" : "errmsg", why});
    }
    std::move(fields.begin(), fields.end(), std::back_inserter(all));
    --session->open_requests_;
    session->host_.write(session->self_.rank, format_message(dialect, command, all));
}

OnReply WireSession::status_to(const Responder& respond) {
    return [respond](const Reply& reply) { respond(reply.status); };
}

OnReply WireSession::value_to(const Responder& respond) {
    return [respond](const Reply& reply) {
        const bool pmi1 = respond.dialect == Dialect::pmi1;
        if (!pmi1 && reply.status == Status::not_found) {
            return respond(Status::ok, {{"found", "FALSE"}});
        }
        if (!reply.ok()) return respond(reply.status);
        if (reply.bytes.size() > kMaxWireValue) return respond(Status::too_large);
        if (!pmi1) return respond(Status::ok, {{"found", "TRUE"}, {"value", reply.bytes}});
        if (reply.bytes.find('\n') != std::string::npos) return respond(Status::invalid);
        respond(Status::ok, {{"value", reply.bytes}});
    };
}

// A client that offers 1.2 is answered 1.1, or it would expect barriers over groups.
Result<> WireSession::init(const WireRequest& request, const Responder& respond) {
    const std::string version = request.text("pmi_version");
    const bool pmi2 = version == "2";
    const bool known = pmi2 || version == "1";
    if (known) host_.set_state(self_.rank, RankState::running);
    respond(known ? Status::ok : Status::invalid,
            {{"pmi_version", pmi2 ? "2" : "1"}, {"pmi_subversion", pmi2 ? "0" : "1"}});
    if (pmi2) dialect_ = Dialect::pmi2;
    return {};
}

Result<> WireSession::tell(const WireRequest& request, const Responder& respond) {
    using std::to_string;
    std::map<std::string_view, Fields> answers = {
        {"get_maxes",
         {{"kvsname_max", "256"},
          {"keylen_max", to_string(kMaxWireKey)},
          {"vallen_max", to_string(kMaxWireValue + 1)}}},
        {"get_universe_size", {{"size", to_string(self_.universe)}}},
        {"get_appnum", {{"appnum", to_string(self_.app)}}},
        {"get_my_kvsname", {{"kvsname", self_.name}}},
        {"fullinit",
         {{"pmi-version", "2"},
          {"pmi-subversion", "0"},
          {"rank", to_string(self_.rank)},
          {"size", to_string(self_.size)},
          {"appnum", to_string(self_.app)},
          {"debugged", "FALSE"},
          {"pmiverbose", "FALSE"}}},
        {"job-getid", {{"jobid", self_.name}}},
        {"job-connect", {{"kvscopy", "FALSE"}}},  // A get can name any step of the job.
    };
    if (!self_.spawner.empty()) answers["fullinit"].push_back({"spawner-jobid", self_.spawner});
    respond(Status::ok, std::move(answers[request.command]));
    return {};
}

// Many clients ignore the reply to a put, and fail much later. So the user hears of it too.
bool WireSession::accept(const Result<>& stored, const std::string& key, const std::string& value) {
    if (stored) return true;
    host_.notify({fmt::format("rank {} on {}: the put of key '{}' with {} bytes failed: {}.",
                              self_.rank, self_.node, printable(key.substr(0, 2 * kMaxWireKey)),
                              value.size(), stored.error().message)});
    return false;
}

Result<> WireSession::put(const WireRequest& request, const Responder& respond) {
    const std::string key = request.text("key"), value = request.text("value");
    const auto scope =
        request.command == "info-putnodeattr" ? WireHost::Scope::node : WireHost::Scope::step;
    if (request.find("kvsname").value_or(self_.name) != self_.name) {
        accept(fail("the step's key space is {}", self_.name), key, value);
        respond(Status::invalid);
        return {};
    }
    const auto stored =
        check_sizes(key, value).and_then([&] { return host_.put(scope, key, value); });
    respond(accept(stored, key, value) ? Status::ok : Status::too_large);
    return {};
}

Result<> WireSession::get(const WireRequest& request, const Responder& respond) {
    host_.get(self_.rank, request.find("kvsname").value_or(request.text("jobid")),
              request.text("key"), value_to(respond));
    return {};
}

Result<> WireSession::get_node_value(const WireRequest& request, const Responder& respond) {
    host_.get_node_value(self_.rank, request.text("key"),
                         lower_case(request.text("wait")) == "true", value_to(respond));
    return {};
}

Result<> WireSession::fence(const WireRequest&, const Responder& respond) {
    if (std::exchange(in_collective_, true)) return fail("it is in a fence or a ring already");
    host_.fence(self_.rank, [this, respond](const Reply& reply) {
        in_collective_ = false;
        respond(reply.status);
    });
    return {};
}

Result<> WireSession::ring(const WireRequest& request, const Responder& respond) {
    RingPlace own{request.text("ring-left"), request.text("ring-right")};
    for (const std::string& value : {own.left, own.right}) {
        if (!accept(check_sizes("ring", value), "ring", value)) {
            respond(Status::too_large);
            return {};
        }
    }
    if (std::exchange(in_collective_, true)) return fail("it is in a fence or a ring already");
    host_.ring(self_.rank, std::move(own), [this, respond](const Reply& reply) {
        in_collective_ = false;
        const auto place = decode<RingPlace>(reply.bytes);
        if (!place) return respond(reply.ok() ? Status::invalid : reply.status);
        respond(Status::ok, {{"ring-count", std::to_string(self_.rank)},
                             {"ring-left", place->left},
                             {"ring-right", place->right}});
    });
    return {};
}

Result<> WireSession::publish(const WireRequest& request, const Responder& respond) {
    Name name{.key = service_of(request),
              .value = request.text("port"),
              .publisher = self_.name,
              .rank = self_.rank};
    if (accept(check_sizes("", name.value), name.key, name.value)) {
        host_.publish(std::move(name), status_to(respond));
    } else {
        respond(Status::too_large);
    }
    return {};
}

// In PMI-2, Slurm's client reads "value" and MPICH's reads "port".
Result<> WireSession::look_up(const WireRequest& request, const Responder& respond) {
    host_.look_up(service_of(request), [respond](const Reply& reply) {
        const std::string& port = reply.bytes;
        if (!reply.ok()) return respond(reply.status);
        if (port.size() > kMaxWireValue) return respond(Status::too_large);
        if (respond.dialect == Dialect::pmi2) {
            return respond(Status::ok, {{"found", "TRUE"}, {"value", port}, {"port", port}});
        }
        if (port.find_first_of(" \n") != std::string::npos) return respond(Status::invalid);
        respond(Status::ok, {{"port", port}});
    });
    return {};
}

Result<> WireSession::unpublish(const WireRequest& request, const Responder& respond) {
    host_.unpublish(self_.rank, service_of(request), status_to(respond));
    return {};
}

Result<> WireSession::spawn(const WireRequest& request, const Responder& respond) {
    if (auto read = read_spawn(dialect_, request.fields, spawn_); !read) return read;
    if (spawn_.child.apps.size() > kMaxSpawnApps) {
        return fail("a spawn may have {} programs", kMaxSpawnApps);
    }
    if (request.text("spawnssofar") != request.text("totspawns")) {
        --open_requests_;
        return {};
    }
    size_t ranks = 0;
    for (const App& app : spawn_.child.apps) ranks += app.count;
    host_.spawn(self_.rank, std::exchange(spawn_, {}), [respond, ranks](const Reply& reply) {
        if (!reply.ok() || respond.dialect == Dialect::pmi1) return respond(reply.status);
        respond(Status::ok, {{"jobid", reply.bytes},
                             {"errcodes", join(std::vector<std::string>(ranks, "0"), ",")}});
    });
    return {};
}

// A script may run another program on the same socket.
Result<> WireSession::finalize(const WireRequest&, const Responder& respond) {
    host_.set_state(self_.rank, RankState::finalized);
    respond(Status::ok);
    dialect_ = Dialect::pmi1;
    return {};
}

Result<> WireSession::abort(const WireRequest& request, const Responder&) {
    const std::string message =
        request.find("message").value_or(request.find("error_msg").value_or(request.text("msg")));
    host_.notify(abort_notice(self_.rank, self_.node,
                              parse_number<int>(request.text("exitcode")).value_or(1), message));
    return {};
}

Notice abort_notice(int rank, std::string_view node, int code, std::string_view message) {
    constexpr size_t kShown = 1024;
    constexpr int kExitCodes = 256;
    const int exit_code = code & (kExitCodes - 1);
    return {
        fmt::format("rank {} on {} aborted the step with code {}{}{}", rank, node, code,
                    trim(message).empty() ? "." : ": ", printable(trim(message).substr(0, kShown))),
        exit_code == 0 && code != 0 ? 1 : exit_code};
}

}  // namespace berth::pmi
