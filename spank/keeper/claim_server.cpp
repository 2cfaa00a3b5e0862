#include "spank/keeper/claim_server.hpp"

#include <sys/stat.h>

#include <array>

#include "common/affinity.hpp"
#include "common/file.hpp"
#include "common/local_socket.hpp"
#include "reservation/ledger/ledger.hpp"
#include "runtime/claim/protocol.h"
#include "spank/exit_notice.hpp"
#include "spank/keeper/questions.hpp"
#include "spank/keeper/warn.hpp"

namespace berth::keeper {
namespace {

// Each rank has one, and libberth another. A process past them goes on under its variables.
constexpr size_t kMaxConnections = 2 * size_t{kMaxClaimRanks};

constexpr mode_t kSocketMode = 0600;

std::string claim_folder(const std::string& state_dir) {
    return state_dir + "/claims";
}

Result<sockaddr_un> address_of(const std::string& path) {
    sockaddr_un address{AF_UNIX, {}};
    if (path.size() >= sizeof address.sun_path)
        return fail("{} is too long for a socket's name", path);
    path.copy(address.sun_path, path.size());
    return address;
}

// It gets its mode last, so one that has it and refuses callers is dead.
Result<Fd> listen_at(const std::string& path, uid_t user) {
    const auto address = address_of(path);
    if (!address) return pass_on(address);
    Fd listener(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    ::unlink(path.c_str());
    if (!listener ||
        ::bind(listener.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) !=
            0 ||
        ::listen(listener.get(), SOMAXCONN) != 0 ||
        ::chown(path.c_str(), user, static_cast<gid_t>(-1)) != 0 ||
        ::chmod(path.c_str(), kSocketMode) != 0) {
        return fail_errno("cannot listen on {}", path);
    }
    return listener;
}

// One that does not read is shut out, and its end is then heard as any other's.
void send_answer(const Fd& socket, const ClaimAnswer& answer) {
    const std::string packet = to_packet(answer);
    if (::send(socket.get(), packet.data(), packet.size(), MSG_NOSIGNAL) < 0)
        ::shutdown(socket.get(), SHUT_RDWR);
}

}  // namespace

Result<std::string> ClaimServer::listen(pid_t stepd, const std::vector<pid_t>& tasks) {
    stepd_ = stepd;
    tasks_ = &tasks;
    std::string folder = claim_folder(step_.policy.state_dir);
    path_ = fmt::format("{}/{}.{}", folder, step_.name(), stepd);
    auto made = state_.call([folder, path = path_, user = step_.facts.uid] {
        return prepare_state_folder(folder).and_then([&] { return listen_at(path, user); });
    });
    if (!made) return pass_on(made);
    Fd& listener = *made;
    auto watch = Watch::start(loop_, listener.get(), [this] { accept(); });
    if (!watch) return pass_on(watch);
    listener_ = std::move(listener);
    watch_ = std::move(*watch);
    return folder;
}

void ClaimServer::close() {
    watch_.cancel();
    listener_.reset();
    if (!path_.empty())
        state_.finish([path = std::exchange(path_, {})] { ::unlink(path.c_str()); });
    if (connections_.empty()) return;
    while (!connections_.empty()) hang_up(connections_.begin()->first);
    carry_out();
}

void ClaimServer::accept() {
    Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    // With no descriptor to be had, the listener would stay readable for ever.
    if (!socket && (errno == EMFILE || errno == ENFILE)) return watch_.cancel();
    const auto peer = socket ? peer_of(socket.get()) : std::nullopt;
    if (!peer || peer->uid != step_.facts.uid || connections_.size() >= kMaxConnections) return;
    auto claimant = place_claimant(ancestry_of(peer->pid), stepd_, *tasks_);
    const auto process = find_process(peer->pid);
    if (!claimant || !process) return;
    claimant->process = *process;

    const int id = next_id_++;
    auto watch = Watch::start(loop_, socket.get(), [this, id] { hear(id); });
    if (watch) connections_[id] = {std::move(socket), std::move(*watch), std::move(*claimant)};
}

void ClaimServer::hear(int id) {
    Connection& connection = connections_.at(id);
    std::array<char, kClaimPacketBytes + 1> bytes;
    const ssize_t size = ::recv(connection.socket.get(), bytes.data(), bytes.size(), 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
    const auto request = parse_claim_request(
        {bytes.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))}, exported_);
    if (!request || connection.awaits_answer) {
        hang_up(id);
    } else if (!note_provider_use(connection, *request)) {
        connection.awaits_answer = request->call != ClaimRequest::Call::close;
        connection.claimant.mask = cpus_of_process(connection.claimant.process.pid);
        launches_.hear(id, connection.claimant, *request, spank::now_ms());
    }
    carry_out();
}

// Returns whether that has answered it. The exit notice is in place before the process goes on.
bool ClaimServer::note_provider_use(Connection& connection, const ClaimRequest& request) {
    std::optional<ClaimAnswer> answer;
    if (step_.uses_provider) {
        const std::string before = provider_use_.owed();
        answer = provider_use_.hear(connection.claimant.process, request);
        const std::string owed = provider_use_.owed();
        if (owed != before && !spank::leave_exit_notice(step_.exit_notice, owed))
            log_line(LOG_WARNING,
                     fmt::format("step {} has no file for its exit notice", step_.name()));
    }
    if (request.is_witness()) send_answer(connection.socket, answer.value_or(ClaimAnswer{}));
    return request.is_witness();
}

void ClaimServer::hang_up(int id) {
    connections_.erase(id);
    launches_.hang_up(id, spank::now_ms());
}

void ClaimServer::carry_out() {
    Launches::Effects effects = launches_.take_effects();
    for (const auto& [id, answer] : effects.answers) {
        const auto connection = connections_.find(id);
        if (connection == connections_.end()) continue;
        connection->second.awaits_answer = answer.wait_seconds.has_value();
        send_answer(connection->second.socket, answer);
    }
    for (Decision& decision : effects.decisions) storage_.record(std::move(decision));
    if (effects.ends_step) {
        warn_on_failure(
            kill_step(step_.facts.job, step_.facts.step),
            fmt::format("step {} was refused, and may hang on its other nodes", step_.name()));
    }
    if (launches_.any_waits()) {
        capacity_.enter(CapacityWatch::Waiter::launches, [this] {
            launches_.wake(spank::now_ms());
            carry_out();
        });
    } else {
        capacity_.leave(CapacityWatch::Waiter::launches);
    }
    timer_.cancel();
    if (const auto due = launches_.due_ms()) {
        timer_ = Timer(
            loop_, std::chrono::milliseconds(std::max<int64_t>(0, *due - spank::now_ms())), [this] {
                launches_.tick(spank::now_ms());
                carry_out();
            });
    }
}

std::set<uid_t> remove_dead_claim_sockets(const std::string& state_dir) {
    std::set<uid_t> users;
    const std::string folder = claim_folder(state_dir);
    for (const std::string& name : list_folder(folder).value_or(std::vector<std::string>{})) {
        const std::string path = fmt::format("{}/{}", folder, name);
        const auto address = address_of(path);
        struct stat status {};
        if (!address || ::lstat(path.c_str(), &status) != 0 ||
            status.st_mode != (S_IFSOCK | kSocketMode))
            continue;
        // A live socket is of another type, which the kernel says without waking its keeper.
        const Fd caller(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
        if (::connect(caller.get(), reinterpret_cast<const sockaddr*>(&*address),
                      sizeof *address) != 0 &&
            errno == ECONNREFUSED && ::unlink(path.c_str()) == 0) {
            users.insert(status.st_uid);
        }
    }
    return users;
}

}  // namespace berth::keeper
