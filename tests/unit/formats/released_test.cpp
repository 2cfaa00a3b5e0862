// Today's code reads what commit 6964705 stored. tests/fixtures/README.md says what that is.
//
// A file is read whole if writing it back gives every field that it had, with the same value.
// Fields may have been added since.
#include <gmock/gmock.h>

#include <filesystem>

#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/environment/rank_grant.hpp"
#include "reservation/inventory/node_facts.hpp"
#include "reservation/ledger/decision.hpp"
#include "reservation/ledger/json.hpp"
#include "reservation/ledger/ledger_format.hpp"
#include "tests/unit/reservation/node.hpp"

namespace berth {
namespace {

using std::filesystem::path;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

const path kReleased = path(BERTH_FIXTURES) / "6964705";

std::string text_of(const path& file) {
    return read_file(kReleased / file, 1 << 20).value();
}

std::vector<std::string> lines_of(const path& file) {
    const std::string text = text_of(file);
    const auto lines = split(trim(text), "\n");
    return {lines.begin(), lines.end()};
}

std::vector<path> files_named(std::string_view start, std::string_view end) {
    std::vector<path> found;
    for (const path& file : std::filesystem::recursive_directory_iterator(kReleased)) {
        const std::string name = file.filename();
        if (name.starts_with(start) && name.ends_with(end)) found.push_back(file);
    }
    return found;
}

std::string boot_of(const std::string& entry) {
    return Json::parse(entry).at("boot");
}

// The fields of `released` that `today` lacks or has changed, as JSON pointers.
std::vector<std::string> lost_fields(const std::string& released, const std::string& today) {
    std::vector<std::string> lost;
    const Json before = Json::parse(released);
    for (const Json& change : Json::diff(before, Json::parse(today))) {
        const std::string field = change.at("path");
        const bool in_a_list = before.at(Json::json_pointer(field).parent_pointer()).is_array();
        if (change.at("op") != "add" || in_a_list) lost.push_back(field);
    }
    return lost;
}

template <class Parse>
void expect_entries_are_read_whole(std::string_view suffix, size_t count, Parse parse) {
    const auto files = files_named("", suffix);
    ASSERT_THAT(files, SizeIs(count));
    for (const path& file : files) {
        SCOPED_TRACE(file);
        const std::string text = text_of(file);
        const auto entry = parse(text, boot_of(text));
        ASSERT_TRUE(entry) << entry.error().message;
        ASSERT_TRUE(entry->has_value());
        EXPECT_THAT(lost_fields(text, entry_text(**entry, boot_of(text))), IsEmpty());
        // The ledger takes an entry under any other name for a damaged one.
        EXPECT_EQ(file_name(**entry), file.filename());
    }
}

RankGrant released_rank() {
    Environment environment;
    for (const std::string& line : lines_of("grant.env")) {
        environment.emplace(line.substr(0, line.find('=')), line.substr(line.find('=') + 1));
    }
    return rank_grant_from(environment).value().value();
}

TEST(ReleasedFormats, EveryQuotaIsReadWhole) {
    expect_entries_are_read_whole(".job", 5, parse_job);
}

TEST(ReleasedFormats, EveryStepIsReadWhole) {
    expect_entries_are_read_whole(".step", 4, parse_step);
}

TEST(ReleasedFormats, AQuotaAGrantAndAWaitKeepTheirMeaning) {
    const std::string boot = boot_of(text_of("n0/ledger/5.job"));
    const auto step = [&](std::string_view name) {
        return parse_step(text_of(files_named(name, ".step").at(0)), boot).value().value();
    };
    const Holdings holdings{.jobs = {parse_job(text_of("n0/ledger/5.job"), boot).value().value()},
                            .steps = {step("5.0."), step("5.2.")}};
    const Amounts three{{"hfi1_0", 3}};
    EXPECT_EQ(holdings.jobs[0].asked, 3);
    EXPECT_EQ(holdings.held_by_job().at(5).resources.contexts, three);
    EXPECT_EQ(holdings.taken_by(5).contexts, three);
    EXPECT_FALSE(holdings.steps[0].waiting);
    EXPECT_TRUE(holdings.steps[1].waiting);
}

// Job 6 asked for nothing, but its ranks may open its share without a word.
TEST(ReleasedFormats, WhatTheLedgerHeldIsStillKeptFromANewJob) {
    TestNode node(make_topology(1, 16), {6});
    for (const path& file : std::filesystem::directory_iterator(kReleased / "n0/ledger")) {
        const std::string text = text_of(file);
        if (file.extension() == ".job") {
            node.holdings.put(parse_job(text, boot_of(text)).value().value());
        } else {
            node.holdings.put(parse_step(text, boot_of(text)).value().value());
        }
    }
    const auto most_for_new_job = [&] { return allow(node.situation(), node.request(8)).now.most; };
    EXPECT_EQ(most_for_new_job(), 2);

    // What step 5.0 opens does not count twice.
    node.inventory.devices[0].free = 3;
    for (const pid_t task : {1138, 1139, 1140}) node.users.push_back({61001, 0, {task}});
    EXPECT_EQ(most_for_new_job(), 2);
}

TEST(ReleasedFormats, EveryDecisionIsReadWhole) {
    std::vector<std::string> seen;
    for (const char* log : {"n0/decisions.log", "n1/decisions.log"}) {
        for (const std::string& line : lines_of(log)) {
            SCOPED_TRACE(line);
            const auto decision = parse_decision(line);
            ASSERT_TRUE(decision) << decision.error().message;
            EXPECT_THAT(lost_fields(line, to_json(*decision)), IsEmpty());
            seen.push_back(
                fmt::format("{} {}", name_of(decision->mode), name_of(decision->outcome)));
        }
    }
    EXPECT_THAT(seen,
                ElementsAre("manage granted", "manage never", "observe never", "manage off",
                            "manage granted", "manage busy", "manage launcher", "manage granted",
                            "manage launcher", "enforce granted", "observe granted"));
}

TEST(ReleasedFormats, TheCachedFactsAreReadWhole) {
    const std::string node = text_of("n0/node.json");
    EXPECT_THAT(lost_fields(node, to_json(parse_node_facts(node).value())), IsEmpty());
    const std::string job = text_of("n0/job-6.json");
    EXPECT_THAT(lost_fields(job, to_json(parse_job_facts(job).value())), IsEmpty());
}

TEST(ReleasedFormats, ARanksVariablesAreReadWhole) {
    const auto released = lines_of("grant.env");
    std::vector<std::string> today;
    for (const auto& [name, value] : to_environment(released_rank())) {
        today.push_back(fmt::format("{}={}", name, value));
    }
    for (const std::string& line : released) {
        // These two belong to the step's environment, and not to the rank's grant.
        if (line.starts_with("BERTH_GRANT=") || line.starts_with("BERTH_EXPORTED=")) continue;
        EXPECT_THAT(today, testing::Contains(line));
    }
}

// Users' programs read the grant's file, and Berth does not. So the same grant must still be
// written with the same fields.
TEST(ReleasedFormats, TheSameGrantIsWrittenWithEveryFieldThatItHad) {
    Grant grant{.node = "n0", .job = 5, .uid = 61001, .resources = {.contexts = {{"hfi1_0", 3}}}};
    for (int rank = 0; rank < 6; ++rank) {
        grant.ranks.push_back(released_rank());
        grant.ranks.back().rank = rank;
        grant.ranks.back().cpus = {rank % 2};
        grant.seats.push_back({.index = rank, .ranks = 6, .contexts = 3});
    }
    EXPECT_THAT(lost_fields(text_of(files_named("5.0.", ".json").at(0)), to_json(grant)),
                IsEmpty());
}

}  // namespace
}  // namespace berth
