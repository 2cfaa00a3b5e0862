#include "spank/invitation.hpp"

#include "common/text.hpp"
#include "spank/slurm_text.hpp"

namespace berth::spank {

SrunFlags srun_flags(const std::vector<std::string>& arguments, const Environment& environment) {
    const auto chooses_masks = [](std::string_view value) {
        return !value.empty() && value != "v" && value != "verbose" && value != "q" &&
               value != "quiet";
    };
    SrunFlags flags{.overlap = environment.contains("SLURM_OVERLAP"),
                    .cpu_bind = chooses_masks(lookup(environment, "SLURM_CPU_BIND").value_or("")),
                    .external_launcher = environment.contains("SLURM_EXTERNAL_LAUNCHER"),
                    .job = count_in(environment, "SLURM_JOB_ID", 0)};
    for (size_t i = 0; i < arguments.size(); ++i) {
        const std::string_view word = arguments[i];
        const std::string_view name = word.substr(0, word.find('='));
        // getopt takes any abbreviation that is not ambiguous.
        const auto is = [&](std::string_view option, size_t shortest) {
            return name.size() >= shortest && option.starts_with(name);
        };
        flags.pty |= is("--pty", 4);
        flags.overlap |= is("--overlap", 7);
        flags.external_launcher |= is("--external-launcher", 6);
        const std::string_view value = name.size() < word.size()
                                           ? word.substr(name.size() + 1)
                                           : arguments[std::min(i + 1, arguments.size() - 1)];
        if (is("--cpu-bind", 7) || is("--cpu_bind", 7)) flags.cpu_bind = chooses_masks(value);
        if (is("--jobid", 6)) flags.job = parse_number<int>(value).value_or(0);
    }
    return flags;
}

std::string to_text(const Invitation& invitation) {
    std::string text;
    for (const char byte : encode(invitation))
        text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    return text;
}

Invitation invitation_in(const Environment& environment) {
    const auto text = lookup(environment, kInvitationVariable);
    if (!text) return {.problem = "srun has not loaded Berth's plugin"};
    std::string bytes;
    for (size_t at = 0; at + 1 < text->size(); at += 2) {
        bytes += static_cast<char>(parse_number<uint8_t>(text->substr(at, 2), 16).value_or(0));
    }
    const auto invitation = decode<Invitation>(bytes);
    if (!invitation || invitation->protocol != vote::kProtocol) {
        return {.problem = "srun has loaded another release of Berth's plugin"};
    }
    return *invitation;
}

}  // namespace berth::spank
