#include "tests/programs/verbs/member.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/file.hpp"

namespace verbs_job {

Member::Member(const Job& its_job, int its_rank, Board& board)
    : job(its_job),
      rank(its_rank),
      budget({.queue_pairs = job.qps,
              .verbs_objects = job.objects != 0 ? job.objects : Budget::kUnlimited}),
      board_(board) {}

void Member::quit(const std::string& why) const {
    std::ignore = berth::write_all(STDERR_FILENO, fmt::format("rank {}: {}\n", rank, why));
    _exit(1);
}

void Member::open() {
    const auto job_id = static_cast<uint64_t>(getppid()) * 0x100000001;
    auto opened = open_verbs({rank, job.ranks, job_id, budget, inbox_, *this}, {device(), job.qps});
    if (!opened) quit(opened.error().message);
    Board::Published& mine = board_.addresses.at(rank);
    mine.size = (*opened)->address().copy(mine.bytes.data(), mine.bytes.size());
    barrier();
    transport_ = std::move(*opened);
}

FaultOr<std::string> Member::address_of(int peer, Kind /*kind*/) {
    const Board::Published& published = board_.addresses.at(peer);
    return std::string(published.bytes.data(), published.size);
}

void Member::report_dead(int peer, std::string reason) {
    if (!expects_death) quit(fmt::format("rank {} was taken for dead: {}", peer, reason));
    dead_.push_back(peer);
}

void Member::send(MessageRequest& request, int to, uint64_t tag, std::span<const std::byte> bytes) {
    request = {
        .peer = to, .tag = tag, .data = const_cast<std::byte*>(bytes.data()), .size = bytes.size()};
    transport_->send(request);
}

void Member::receive(MessageRequest& request, int from, std::span<std::byte> bytes) {
    request = {.peer = from, .data = bytes.data(), .size = bytes.size()};
    inbox_.post(request);
}

bool Member::progress() {
    Usage now;
    transport_->add_usage(now);
    for (const auto field : {&Usage::connections, &Usage::address_handles, &Usage::memory_regions,
                             &Usage::registered_bytes}) {
        peak_.*field = std::max(peak_.*field, now.*field);
    }
    return transport_->progress();
}

// For a second at most, as the runtime does between its looks at a peer.
void Member::sleep(int also_fd) {
    Sleep plan;
    if (transport_) {
        if (progress()) return;
        plan = transport_->prepare_sleep();
    }
    std::array<pollfd, 2> watched{{{plan.fd, POLLIN}, {also_fd, POLLIN}}};
    const auto most = std::min<std::chrono::microseconds>(plan.at_most, std::chrono::seconds(1));
    poll(watched.data(), watched.size(), static_cast<int>((most.count() + 999) / 1000));
}

Code Member::wait(const MessageRequest& request) {
    using Clock = std::chrono::steady_clock;
    auto looked = Clock::now();
    while (request.code == Code::kPending) {
        if (progress() || request.code != Code::kPending) continue;
        for (const int peer : std::exchange(dead_, {})) {
            transport_->abandon(peer);
            inbox_.abandon(peer);
        }
        if (request.code != Code::kPending) break;
        if (Clock::now() - looked >= std::chrono::seconds(1)) {
            looked = Clock::now();
            transport_->check_peer(request.peer);
        }
        if (job.spin == 0) sleep(-1);
    }
    return request.code;
}

void Member::barrier() {
    const int number = barriers_++;
    if (++board_.arrived.at(number) == job.ranks) eventfd_write(board_.passed[number], 1);
    while (board_.arrived[number] != job.ranks) sleep(board_.passed[number]);
}

void Member::foreign_barrier() {
    auto aside = std::move(transport_);
    barrier();
    transport_ = std::move(aside);
}

void Member::wait_for_file(const std::string& path) {
    while (access(path.c_str(), F_OK) != 0) sleep(-1);
}

void Member::foreign_wait_for_file(const std::string& path) {
    auto aside = std::move(transport_);
    wait_for_file(path);
    transport_ = std::move(aside);
}

void Member::settle() {
    progress();
    while (!transport_->settled()) sleep(-1);
    barrier();
}

void Member::finish() {
    settle();
    if (inbox_.has_waiting()) quit("a message arrived twice");
    if (rank == 0 && !job.hold.empty()) {
        std::ignore = berth::write_all(STDERR_FILENO, "holding\n");
        wait_for_file(job.hold);
    }
    barrier();

    Usage usage;
    transport_->add_usage(usage);
    transport_.reset();
    if (budget.in_use(Resource::kQueuePairs) != 0 || budget.in_use(Resource::kVerbsObjects) != 0) {
        quit("closing did not give back the whole budget");
    }
    std::ignore = berth::write_all(
        STDOUT_FILENO,
        fmt::format(R"({{"rank": {}, "connections": {}, "address_handles": {}, )"
                    R"("memory_regions": {}, "registered_bytes": {}, "evictions": {}, )"
                    R"("retransmissions": {}{}}})"
                    "\n",
                    rank, peak_.connections, peak_.address_handles, peak_.memory_regions,
                    peak_.registered_bytes, usage.evictions, usage.retransmissions, findings));
}

}  // namespace verbs_job
