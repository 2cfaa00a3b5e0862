#include "tests/unit/verbs/simulation.hpp"

#include <gtest/gtest.h>

namespace berth::transport::verbs::simulation {
namespace {

TEST(VerbsSimulation, EveryMessageArrivesOnceAndInOrderInEverySchedule) {
    constexpr uint64_t kSchedules = BERTH_SCHEDULES;
    Tally tally;
    for (uint64_t seed = 0; seed < kSchedules; ++seed) {
        ASSERT_EQ(run_schedule(seed, tally), "") << "seed " << seed;
    }

    const std::pair<const char*, uint64_t> met[] = {
        {"messages", tally.messages},
        {"lost datagrams", tally.lost},
        {"duplicated datagrams", tally.duplicated},
        {"reordered datagrams", tally.reordered},
        {"refused queue pairs", tally.refused_links},
        {"simultaneous connects", tally.simultaneous_connects},
        {"broken connections", tally.broken_links},
        {"evictions", tally.evictions},
        {"connections closed with traffic in flight", tally.closed_with_traffic_in_flight},
        {"RDMA writes", tally.rdma_writes},
        {"steps with a full inbox", tally.full_inboxes},
        {"deaths", tally.deaths},
        {"outages of a port", tally.outages},
        {"jobs whose ranks opened alone", tally.jobs_opened_alone},
    };
    for (const auto& [what, count] : met) {
        std::cout << count << ' ' << what << '\n';
        EXPECT_GT(count, kSchedules / 100) << "the schedules met too few " << what;
    }
}

}  // namespace
}  // namespace berth::transport::verbs::simulation
