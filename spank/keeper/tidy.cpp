#include "spank/keeper/tidy.hpp"

#include "common/file.hpp"
#include "spank/keeper/claim_server.hpp"
#include "spank/keeper/facts.hpp"
#include "spank/keeper/leftovers.hpp"

namespace berth::keeper {
namespace {

constexpr std::chrono::seconds kTidyInterval{60};
constexpr gid_t kNoGroup = 65534;

void remove_stale_job_facts(const std::string& state_dir) {
    for (const std::string& name : list_folder(state_dir).value_or(std::vector<std::string>{})) {
        const std::string path = fmt::format("{}/{}", state_dir, name);
        if (name.starts_with("job-") && age_of(path) >= kJobFactsLifetime) ::unlink(path.c_str());
    }
}

}  // namespace

void tidy_if_due(const Step& step, IoThread& state, NodeStorage& storage,
                 const StepCgroup& cgroup) {
    const auto users =
        state.call([state_dir = step.policy.state_dir, cgroup]() -> Result<std::set<uid_t>> {
            const std::string mark = state_dir + "/tidied";
            if (age_of(mark).value_or(kTidyInterval) < kTidyInterval) return fail("it is not due");
            return replace_file(mark, "", 0644).map([&] {
                remove_stale_job_facts(state_dir);
                cgroup.remove_abandoned();
                return remove_dead_claim_sockets(state_dir);
            });
        });
    if (!users) return;
    for (const uid_t user : *users) {
        StepCgroup none;  // Which job they were of is not known.
        remove_hfi_leftovers(none, {user, kNoGroup, {}});
    }
    if (!step.managed) return;
    storage.look();
    storage.drop_ended_jobs();
    refresh_cores(step, state);
}

}  // namespace berth::keeper
