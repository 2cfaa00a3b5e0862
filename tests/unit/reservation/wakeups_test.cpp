#include "reservation/ledger/wakeups.hpp"

#include <gmock/gmock.h>

#include "tests/unit/scratch_folder.hpp"

namespace berth {

// Jobs 1 to 3 wait, in that order, for 4, 1 and 1 of 6 contexts. Job 9 holds some.
class Wakeups : public testing::Test {
  protected:
    void SetUp() override {
        for (const auto& [job, wanted] : {std::pair(1U, 4), {2U, 1}, {3U, 1}}) {
            holdings.put(StepEntry{
                .job = job, .waiting = true, .queued_ms = job, .wants = {{{"hfi1_0", wanted}}}});
            pipes[job] = make_wake_pipe(folder.path(), job, 0).value();
        }
    }
    void wake(int held, const std::string& after = "") {
        holdings.put(StepEntry{.job = 9, .grant = {{{"hfi1_0", held}}}});
        wake_next(folder.path(), holdings, {{{"hfi1_0", 6}}}, after);
    }
    std::vector<uint32_t> woken() {
        std::vector<uint32_t> jobs;
        for (const auto& [job, pipe] : pipes) {
            if (char call = 0; ::read(pipe.fd.get(), &call, 1) == 1) jobs.push_back(job);
        }
        return jobs;
    }

    ScratchFolder folder;
    Holdings holdings;
    std::map<uint32_t, WakePipe> pipes;
};

TEST_F(Wakeups, OnlyTheFirstWithRoomIsWokenAndItWakesTheNext) {
    wake(6);
    EXPECT_THAT(woken(), testing::IsEmpty());
    wake(5);
    EXPECT_THAT(woken(), testing::ElementsAre(2));
    wake(5, pipes[2].path);
    EXPECT_THAT(woken(), testing::ElementsAre(3));
    wake(2);
    EXPECT_THAT(woken(), testing::ElementsAre(1));
}

TEST_F(Wakeups, OneThatHasSeenRoomAndStoppedListeningIsLeftThatRoom) {
    ::unlink(pipes[2].path.c_str());
    wake(5);
    EXPECT_THAT(woken(), testing::IsEmpty());
    wake(4);
    EXPECT_THAT(woken(), testing::ElementsAre(3));
}

TEST_F(Wakeups, AJobsOwnPromiseIsRoomForIt) {
    holdings.put(JobEntry{.job = 3, .quota = {{{"hfi1_0", 1}}}});
    wake(5);
    EXPECT_THAT(woken(), testing::ElementsAre(3));
}

TEST_F(Wakeups, OneThatIsDeadOrHasNotAnsweredIsPassedOver) {
    const std::string dead = pipes.extract(1).mapped().path;
    wake(0);
    wake(0);
    EXPECT_THAT(woken(), testing::ElementsAre(2, 3));
    EXPECT_FALSE(std::filesystem::exists(dead));
}

}  // namespace berth
