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

// An mpirun in salloc's shell is in no step, and may forward its variables over those of its
// daemons' step. So they must be right here too.
Edits edits_for_shell(const Environment& user, const Options& options) {
    Edits edits;
    if (!is_surely_managed(options)) return edits;
    if (const auto hook = find_keeper().and_then(find_hook_beside)) add_hook(edits, user, *hook);
    // A login node need not have the provider's file.
    if (options.fabric == true) (void)add_provider(edits, user);
    return edits;
}

void prepare_shell(const Options& options) {
    const SitePolicy& site = settings().policy;
    if (options.fabric == true && !is_surely_managed(options) && !site.depends_on_partition())
        say({unmanaged_fabric_line(site.in("").mode == Mode::observe)});

    // The provider's variables are marked, so that a step or an inner salloc can take them back.
    const Environment given = read_environment();
    const Environment user = options.fabric ? without_exports(given) : given;
    const Edits edits = edits_for_shell(user, options);
    const Environment wanted = options.fabric ? with_exports(user, edits) : edits.set;
    for (const auto& [name, value] : given) {
        if (options.fabric && !wanted.contains(name)) ::unsetenv(name.c_str());
    }
    for (const auto& [name, value] : wanted) ::setenv(name.c_str(), value.c_str(), 1);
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
