#include "cli/log/log_commands.hpp"

#include <ctime>

#include "cli/log/decision_log.hpp"
#include "cli/log/explain.hpp"
#include "cli/log/report.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

constexpr size_t kRowsOfShortReport = 10;

void warn_of_damage(const LogReading& reading) {
    if (reading.damaged == 0) return;
    fmt::print(stderr, "berth: left out {} that could not be read. The first is {}\n",
               count_of(reading.damaged, "line"), printable(reading.first_damage));
}

}  // namespace

Result<Answer> run_explain(const LogArguments& arguments, const Policy& policy) {
    const auto choice = parse_step_choice(arguments.step);
    if (!choice) return pass_on(choice);
    std::vector<Decision> found;
    const auto reading = read_decisions(arguments.files, policy, std::to_string(choice->job),
                                        [&](Decision decision) {
                                            if (choice->matches(decision))
                                                found.push_back(std::move(decision));
                                        });
    if (!reading) return pass_on(reading);
    warn_of_damage(*reading);
    if (found.empty()) {
        return fail(
            "there is no decision on {} in {}. Each node logs its own: run this on one of the "
            "job's nodes, or name their logs. `man berth` shows how to gather them",
            arguments.step, some_of(reading->sources, 3));
    }
    return Answer{(arguments.json ? explain_json : explain_text)(in_order(std::move(found)))};
}

Result<Answer> run_report(const LogArguments& arguments, const Policy& policy) {
    const int64_t now = std::time(nullptr);
    const auto since = arguments.since.empty() ? INT64_MIN : parse_time(arguments.since, now);
    const auto until = arguments.until.empty() ? INT64_MAX : parse_time(arguments.until, now);
    if (!since) return fail("--since: {}", since.error().message);
    if (!until) return fail("--until: {}", until.error().message);
    Report report;
    const auto reading = read_decisions(arguments.files, policy, "", [&](const Decision& decision) {
        if (decision.time >= *since && decision.time < *until) report.add(decision);
    });
    if (!reading) return pass_on(reading);
    warn_of_damage(*reading);
    if (arguments.json) return Answer{report.json()};
    return Answer{report.text(arguments.all ? SIZE_MAX : kRowsOfShortReport) +
                  fmt::format("\nRead {}.\n", printable(some_of(reading->sources, 3)))};
}

}  // namespace berth::cli
