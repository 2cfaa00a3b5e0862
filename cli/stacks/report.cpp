#include "cli/stacks/report.hpp"

#include "common/text.hpp"

namespace berth::stacks {
namespace {

// The number changes with the encoding, so that a node with another release is not misread.
constexpr std::string_view kTag = "berth-stacks-1";

// Slurm forwards at most 1,024 bytes in one piece, and a node's name can have 255.
constexpr size_t kBytesInLine = 360;

}  // namespace

std::string heartbeat_line(const std::string& node) {
    return fmt::format("{} {} busy\n", kTag, node);
}

std::string report_lines(const std::string& node, const Report& report) {
    const std::string bytes = encode(report);
    std::string text;
    for (size_t at = 0; at < bytes.size(); at += kBytesInLine)
        text += fmt::format("{} {} {}\n", kTag, node, to_hex(bytes.substr(at, kBytesInLine)));
    return text + fmt::format("{} {} end\n", kTag, node);
}

bool ReportReader::read(std::string_view line, std::map<std::string, Report>& reports) {
    const auto words = split(line, " ");
    if (words.size() != 3 || words[0] != kTag) return false;
    if (words[2] == "busy") return true;
    const std::string node(words[1]);
    if (words[2] != "end") {
        const auto bytes = from_hex(words[2]);
        if (bytes) pieces_[node] += *bytes;
        return bytes.has_value();
    }
    auto report = decode<Report>(pieces_[node]);
    pieces_.erase(node);
    if (report) reports.emplace(node, std::move(*report));
    return report.has_value();
}

}  // namespace berth::stacks
