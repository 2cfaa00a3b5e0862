#include "reservation/planner/policy.hpp"

#include <gmock/gmock.h>

#include "reservation/planner/options.hpp"

namespace berth {

TEST(Policy, APartitionsOverrideWinsWhereverItStands) {
    const SitePolicy site(
        {"mode@debug=enforce", "mode=observe", "max_per_job=4", "max_per_job@debug=none"});
    EXPECT_THAT(site.errors(), testing::IsEmpty());
    EXPECT_EQ(site.in("batch"), (Policy{.mode = Mode::observe, .max_per_job = 4}));
    EXPECT_EQ(site.in("debug"), (Policy{.mode = Mode::enforce}));
    EXPECT_TRUE(site.enforces_anywhere());
}

TEST(Policy, LetterCaseAndACarriageReturnMakeNoDifference) {
    EXPECT_EQ(SitePolicy({"Mode=Observe", "BORROW=Yes\r"}).in(""),
              SitePolicy({"mode=observe", "borrow=yes"}).in(""));
}

TEST(Policy, ALaunchBorrowsWhatItNeedsUnlessTheSiteSaysOtherwise) {
    EXPECT_EQ(SitePolicy({}).in("").borrow, Borrow::need);
    const SitePolicy site({"borrow=no", "borrow@a=need", "borrow@b=yes"});
    EXPECT_EQ(std::tuple(site.in("").borrow, site.in("a").borrow, site.in("b").borrow),
              std::tuple(Borrow::no, Borrow::need, Borrow::yes));
}

TEST(Policy, ABadWordIsNamedAndLeftOut) {
    for (const char* word :
         {"max_share=9", "colour=red", "wait", "log=berth.log", "state_dir@debug=/x", "bind@=no"}) {
        const SitePolicy site({"mode=manage", word});
        EXPECT_THAT(site.errors(), testing::ElementsAre(testing::HasSubstr(word)));
        EXPECT_EQ(site.in("debug"), Policy{});
    }
}

TEST(Policy, AMisspeltModeDoesNotTurnBerthOn) {
    for (const char* word : {"mode=obsreve", "mod=observe", "observe"}) {
        const SitePolicy site({word, "mode@debug=manage"});
        EXPECT_EQ(site.in("").mode, Mode::observe) << word;
        EXPECT_EQ(site.in("debug").mode, Mode::manage) << word;
    }
}

TEST(Options, EachHasATwin) {
    const Options options = options_from_twins({{"SLURM_BERTH_HFI_ENDPOINTS_PER_TASK", "2"},
                                                {"SLURM_BERTH_WAIT", "7"},
                                                {"SLURM_BERTH_PMI", "1"},
                                                {"SLURM_BERTH_VERBS_QPS", ""},
                                                {"SLURM_BERTH", "Verbose"}})
                                .value();
    EXPECT_EQ(options.endpoints, 2);
    EXPECT_EQ(options.wait, 7);
    EXPECT_EQ(options.pmi, true);
    EXPECT_EQ(options.qps, std::nullopt);
    EXPECT_EQ(options.berth, Switch::verbose);
}

TEST(Options, ABadValueIsShownAsText) {
    Options options;
    EXPECT_EQ(set_option(options, "berth", "a\nb").error().message,
              "--berth=a\\x0ab: expected on or off or verbose");
    EXPECT_FALSE(options_from_twins({{"SLURM_BERTH_JOB_KEY", "abc"}}));
}

TEST(Policy, APartitionNeedsProofOnlyIfNamingItFalselyCouldGainSomething) {
    const auto needs = [](const std::vector<std::string>& words, const char* partition) {
        return SitePolicy(words).needs_proof(partition);
    };
    for (const char* partition : {"debug", "other"}) {
        EXPECT_FALSE(needs({"mode=observe", "mode@debug=manage"}, partition));
        EXPECT_FALSE(needs({"wait@debug=0", "pmi@debug=berth"}, partition));
        EXPECT_FALSE(needs({"mode=observe", "mode@debug=manage", "keep_free@debug=2"}, partition));
    }
    for (const char* stricter : {"mode@debug=enforce", "keep_free@debug=1", "borrow@debug=no",
                                 "max_per_job@debug=2", "max_per_user@debug=2", "qps@debug=8"}) {
        EXPECT_TRUE(needs({stricter}, "other")) << stricter;
        EXPECT_FALSE(needs({stricter}, "debug")) << stricter;
    }
    EXPECT_TRUE(needs({"mode=observe", "mode@debug=enforce"}, "other"));
    EXPECT_TRUE(SitePolicy({"wait@debug=0"}).needs_proof(std::nullopt));
    EXPECT_FALSE(SitePolicy({"mode=enforce"}).needs_proof(std::nullopt));
}

}  // namespace berth
