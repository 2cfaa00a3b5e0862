#include "spank/invitation.hpp"

#include <algorithm>
#include "common/text.hpp"
#include "reservation/environment/exports.hpp"
#include "spank/slurm_text.hpp"

namespace berth::spank {

namespace {

template <class T>
std::string to_hex(const T& message) {
    std::string text;
    for (const char byte : encode(message))
        text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    return text;
}

template <class T>
Result<T> from_hex(std::string_view text) {
    std::string bytes;
    for (size_t at = 0; at + 1 < text.size(); at += 2) {
        bytes += static_cast<char>(parse_number<uint8_t>(text.substr(at, 2), 16).value_or(0));
    }
    return decode<T>(bytes);
}

}  // namespace

bool chooses_mpi_type(const std::vector<std::string>& arguments, const Environment& environment) {
    const auto is_option = [](const std::string& word) {
        const std::string name = word.substr(0, word.find('='));
        return name == "--mpi" || name == "--mp";
    };
    const auto type = lookup(environment, "SLURM_MPI_TYPE");
    return std::any_of(arguments.begin(), arguments.end(), is_option) ||
           (type && type != lookup(environment, kStepMpiTypeVariable));
}

bool names_interfaces(const std::vector<std::string>& mpirun_arguments) {
    return std::any_of(mpirun_arguments.begin(), mpirun_arguments.end(), [](std::string_view word) {
        const auto has = [&](const char* part) {
            return word.find(part) != std::string_view::npos;
        };
        if (has("btl_tcp_if_") || has("mca_base_param_file") || has("mca_base_envar_file"))
            return true;
        if (!word.starts_with('-')) return false;
        word.remove_prefix(word.starts_with("--") ? 2 : 1);
        word = word.substr(0, word.find('='));
        return word == "tune" || word == "am" || word == "app";
    });
}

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

Environment to_environment(const Invitation& invitation) {
    Environment variables{{kInvitationVariable, to_hex(invitation)},
                          {kExtrasVariable, to_hex(invitation.extras)}};
    if (invitation.mpirun_names_interfaces) variables[kInterfacesVariable] = "1";
    return variables;
}

Invitation invitation_in(const Environment& environment) {
    const auto text = lookup(environment, kInvitationVariable);
    if (!text) return {.problem = "srun has not loaded Berth's plugin"};
    auto invitation = from_hex<Invitation>(*text);
    if (!invitation || invitation->protocol != vote::kProtocol) {
        return {.problem = "srun has loaded another release of Berth's plugin"};
    }
    invitation->extras =
        from_hex<InvitationExtras>(lookup(environment, kExtrasVariable).value_or(""))
            .value_or(InvitationExtras{.chose_mpi_type = true});
    invitation->mpirun_names_interfaces = environment.contains(kInterfacesVariable);
    return *invitation;
}

bool carries_key(const Environment& environment, const Invitation& invitation) {
    const Environment keys = key_variables(invitation.job_key);
    return std::any_of(keys.begin(), keys.end(), [&](const auto& key) {
        return lookup(environment, key.first) == key.second;
    });
}

Environment users_environment(Environment environment) {
    const Invitation invitation = invitation_in(environment);
    environment = without_exports(std::move(environment));
    for (const auto& [name, value] : key_variables(invitation.job_key)) {
        if (lookup(environment, name) == value) environment.erase(name);
    }
    environment.erase(kInvitationVariable);
    environment.erase(kExtrasVariable);
    environment.erase(kInterfacesVariable);
    if (invitation.set_step_gres) environment.erase("SLURM_STEP_GRES");
    return environment;
}

}  // namespace berth::spank
