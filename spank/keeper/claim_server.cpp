#include "spank/keeper/claim_server.hpp"

#include <sys/stat.h>

#include <array>
#include <filesystem>

#include "common/affinity.hpp"
#include "common/local_socket.hpp"
#include "reservation/ledger/ledger.hpp"
#include "runtime/claim/protocol.h"
#include "spank/keeper/facts.hpp"
#include "spank/keeper/warn.hpp"

namespace berth::keeper {
namespace {

// Each rank has one, and libberth another. A process past them goes on under its variables.
constexpr size_t kMaxConnections = 2 * size_t{kMaxClaimRanks};

std::string claim_folder(const std::string& state_dir) {
    return state_dir + "/claims";
}

}  // namespace

Result<std::string> ClaimServer::listen(pid_t stepd, const std::vector<pid_t>& tasks) {
    stepd_ = stepd;
    tasks_ = &tasks;
    const std::string folder = claim_folder(step_.policy.state_dir);
    if (const auto made = prepare_state_folder(folder); !made) return pass_on(made);
    const std::string path = fmt::format("{}/{}.{}", folder, step_.name(), stepd);
    sockaddr_un address{AF_UNIX, {}};
    if (path.size() >= sizeof address.sun_path)
        return fail("{} is too long for a socket's name", path);
    path.copy(address.sun_path, path.size());

    Fd listener(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    ::unlink(path.c_str());
    if (!listener ||
        ::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
        return fail_errno("cannot make {}", path);
    }
    path_ = path;
    if (::chmod(path.c_str(), 0600) != 0 ||
        ::chown(path.c_str(), step_.facts.uid, static_cast<gid_t>(-1)) != 0 ||
        ::listen(listener.get(), SOMAXCONN) != 0) {
        return fail_errno("cannot listen on {}", path);
    }
    auto watch = Watch::start(loop_, listener.get(), [this] { accept(); });
    if (!watch) return pass_on(watch);
    listener_ = std::move(listener);
    watch_ = std::move(*watch);
    return folder;
}

void ClaimServer::close() {
    watch_.cancel();
    listener_.reset();
    if (!path_.empty()) ::unlink(std::exchange(path_, {}).c_str());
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
    } else {
        connection.awaits_answer = request->call != ClaimRequest::Call::close;
        connection.claimant.mask = cpus_of_process(connection.claimant.process.pid);
        launches_.hear(id, connection.claimant, *request, spank::now_ms());
    }
    carry_out();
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
        const std::string packet = to_packet(answer);
        // One that does not read is shut out, and its end is then heard as any other's.
        const int socket = connection->second.socket.get();
        if (::send(socket, packet.data(), packet.size(), MSG_NOSIGNAL) < 0)
            ::shutdown(socket, SHUT_RDWR);
    }
    for (Decision& decision : effects.decisions) books_.record(std::move(decision));
    if (effects.ends_step) {
        warn_on_failure(
            kill_step(step_.facts.job, step_.facts.step),
            fmt::format("step {} was refused, and may hang on its other nodes", step_.name()));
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

int remove_claim_sockets(const std::string& state_dir, uint32_t job) {
    const std::string prefix = fmt::format("{}.", job);
    int removed = 0;
    std::error_code error;
    for (auto entry = std::filesystem::directory_iterator(claim_folder(state_dir), error);
         entry != std::filesystem::directory_iterator(); entry.increment(error)) {
        if (entry->path().filename().native().starts_with(prefix) &&
            ::unlink(entry->path().c_str()) == 0)
            ++removed;
    }
    return removed;
}

}  // namespace berth::keeper
