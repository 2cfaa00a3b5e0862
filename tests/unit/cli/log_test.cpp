#include <set>

#include "cli/log/decision_log.hpp"
#include "cli/log/explain.hpp"
#include "cli/log/log_commands.hpp"
#include "cli/log/report.hpp"
#include "cli/stream.hpp"
#include "reservation/ledger/json.hpp"
#include "tests/unit/cli/support.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth::cli {
namespace {

Decision decided(uint32_t job, const char* node, StepOutcome outcome, Mode mode = Mode::manage) {
    return {.time = 1000 + job,
            .node = node,
            .job = job,
            .mode = mode,
            .outcome = outcome,
            .nodes = 2,
            .ranks = 8};
}

// A script that starts two mpiruns, of which the second cannot fit.
std::vector<Decision> script_with_two_launches() {
    Decision script = decided(7, "n0", StepOutcome::launcher);
    script.reason = "not declared; it claims what it opens";
    Decision first = decided(7, "n0", StepOutcome::claimed);
    first.launch = 1;
    first.launcher = "orted\x1b[2J";
    first.sharers = 2;
    first.devices = {
        {.name = "hfi1_0", .contexts = 6, .quotas = 5, .open = 3, .promised = 1, .claimed = 4}};
    Decision second = decided(7, "n0", StepOutcome::never);
    second.launch = 2;
    second.limit = "contexts";
    second.reason = "n0 needs 14";
    second.verdict = "try fewer";
    return {second, first, script, first};
}

std::string bare_json(const Decision& decision) {
    return std::string(trim(to_json(decision)));
}

}  // namespace

TEST(DecisionLog, FindsDecisionsBehindAnyPrefixAndCountsDamagedOnes) {
    const ScratchFolder folder;
    const Decision decision = decided(7, "n0", StepOutcome::granted);
    const std::string json = bare_json(decision);
    const auto file = folder.write(
        "log", fmt::format(
                   "{3}{0}\r\nMar  1 23:10:05 n0 berth: {0}#012\nn0: 2026-03-01T23:10:05 n0 "
                   "berth[12]: {0}\n"
                   "Mar  1 n0 other: {1}\nMar  1 n0 berth: cannot write\nMar  1 n0 berth: {2}\n{0}",
                   json, R"({"outcome":"fine"})", json.substr(0, 40), kByteOrderMark));
    std::vector<Decision> found;
    const LogReading reading =
        read_decisions({file}, {}, "", [&](const Decision& d) { found.push_back(d); }).value();
    EXPECT_EQ(found, std::vector<Decision>(4, decision));
    EXPECT_EQ(reading.damaged, 1);
    EXPECT_THAT(reading.first_damage, HasSubstr("log:6: "));
}

TEST(DecisionLog, ReadsThePolicysFileWithAllItsRotations) {
    const ScratchFolder folder;
    folder.write("log.1", to_json(decided(7, "n0", StepOutcome::never)));
    const auto older = folder.write("log-20260301", to_json(decided(5, "n0", StepOutcome::busy)));
    ASSERT_TRUE(lines_of_program({"gzip", older}, {}));
    const Policy policy{.log =
                            folder.write("log", to_json(decided(77, "n0", StepOutcome::granted)))};
    EXPECT_THAT(run_report({}, policy).value().text, HasSubstr("3 steps on 1 node"));
    EXPECT_THAT(run_explain({.step = "7"}, policy).value().text,
                AllOf(HasSubstr("Step 7.0 was refused"), Not(HasSubstr("77.0"))));
    EXPECT_THAT(error_of(run_explain({.step = "7.1"}, policy)), HasSubstr("no decision on 7.1"));
    EXPECT_THAT(run_report({.since = "1d"}, policy).value().text, HasSubstr("no decisions"));
}

TEST(DecisionLog, RefusesWhatItCannotRead) {
    const ScratchFolder folder;
    const auto error_for = [](const std::string& file) {
        return error_of(run_report({.files = {file}}, {}));
    };
    EXPECT_THAT(error_for(folder.write("a", std::string(2 << 20, 'x'))),
                HasSubstr("longer than the limit"));
    EXPECT_THAT(error_for(folder.write("b", "text\n\x1f\x8b\x08")), HasSubstr("zcat -f"));
    EXPECT_THAT(error_for(folder.write("c.gz", "text")), HasSubstr("c.gz` failed"));
    EXPECT_THAT(error_for(folder.path()), HasSubstr("Is a directory"));
}

