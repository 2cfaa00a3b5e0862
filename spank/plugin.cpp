// spank_berth.so: routes each SPANK hook to the file for its context.
//
// No hook of slurmd or slurmstepd ever returns an error, because that can drain the node. The work
// that needs root is done by berth-keeper, so a crash there cannot take slurmstepd down either.
// There is no prolog or epilog hook, for which Slurm would start one more slurmstepd for each job.
//
// The header declares the hooks outside its own extern "C".
extern "C" {
#include <slurm/spank.h>
}

#include "spank/settings.hpp"
#include "spank/srun.hpp"
#include "spank/stepd.hpp"
#include "spank/submission.hpp"
#include "spank/task.hpp"

using berth::slurm::Context;
using berth::slurm::Handle;
namespace spank = berth::spank;

namespace {

// Calls `hook` if this is its context. Only the commands that a user runs may fail.
template <class Hook>
int in(Context context, Hook hook) noexcept {
    if (berth::slurm::context() != context) return 0;
    try {
        if constexpr (std::is_void_v<decltype(hook())>) {
            hook();
        } else if (const auto done = hook(); !done) {
            berth::slurm::log_error(done.error().message);
            // Slurm ignores what an `optional` plugin returns.
            if (context == Context::srun || context == Context::allocator) ::_exit(1);
        }
    } catch (const std::exception& error) {
        slurm_error("berth: %s", error.what());
    }
    return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

extern const char plugin_name[] = "berth";
extern const char plugin_type[] = "spank";
extern const unsigned plugin_version = SLURM_VERSION_NUMBER;
extern const unsigned spank_plugin_version = 1;

int slurm_spank_init(spank_t handle, int count, char** words) {
    in(berth::slurm::context(), [&] {
        spank::load_settings(Handle(handle), {words, words + count});
    });
    return in(Context::srun, spank::note_allocation);
}

int slurm_spank_init_post_opt(spank_t handle, int /*count*/, char** /*words*/) {
    return in(Context::allocator, spank::prepare_allocation) |
           in(Context::srun, spank::prepare_launch) |
           in(Context::stepd, [&] { return spank::start_keeper(Handle(handle)); });
}

int slurm_spank_local_user_init(spank_t handle, int /*count*/, char** /*words*/) {
    return in(Context::srun, [&] { return spank::begin_launch(Handle(handle)); });
}

int slurm_spank_task_init_privileged(spank_t /*handle*/, int /*count*/, char** /*words*/) {
    return in(Context::stepd, spank::raise_gate);
}

int slurm_spank_task_init(spank_t handle, int /*count*/, char** /*words*/) {
    return in(Context::stepd, [&] { spank::admit_task(Handle(handle)); });
}

int slurm_spank_task_exit(spank_t handle, int /*count*/, char** /*words*/) {
    return in(Context::stepd, [&] { spank::report_task_exit(Handle(handle)); });
}

int slurm_spank_exit(spank_t /*handle*/, int /*count*/, char** /*words*/) {
    return in(Context::srun, spank::end_launch) | in(Context::stepd, spank::stop_keeper);
}

}  // extern "C"
#pragma GCC visibility pop
