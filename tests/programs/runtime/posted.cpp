// The suite for posted and one-sided requests, over the public API. Run it as a step's ranks.
//
//     posted job [CASE...]     on a job's endpoint
//     posted STEM [CASE...]    on endpoints that open alone, with their addresses in STEM.RANK
//
// Rank 0 ends with `ok ranks=N transports=LIST`, where the list is of those that reach its peers.
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "tests/programs/runtime/address_files.hpp"
#include "tests/programs/runtime/party.hpp"

namespace berth::testing {

std::vector<Event> Party::collect(size_t count) const {
    std::vector<Event> events(count);
    for (std::span room(events); !room.empty();)
        room = room.subspan(endpoint.wait_any(room).size());
    return events;
}

void Party::finish(size_t count) const {
    for (const Event& event : collect(count)) EXPECT(event.status == BERTH_OK);
}

std::vector<uint64_t> Party::gather(uint64_t value) const {
    constexpr uint64_t kTag = 0x6761'7468'6572;
    std::vector<uint64_t> values(peers.size());
    std::vector<Request> requests;
    for (int each = 0; each < size(); ++each) {
        requests.push_back(endpoint.irecv(Match::exactly(peers[each], kTag), into(values[each])));
        requests.push_back(endpoint.isend(peers[each], kTag, bytes_of(value)));
    }
    for (Request& request : requests) request.wait();
    return values;
}

std::vector<iovec> cut_up(Bytes& bytes, size_t first) {
    const size_t one = std::min(first, bytes.size());
    const size_t two = one + (bytes.size() - one) / 3;
    std::byte* const start = bytes.data();
    return {
        {start, one}, {nullptr, 0}, {start + one, two - one}, {start + two, bytes.size() - two}};
}

namespace {

void run_cases(const Party& party, const std::set<std::string>& named) {
    std::vector<PostedCase> cases = event_cases();
    for (const PostedCase& each : one_sided_cases()) cases.push_back(each);
    for (const PostedCase& each : cases) {
        if (!named.empty() && !named.contains(each.name)) continue;
        try {
            each.run(party);
            party.meet();
        } catch (const std::exception& error) {
            give_up(fmt::format("{} in rank {}: {}", each.name, party.rank, error.what()));
        }
        std::array<Event, 1> left{};
        EXPECT(party.endpoint.wait_any(left, {}).empty());
        if (party.rank == 0) say(fmt::format("passed {}", each.name));
    }
    std::set<std::string> transports;
    for (const int peer : party.peers) transports.emplace(party.endpoint.peer_transport(peer));
    if (party.size() > 1) transports.erase("self");
    party.endpoint.close();
    if (party.rank == 0)
        say(fmt::format("ok ranks={} transports={}", party.size(), fmt::join(transports, ",")));
}

int number_in(const char* variable, int otherwise) {
    const char* text = std::getenv(variable);
    return text == nullptr ? otherwise : std::stoi(text);
}

void run_alone(const std::string& stem, const std::set<std::string>& named) {
    const int rank = number_in("OMPI_COMM_WORLD_RANK", number_in("SLURM_PROCID", 0));
    const int size = number_in("OMPI_COMM_WORLD_SIZE", number_in("SLURM_STEP_NUM_TASKS", 1));
    Endpoint endpoint(Alone{BERTH_AS_RANK});
    publish(fmt::format("{}.{}", stem, rank), endpoint.address());
    Party party{endpoint, rank, std::vector<int>(size)};
    // Each rank starts elsewhere, so that no two number their peers alike.
    for (int step = 0; step < size; ++step) {
        const int other = (rank + size - step) % size;
        party.peers[other] = endpoint.add_peer(look_up(fmt::format("{}.{}", stem, other)));
        EXPECT(party.peers[other] == step);
    }
    run_cases(party, named);
}

void run_in_a_job(const std::set<std::string>& named) {
    const Job job;
    Endpoint endpoint(job);
    Party party{endpoint, job.rank(), std::vector<int>(job.size())};
    std::iota(party.peers.begin(), party.peers.end(), 0);
    run_cases(party, named);
}

}  // namespace
}  // namespace berth::testing

int main(int argc, char** argv) try {
    EXPECT(argc >= 2);
    const std::set<std::string> named(argv + 2, argv + argc);
    if (std::string_view(argv[1]) == "job") {
        berth::testing::run_in_a_job(named);
    } else {
        berth::testing::run_alone(argv[1], named);
    }
    return 0;
} catch (const std::exception& error) {
    berth::testing::give_up(error.what());
}
