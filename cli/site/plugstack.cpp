#include "cli/site/plugstack.hpp"

#include <algorithm>

#include "cli/site/lines.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

// Slurm reads into a buffer of 4096 bytes, and takes what is left over as another line.
constexpr size_t kSlurmLineBytes = 4094;

struct Misreading {
    std::string cause;
    std::string fix;
    bool loses_line = false;  // Otherwise Slurm only prints an error, on every srun.
};

// Slurm splits at spaces and tabs only, and matches the first word exactly.
std::optional<Misreading> misreading_of(const Lines& line, const std::string& file,
                                        const std::vector<std::string_view>& words) {
    if (line.raw().starts_with(kByteOrderMark)) {
        return Misreading{"starts with a byte order mark",
                          fmt::format(R"(  sed -i 's/^\xef\xbb\xbf//' {})", file), true};
    }
    if (!words.empty() && words[0] != lower_case(words[0])) {
        return Misreading{fmt::format("starts with '{}'", printable(words[0])),
                          "Write that word in lower case.", true};
    }
    const auto as_slurm = split(line.content(), " \t");
    // Berth trims its own keys, so a carriage return after one does no harm.
    if ((words.empty() && !as_slurm.empty()) || (words.size() == 2 && as_slurm[1] != words[1])) {
        return Misreading{"ends with a carriage return",
                          fmt::format(R"(  sed -i 's/\r$//' {})", file), true};
    }
    if (line.raw().size() > kSlurmLineBytes) {
        return Misreading{fmt::format("is longer than {} bytes", kSlurmLineBytes),
                          "Shorten the line."};
    }
    return std::nullopt;
}

class PlugstackReader {
  public:
    Result<> read(const std::string& file) {
        if (std::find(open_.begin(), open_.end(), file) != open_.end() ||
            ++files_ > kMaxIncludedFiles) {
            return fail("{} includes itself, or is one of more than {} included files", file,
                        kMaxIncludedFiles);
        }
        const auto text = read_text(file, kMaxPlugstackBytes);
        if (!text) return text.error().code == ENOENT ? Result<>() : pass_on(text);
        open_.push_back(file);
        for (Lines line(*text); line.next();) {
            if (auto read = read_line(file, line); !read) return read;
        }
        open_.pop_back();
        return {};
    }

    Plugstack stack;

  private:
    Result<> read_line(const std::string& file, const Lines& line) {
        const std::string place = fmt::format("{}:{}", file, line.number());
        const auto words = split(line.content(), kBlanks);
        const std::string kind = words.empty() ? "" : lower_case(words[0]);
        const bool had_berth = stack.berth.has_value();
        if (words.size() >= 2 && kind == "include") {
            for (const std::string& other : included_by(file, words[1])) {
                if (auto included = read(other); !included) return included;
            }
        } else if (words.size() >= 2 && (kind == "optional" || kind == "required")) {
            add_plugin({place, kind == "required", std::string(words[1]),
                        std::vector<std::string>(words.begin() + 2, words.end())});
        } else if (!words.empty()) {
            const bool ours = line.content().find("spank_berth") != std::string_view::npos;
            note(ours, place + " is not a valid line, so Slurm ignores it",
                 "Start it with optional, required or include, followed by a path.");
            return {};
        }
        if (const auto wrong = misreading_of(line, file, words)) {
            const bool ours = stack.berth.has_value() != had_berth;
            note(ours,
                 fmt::format("{} {}, so Slurm {}", place, wrong->cause,
                             !wrong->loses_line ? "cuts it in two"
                             : ours             ? "does not load Berth"
                             : words.empty()    ? "prints an error for it in every srun"
                                                : "does not follow it"),
                 wrong->fix);
        }
        return {};
    }

    void add_plugin(PluginLine plugin) {
        if (std::filesystem::path(plugin.path).filename() != "spank_berth.so") return;
        if (!stack.berth) {
            stack.berth = std::move(plugin);
            return;
        }
        note(true,
             fmt::format("{} loads Berth a second time, and only {} counts", plugin.place,
                         stack.berth->place),
             "Keep one line, with all the keys on it.");
    }

    // One command mends a whole file, so each fix is given once.
    void note(bool harms_berth, std::string message, const std::string& fix) {
        const Level level = harms_berth ? Level::error : Level::warning;
        const auto same = [&](const Finding& old) {
            return old.level == level && old.fix[0] == fix;
        };
        if (std::any_of(stack.findings.begin(), stack.findings.end(), same)) return;
        stack.findings.push_back({level, "plugstack", std::move(message), {fix}});
    }

    std::vector<std::string> open_;
    int files_ = 0;
};

}  // namespace

Result<Plugstack> read_plugstack(const std::string& path) {
    PlugstackReader reader;
    return reader.read(path).map([&] { return std::move(reader.stack); });
}

}  // namespace berth::cli