TEST(DecisionLog, TakesTimesAndAges) {
    EXPECT_EQ(parse_time("2h", 10000).value(), 2800);
    EXPECT_EQ(parse_time("2026-03-01 01:02:03", 0).value() - parse_time("2026-03-01", 0).value(),
              3723);
    for (const char* text : {"", "h", "2w", "01/02/2026", "2026-03-01 x"})
        EXPECT_FALSE(parse_time(text, 0));
}

TEST(DecisionLog, HasWordsOfItsOwnForEveryOutcome) {
    std::set<std::string> phrases;
    for (int outcome = 0; outcome <= static_cast<int>(kLastOutcome); ++outcome)
        EXPECT_TRUE(
            phrases.insert(phrase_for(static_cast<StepOutcome>(outcome), Mode::manage)).second);
}

TEST(Explain, GivesEachLaunchItsOwnAccount) {
    const std::string text = explain_text(in_order(script_with_two_launches()));
    EXPECT_THAT(text,
                testing::ContainsRegex("^Step 7.0 started at once.*\nLaunch 1 in step 7.0 got a "
                                       "claim.*\nLaunch 2 in step 7.0 was refused"));
    EXPECT_THAT(text,
                AllOf(HasSubstr("started by orted\\x1b[2J,"),
                      HasSubstr("5 of 6 contexts held (1 promised, 0 granted, 4 claimed), 3 open"),
                      HasSubstr("Berth told the user:\n    > try fewer"),
                      Not(HasSubstr("of its 2 nodes"))));
}

TEST(Explain, TellsOfALapseAfterItsGrant) {
    const std::vector decisions{decided(7, "n0", StepOutcome::lapsed),
                                decided(7, "n0", StepOutcome::granted)};
    EXPECT_THAT(explain_text(in_order(decisions)),
                testing::ContainsRegex("^Step 7.0 got a grant.*n0: granted.*n0: lapsed"));
    Report report;
    for (const Decision& decision : decisions) report.add(decision);
    EXPECT_THAT(report.text(10), HasSubstr("1  got a grant\n       1  of all these gave back"));
}

TEST(Explain, TakesAJobOrAStep) {
    EXPECT_EQ(parse_step_choice("812.batch").value().step, kBatchStep);
    EXPECT_FALSE(parse_step_choice("812").value().step);
    for (const char* text : {"", "812.", "812_", "_3", "x.1"})
        EXPECT_FALSE(parse_step_choice(text));
}

TEST(Explain, FindsATaskOfAnArrayByEitherOfItsNames) {
    Decision task = decided(815, "n0", StepOutcome::granted);
    task.array_task = "812_3";
    for (const char* text : {"815", "812", "812_3", "812_3.0"})
        EXPECT_TRUE(parse_step_choice(text).value().matches(task)) << text;
    for (const char* text : {"81", "812_30", "815_3", "812_3.batch"})
        EXPECT_FALSE(parse_step_choice(text).value().matches(task)) << text;
}

TEST(Explain, KeepsTheRunsOfARequeuedJobApart) {
    Decision refused = decided(7, "n0", StepOutcome::busy);
    refused.limit = "contexts";
    Decision again = decided(7, "n0", StepOutcome::granted);
    again.run = 1;
    EXPECT_THAT(
        explain_text(in_order({again, refused, decided(7, "n1", StepOutcome::busy)})),
        AllOf(HasSubstr("Step 7.0 was refused"), HasSubstr("n0: busy"), HasSubstr("n1: had room"),
              HasSubstr("Step 7.0, after 1 requeue, got a grant")));
    Report report;
    for (const Decision& decision : {refused, again}) report.add(decision);
    EXPECT_THAT(report.json(), HasSubstr(R"("outcomes":{"busy":1,"granted":1})"));
}

