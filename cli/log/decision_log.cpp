#include "cli/log/decision_log.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "cli/site/lines.hpp"
#include "cli/stream.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

struct OutcomeWords {
    StepOutcome outcome;
    const char* happened;
    const char* observed;
};

// From the mildest to the gravest.
constexpr auto kOutcomeWords = std::to_array<OutcomeWords>({
    {StepOutcome::bad_policy, "met a bad key in plugstack.conf", "met a bad key in plugstack.conf"},
    {StepOutcome::gate, "had a process refused a context beyond what the job holds",
     "would have had a process refused a context"},
    {StepOutcome::off, "ran with --berth=off", "ran with --berth=off"},
    {StepOutcome::launcher, "started at once, as it was not declared",
     "would have started at once, as it was not declared"},
    {StepOutcome::lapsed, "gave back a grant that it had not opened",
     "would have given back a grant that it had not opened"},
    {StepOutcome::claimed, "got a claim", "would have got a claim"},
    {StepOutcome::granted, "got a grant", "would have got a grant"},
    {StepOutcome::cancelled, "ended before the verdict", "ended before the verdict"},
    {StepOutcome::unmanaged, "ran unmanaged, after a fault of Berth's",
     "would have run unmanaged, after a fault of Berth's"},
    {StepOutcome::fault, "was refused, after a fault of Berth's",
     "would have been refused, after a fault of Berth's"},
    {StepOutcome::busy, "was refused, as the capacity was busy (exit 75)",
     "would have had to wait, as the capacity was busy"},
    {StepOutcome::never, "was refused, as it can never fit (exit 69)",
     "would have been refused, as it can never fit"},
});
static_assert(kOutcomeWords.size() == static_cast<size_t>(kLastOutcome) + 1);

const OutcomeWords* words_for(StepOutcome outcome) {
    return &*std::find_if(kOutcomeWords.begin(), kOutcomeWords.end(),
                          [&](const OutcomeWords& words) { return words.outcome == outcome; });
}

bool exists(const std::string& path) {
    return ::access(path.c_str(), F_OK) == 0;
}

// The file, and what logrotate has made of it, by number or by date.
std::vector<std::string> with_rotations(const std::string& file) {
    std::vector<std::string> files =
        included_by(file, std::filesystem::path(file).filename().native() + "[.-][0-9]*");
    if (files.empty() || exists(file)) files.insert(files.begin(), file);
    return files;
}

Result<> lines_of_log(const std::string& file, const OnLine& on_line) {
    for (const auto& [ending, program] :
         {std::pair{".gz", "gzip"}, {".xz", "xz"}, {".zst", "zstd"}, {".bz2", "bzip2"}}) {
        if (file.ends_with(ending)) return lines_of_program({program, "-dc", "--", file}, on_line);
    }
    return lines_of_file(file, on_line);
}

std::vector<std::string> default_files(const Policy& policy) {
    if (!policy.log.empty()) return with_rotations(policy.log);
    if (exists("/run/systemd/journal")) return {};
    for (const char* file : {"/var/log/syslog", "/var/log/messages"}) {
        if (exists(file)) return with_rotations(file);
    }
    return {};
}

}  // namespace

std::optional<std::string_view> decision_text_in(std::string_view line) {
    const size_t open = line.find("{\"");
    if (open == line.npos) return std::nullopt;
    // A line that syslog has cut short may have lost its outcome, but never its first key.
    const std::string_view text = line.substr(open);
    if (!text.starts_with("{\"array_task\":") &&
        (text.find("\"outcome\":") == text.npos || text.find("\"waited_ms\":") == text.npos)) {
        return std::nullopt;
    }
    // rsyslog writes a final newline as #012.
    return text.substr(0, std::min(text.rfind('}'), text.size()) + 1);
}

Result<LogReading> read_decisions(std::vector<std::string> files, const Policy& policy,
                                  std::string_view wanted,
                                  const std::function<void(Decision)>& on_decision) {
    LogReading reading;
    long long number = 0;
    bool saw_gzip = false;
    const auto on_line = [&](std::string_view line) {
        ++number;
        saw_gzip = saw_gzip || line.starts_with("\x1f\x8b\x08");
        const auto text = line.find(wanted) != line.npos ? decision_text_in(line) : std::nullopt;
        if (!text) return;
        if (auto decision = parse_decision(*text)) {
            on_decision(std::move(*decision));
        } else if (reading.damaged++ == 0) {
            reading.first_damage = fmt::format("{}:{}: {}", reading.sources.back(), number,
                                               decision.error().message.substr(0, 200));
        }
    };
    if (files.empty()) files = default_files(policy);
    if (files.empty()) {
        if (!exists("/run/systemd/journal")) {
            return fail(
                "Berth logs to syslog, and this machine has no journal and no "
                "/var/log/syslog; name the files to read, or - for standard input");
        }
        reading.sources.emplace_back("the journal");
        // Any user can log under Berth's tag, but not as root.
        return lines_of_program({"journalctl", "--no-pager", "--all", "--output=cat",
                                 "--identifier", kSyslogTag, "_UID=0"},
                                on_line)
            .map([&] { return reading; });
    }
    for (const std::string& file : files) {
        reading.sources.push_back(file == "-" ? "standard input" : file);
        number = 0;
        if (const auto read = lines_of_log(file, on_line); !read) return pass_on(read);
        if (saw_gzip) {
            return fail("{} holds compressed data; pass it through `zcat -f`",
                        reading.sources.back());
        }
    }
    return reading;
}

Result<int64_t> parse_time(const std::string& text, int64_t now) {
    for (const auto& [unit, seconds] : {std::pair{'m', 60}, {'h', 3600}, {'d', 86400}}) {
        const auto count = parse_number<uint32_t>(text.substr(0, text.size() - 1));
        if (count && text.ends_with(unit)) return now - int64_t{*count} * seconds;
    }
    for (const char* form : {"%F", "%F %R", "%F %T", "%FT%R", "%FT%T"}) {
        std::tm parts{.tm_isdst = -1};
        const char* end = ::strptime(text.c_str(), form, &parts);
        if (end != nullptr && *end == '\0') return std::mktime(&parts);
    }
    return fail("'{}' is not a time such as 2026-03-01, '2026-03-01 23:10', 12h or 7d",
                printable(text));
}

bool is_graver(StepOutcome outcome, StepOutcome than) {
    return words_for(outcome) > words_for(than);
}

bool is_refusal(StepOutcome outcome) {
    return is_graver(outcome, StepOutcome::unmanaged);
}

const char* phrase_for(StepOutcome outcome, Mode mode) {
    return mode == Mode::observe ? words_for(outcome)->observed : words_for(outcome)->happened;
}

}  // namespace berth::cli
