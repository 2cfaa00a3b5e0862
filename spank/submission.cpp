#include "spank/submission.hpp"

#include "common/text.hpp"
#include "rendezvous/vote/messages.hpp"
#include "reservation/environment/marks.hpp"
#include "spank/fabric_option.hpp"
#include "spank/programs.hpp"
#include "spank/say.hpp"
#include "spank/settings.hpp"
#include "spank/step_shape.hpp"

namespace berth::spank {
namespace {

constexpr std::chrono::seconds kContextsTimeout{5};

// The job's partition is not known yet.
bool is_surely_managed(const Options& options) {
    const SitePolicy& site = settings().policy;
    return !site.observes_anywhere() && is_managed(site.in(""), options);
}

// An mpirun in salloc's shell is in no step, and may forward this variable over that of its
// daemons' step. So the hook must be on it here too.
void add_hook_to_shell() {
    const Environment environment = read_environment();
    const auto hook = find_keeper().and_then(find_hook_beside);
    if (!hook) return;
    Edits edits;
    add_hook(edits, environment, *hook);
    for (const auto& [name, value] : edits.set) ::setenv(name.c_str(), value.c_str(), 1);
}

// Such an mpirun also reads the provider's variables here, and forwards them. Those of a job that
// salloc is in go first. A login node need not have the provider's file.
void set_provider_in_shell(bool is_wanted) {
    const Environment given = read_environment();
    const Environment user = without_exports(given);
    Edits edits;
    if (is_wanted) (void)add_provider(edits, user);
    const Environment wanted = with_exports(user, edits);
    for (const auto& [name, value] : given) {
        if (!wanted.contains(name)) ::unsetenv(name.c_str());
    }
    for (const auto& [name, value] : wanted) ::setenv(name.c_str(), value.c_str(), 1);
}

void prepare_shell(const Options& options) {
    const Policy policy = settings().policy.in("");
    if (options.fabric) set_provider_in_shell(*options.fabric && is_surely_managed(options));
    if (is_surely_managed(options)) {
        add_hook_to_shell();
    } else if (options.fabric == true && !settings().policy.depends_on_partition()) {
        say({unmanaged_fabric_line(policy.mode == Mode::observe)});
    }
}

}  // namespace

void refuse_impossible_quota(const Options& options) {
    const int wanted = options.quota.value_or(0);
    if (wanted == 0 || !is_surely_managed(options)) return;
    const std::string gres = settings().policy.in("").gres;
    const auto answer = ask_probe({"contexts", gres.empty() ? "hfi" : gres, std::to_string(wanted)},
                                  kContextsTimeout);
    const int most = parse_number<int>(answer.value_or("")).value_or(wanted);
    // Where no node has an HFI, the option asks for nothing.
    if (most >= wanted || most == 0) return;
    say({fmt::format("the job is refused: --hfi-quota={} asks for {} on each node, and no node has "
                     "more than {}.",
                     wanted, count_of(wanted, "context"), most),
         fmt::format("try --hfi-quota={} --exclusive, or leave the option out.", most)});
    ::_exit(vote::kExitNever);
}

Result<> prepare_allocation() {
    const auto options = given_options();
    if (!options) return pass_on(options);
    refuse_impossible_quota(*options);
    if (std::string_view(program_invocation_short_name) == "salloc") prepare_shell(*options);
    return {};
}

}  // namespace berth::spank
