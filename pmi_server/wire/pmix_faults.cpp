#include "pmi_server/wire/pmix_faults.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

namespace berth::pmi {
namespace {

using Release = std::array<int, 3>;

// From text such as "OpenPMIx 4.2.2rc2 (PMIx Standard: 4.2, ...)".
std::optional<Release> read_release(std::string_view version) {
    version.remove_prefix(std::min(version.find_first_of("0123456789"), version.size()));
    Release release{};
    for (int& number : release) {
        const auto read = std::from_chars(version.data(), version.data() + version.size(), number);
        if (read.ec != std::errc()) return std::nullopt;
        version.remove_prefix(read.ptr - version.data());
        if (version.starts_with('.')) version.remove_prefix(1);
    }
    return release;
}

}  // namespace

PmixFaults faults_of(std::string_view version) {
    const auto release = read_release(version);
    if (!release)
        return {.loses_fence_status = true,
                .repeats_group_destruct = true,
                .ignores_foreign_keys = true};
    const auto within = [&](Release first, Release end) {
        return *release >= first && *release < end;
    };
    return {.loses_fence_status = within({4, 2, 3}, {7, 0, 0}),
            .repeats_group_destruct = within({4, 2, 3}, {6, 0, 0}),
            .client_codec_blocks = *release >= Release{6, 1, 0},
            .ignores_foreign_keys = *release < Release{6, 0, 0}};
}

}  // namespace berth::pmi