TEST(Explain, SaysWhatObserveWouldHaveDoneOnTheGravestNode) {
    Decision refused = decided(7, "n1", StepOutcome::never, Mode::observe);
    refused.reason = "n1 needs 14";
    refused.limit = "contexts";
    refused.options = {"--exclusive"};
    const std::string text = explain_text(
        in_order({refused, decided(7, "n0", StepOutcome::granted, Mode::observe), refused}));
    EXPECT_THAT(text, AllOf(HasSubstr("Step 7.0 would have been refused"),
                            HasSubstr("Berth changed nothing"), HasSubstr("\n  n1: never"),
                            HasSubstr("n1 needs 14"), HasSubstr("--exclusive")));
}

TEST(Explain, KeepsAUsersTextAsTextAndSaysWhenNodesAreMissing) {
    Decision decision = decided(7, "n0", StepOutcome::busy);
    decision.verdict = "one\nStep 8.0 got a grant.\x1b[2J";
    EXPECT_THAT(explain_text({decision}), AllOf(HasSubstr("    > Step 8.0 got a grant.\\x1b[2J\n"),
                                                HasSubstr("cover 1 of its 2 nodes")));
}

TEST(Report, CountsLaunchesApartFromTheirSteps) {
    Report report;
    for (const Decision& decision : script_with_two_launches()) report.add(decision);
    EXPECT_THAT(report.text(10),
                AllOf(HasSubstr("1 step and 2 launches on 1 node"),
                      testing::ContainsRegex("7.0 launch 2 +[^ ]+ +never: n0 needs 14")));
    const Json json = Json::parse(report.json());
    const Json& steps = json["modes"]["manage"];
    EXPECT_EQ(steps["outcomes"].dump(), R"({"launcher":1})");
    EXPECT_EQ(steps["refused"].size(), 0);
    EXPECT_EQ(steps["launches"]["outcomes"].dump(), R"({"claimed":1,"never":1})");
    EXPECT_EQ(steps["launches"]["shared"].at(0)["launch"], 1);
    EXPECT_EQ(json["peaks"].at(0)["claimed"], 4);
}

TEST(Report, TakesAnUndeclaredStepForCrampedOnlyIfANodeNamesALimit) {
    Report report;
    Decision script = decided(7, "n0", StepOutcome::launcher);
    script.reason = "not declared; it claims what it opens";
    script.sharers = 2;
    report.add(script);
    EXPECT_THAT(report.text(10),
                AllOf(Not(HasSubstr("may fail")), Not(HasSubstr("shared contexts")),
                      HasSubstr("may share them")));
    Decision cramped = decided(7, "n1", StepOutcome::launcher);
    cramped.limit = "contexts";
    cramped.reason = "16 tasks cannot fit on n1";
    report.add(cramped);
    report.add(script);
    EXPECT_THAT(report.text(10), AllOf(HasSubstr("may fail"), HasSubstr(cramped.reason)));
}

TEST(Report, CountsEachStepOnceAndKeepsEachDevicesPeak) {
    Report report;
    for (const char* node : {"n0", "n1", "n0"}) {
        Decision shared = decided(1, node, StepOutcome::granted, Mode::observe);
        shared.sharers = 3;
        shared.devices = {{.name = "hfi1_0", .contexts = 6, .quotas = 6, .granted = 5}};
        report.add(shared);
    }
    Decision refused = decided(2, "n0", StepOutcome::never, Mode::observe);
    refused.reason = "n0 needs 14";
    refused.devices = {{.name = "hfi1_0", .contexts = 6, .open = 2}};
    report.add(refused);
    report.add(decided(2, "n1", StepOutcome::granted, Mode::observe));

    EXPECT_THAT(
        report.text(10),
        AllOf(HasSubstr("2 steps on 2 nodes"), HasSubstr(" 1  would have been refused"),
              HasSubstr(" 1  of all these would have shared"), HasSubstr("never: n0 needs 14"),
              testing::ContainsRegex("n0 +hfi1_0 +6 +6 +0 +5 +0 +2")));
    EXPECT_THAT(report.json(), HasSubstr(R"("outcomes":{"granted":1,"never":1})"));
    EXPECT_THAT(report.text(1), HasSubstr("1 of 2; --all"));
}

}  // namespace berth::cli
