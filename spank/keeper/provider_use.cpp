#include "spank/keeper/provider_use.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "reservation/environment/provider.hpp"

namespace berth::keeper {
namespace {

using Call = ClaimRequest::Call;

std::string changed(const std::string& setting) {
    return fmt::format("{} was {} after the step began, by a script or on mpirun's command line",
                       setting, setting.find('=') != setting.npos ? "set" : "removed");
}

// Empty if the rank has no such tuning.
std::string line_for_tuning(const ClaimRequest& request) {
    const auto tuning = harmful_tuning(request.sent, request.mpi_prefix);
    if (!tuning) return "";
    return fmt::format("warning: a setting can make MPI fail under --berth-fabric: {}.",
                       changed(*tuning));
}

std::string line_for_unused(std::string_view reason) {
    return fmt::format("warning: an MPI program did not use the provider of --berth-fabric: {}.",
                       reason);
}

// For a rank that has not opened the provider. The surest cause comes first.
std::string line_for(const ClaimRequest& request) {
    if (!request.mpi_device.empty()) {
        return line_for_unused(fmt::format(
            "its MPICH was built without libfabric (its device is {}). Build it with ch4:ofi, or "
            "use another MPI",
            printable(request.mpi_device.substr(0, 40))));
    }
    if (const auto setting = setting_against_provider(request.sent, request.mpi_prefix))
        return line_for_unused(changed(*setting));
    if (std::string line = line_for_tuning(request); !line.empty()) return line;
    return line_for_unused(
        "its MPI may have been built without libfabric, or it ended before MPI_Init was done. "
        "FI_LOG_LEVEL=info shows what libfabric was asked");
}

// For a rank that has opened the provider. Empty if its messages surely take it.
std::string line_for_user(const ClaimRequest& request) {
    const auto setting = setting_around_provider(request.sent, request.mpi_prefix);
    if (!setting) return line_for_tuning(request);
    return fmt::format(
        "warning: Open MPI's messages may have gone round the provider of --berth-fabric: {}.",
        changed(*setting));
}

}  // namespace

std::optional<ClaimAnswer> ProviderUse::hear(const Process& process, const ClaimRequest& request) {
    const bool opens = request.caller == ClaimRequest::Caller::berth_fabric;
    if (!opens && !request.is_witness()) return std::nullopt;
    const auto known = std::ranges::find(doubtful_, process, &Rank::process);
    const bool has_opened = std::ranges::count(users_, process) > 0;
    if (!request.is_witness()) {
        if (known != doubtful_.end()) known->line = known->line_if_opened;
        std::erase_if(doubtful_, [&](const Rank& rank) {
            return rank.process == process && rank.line.empty();
        });
        if (!has_opened) users_.push_back(process);
        if (users_.size() > kMaxProviderUsers) users_.pop_front();
        return std::nullopt;
    }
    const bool was_told = known != doubtful_.end() && known->line.empty();
    if (known != doubtful_.end()) doubtful_.erase(known);
    if (request.call == Call::mpi_unused) return ClaimAnswer{};

    ClaimAnswer answer{.say = std::exchange(notes_, {})};
    if (has_opened) {
        if (const std::string line = line_for_user(request); !line.empty())
            answer.say.push_back(line);
        return answer;
    }
    // Where it is certain from the start, the user should not have to wait for the end.
    const bool is_certain = request.call == Call::mpi_exit || !request.mpi_device.empty();
    if (is_certain && !was_told) answer.say.push_back(line_for(request));
    if (request.call == Call::mpi_start) {
        doubtful_.push_back({process, is_certain ? "" : line_for(request), line_for_user(request)});
        if (doubtful_.size() > kMaxWitnessedRanks) doubtful_.pop_front();
    }
    return answer;
}

std::string ProviderUse::owed() const {
    const auto rank =
        std::ranges::find_if(doubtful_, [](const Rank& each) { return !each.line.empty(); });
    return rank != doubtful_.end() ? rank->line : "";
}

}  // namespace berth::keeper
