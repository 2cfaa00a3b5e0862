#include "spank/keeper/claim_request.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "reservation/environment/psm2_settings.hpp"
#include "reservation/planner/step_kind.hpp"
#include "runtime/claim/protocol.h"

namespace berth::keeper {

Result<ClaimRequest> parse_claim_request(std::string_view packet, const Environment& exported) {
    using Call = ClaimRequest::Call;
    using Caller = ClaimRequest::Caller;
    if (packet.size() > kClaimPacketBytes)
        return fail("it is longer than {} bytes", +kClaimPacketBytes);
    ClaimRequest request;
    for (const std::string_view word : split(packet, std::string_view("\0", 1))) {
        const size_t equals = word.find('=');
        if (equals != word.npos)
            request.sent.emplace(word.substr(0, equals), word.substr(equals + 1));
    }
    const auto take = [&](const char* field) {
        std::string value = lookup(request.sent, field).value_or("");
        request.sent.erase(field);
        return value;
    };
    const std::map<std::string, Call> calls{{BERTH_CALL_INIT, Call::init},
                                            {BERTH_CALL_OPEN, Call::open},
                                            {BERTH_CALL_CLOSE, Call::close},
                                            {BERTH_CALL_LIBRARY, Call::library},
                                            {BERTH_CALL_MPI_START, Call::mpi_start},
                                            {BERTH_CALL_MPI_EXIT, Call::mpi_exit},
                                            {BERTH_CALL_MPI_UNUSED, Call::mpi_unused}};
    const auto call = calls.find(take(BERTH_FIELD_CALL));
    if (call == calls.end()) return fail("its call is unknown");
    request.call = call->second;
    const std::string caller = take(BERTH_FIELD_CALLER);
    request.caller = caller == BERTH_CALLER_OFI_BTL        ? Caller::ofi_btl
                     : caller == BERTH_CALLER_LIBFABRIC    ? Caller::libfabric
                     : caller == BERTH_CALLER_BERTH_FABRIC ? Caller::berth_fabric
                                                           : Caller::program;
    request.is_unknown = take(BERTH_FIELD_UNKNOWN) == "1";
    request.key_hash = parse_number<uint32_t>(take(BERTH_FIELD_KEY)).value_or(0);
    const bool is_opx = take(BERTH_FIELD_LIBRARY) == BERTH_LIBRARY_OPX;
    request.library = is_opx ? HfiLibrary::opx : HfiLibrary::psm2;
    request.can_share = take(BERTH_FIELD_SHARES) != "0";
    request.control_port = take(BERTH_FIELD_CONTROL_PORT);
    request.mpi_prefix = take(BERTH_FIELD_PREFIX);
    request.mpi_device = take(BERTH_FIELD_DEVICE);
    request.user = without_forwarded(without_exports(request.sent), request.sent);
    for (const auto& [name, value] : exported) {
        if (lookup(request.user, name) == value && lookup(request.sent, name) == value)
            request.user.erase(name);
    }
    // The other library's settings do not bear on this endpoint.
    std::erase_if(request.user, [&](const auto& variable) {
        const std::string& name = variable.first;
        return is_opx ? name.starts_with("PSM2_") || name.starts_with("HFI_")
                      : name.starts_with("FI_OPX_");
    });
    request.multi_ep = !is_opx && psm2_settings_in(request.sent).multi_ep;
    return request;
}

std::string to_packet(const ClaimAnswer& answer) {
    std::string packet;
    const auto add = [&](char mark, const std::string& text) {
        if (packet.size() + text.size() + 2 < kClaimPacketBytes) ((packet += mark) += text) += '\0';
    };
    add(answer.fails ? kClaimFail : kClaimGoOn, "");
    for (const auto& [name, value] : answer.edits.set)
        add(kClaimSet, fmt::format("{}={}", name, value));
    for (const std::string& name : answer.edits.unset) add(kClaimUnset, name);
    // In one word, so that no other rank's output can come between the lines.
    std::vector<std::string> lines;
    lines.reserve(answer.say.size());
    for (const std::string& line : answer.say) lines.push_back("berth: " + printable(line));
    if (!lines.empty()) add(kClaimSay, join(lines, "\n"));
    if (answer.wait_seconds) add(kClaimWait, std::to_string(*answer.wait_seconds));
    if (answer.aborts) add(kClaimAbort, std::to_string(answer.exit_code));
    if (answer.exit_code != 0) add(kClaimExit, std::to_string(answer.exit_code));
    return packet;
}

std::optional<Claimant> place_claimant(const std::vector<Ancestor>& ancestry, pid_t stepd,
                                       const std::vector<pid_t>& tasks) {
    Claimant claimant{.parent = ancestry.size() > 1 ? ancestry[1].pid : 0};
    bool belongs = false;
    for (size_t i = 0; i < ancestry.size() && ancestry[i].pid != stepd; ++i) {
        const Ancestor& ancestor = ancestry[i];
        if (i > 0 && !claimant.launcher && is_part_of_mpirun(ancestor.command))
            claimant.launcher = ancestor;
        const auto task = std::find(tasks.begin(), tasks.end(), ancestor.pid);
        if (task != tasks.end()) claimant.task = static_cast<int>(task - tasks.begin());
        // One whose parent has ended is still in a task's process group.
        belongs |=
            claimant.task || (i + 1 < ancestry.size() && ancestry[i + 1].pid == stepd) ||
            (ancestor.group > 0 && std::count(tasks.begin(), tasks.end(), ancestor.group) > 0);
    }
    return belongs ? std::optional(claimant) : std::nullopt;
}

LaunchShape shape_of_launch(const Claimant& claimant, const ClaimRequest& request, int tasks) {
    const auto count = [](const Environment& environment, const char* name) -> std::optional<int> {
        const auto number = parse_number<long long>(lookup(environment, name).value_or(""));
        if (number < 1) return std::nullopt;
        return static_cast<int>(std::min<long long>(*number, INT32_MAX));
    };
    const auto open_mpis = count(request.sent, "OMPI_COMM_WORLD_LOCAL_SIZE");
    LaunchShape shape;
    if (claimant.launcher && is_hydra_proxy(claimant.launcher->command)) {
        shape = {claimant.launcher->pid, count(request.sent, "MPI_LOCALNRANKS").value_or(1),
                 count(request.sent, "PMI_SIZE")};
    } else if (open_mpis) {
        shape = {claimant.launcher ? claimant.launcher->pid : claimant.parent, *open_mpis,
                 count(request.sent, "OMPI_COMM_WORLD_SIZE")};
    } else {
        shape.ranks = count(request.user, "MPI_LOCALNRANKS").value_or(tasks);
    }
    shape.ranks = std::min(shape.ranks, kMaxClaimRanks);
    return shape;
}

}  // namespace berth::keeper
