#include "cli/output.hpp"

#include <pwd.h>

#include <array>
#include <ctime>

#include "common/text.hpp"

namespace berth::cli {

std::string table(const std::vector<Row>& rows) {
    std::vector<size_t> widths;
    for (const Row& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        for (size_t c = 0; c < row.size(); ++c) {
            widths[c] = std::max(widths[c], printable(row[c]).size());
        }
    }
    std::string text;
    for (const Row& row : rows) {
        for (size_t c = 0; c < row.size(); ++c) {
            const bool last = c + 1 == row.size();
            text += fmt::format("{:{}}", printable(row[c]), last ? 1 : widths[c] + 2);
        }
        text += '\n';
    }
    return text;
}

std::string user_name(uid_t uid) {
    const passwd* entry = ::getpwuid(uid);
    return entry != nullptr ? entry->pw_name : std::to_string(uid);
}

std::string local_time(int64_t unix_time) {
    const time_t time = unix_time;
    std::tm parts{};
    std::array<char, 64> text{};
    if (::localtime_r(&time, &parts) == nullptr) return std::to_string(unix_time);
    return {text.data(), std::strftime(text.data(), text.size(), "%F %T", &parts)};
}

std::string amounts_text(const Amounts& amounts) {
    std::vector<std::string> parts;
    for (const auto& [device, count] : amounts)
        parts.push_back(fmt::format("{} {}", device, count));
    const std::string total = std::to_string(total_of(amounts));
    return parts.size() < 2 ? total : fmt::format("{} ({})", total, join(parts, ", "));
}

std::string some_of(const std::vector<std::string>& names, size_t most) {
    if (names.size() <= most) return join(names, ", ");
    const std::vector<std::string> first(names.begin(), names.begin() + static_cast<long>(most));
    return fmt::format("{} and {} more", join(first, ", "), names.size() - most);
}

}  // namespace berth::cli
