#include "reservation/planner/step_kind.hpp"

#include <algorithm>

#include "reservation/ledger/holdings.hpp"

namespace berth {
namespace {

bool is_one_of(std::string_view program, std::initializer_list<std::string_view> names) {
    constexpr size_t kShortName = 15;  // The kernel keeps no more of a process's name.
    program.remove_prefix(program.rfind('/') + 1);
    return std::any_of(names.begin(), names.end(), [&](std::string_view name) {
        return program == name || program == name.substr(0, kShortName);
    });
}

}  // namespace

bool is_hydra_proxy(std::string_view program) {
    return is_one_of(program, {"hydra_pmi_proxy", "hydra_bstrap_proxy", "pmi_proxy"});
}

bool is_open_mpi_daemon(std::string_view program) {
    return is_one_of(program, {"orted", "prted"});
}

bool is_part_of_mpirun(std::string_view program) {
    return is_hydra_proxy(program) || is_open_mpi_daemon(program) ||
           is_one_of(program,
                     {"mpirun", "mpiexec", "mpiexec.hydra", "mpirun.mpich", "mpiexec.mpich",
                      "mpirun.openmpi", "mpiexec.openmpi", "orterun", "prterun", "prte"});
}

bool may_start_ranks(const StepShape& shape) {
    return shape.step == kBatchStep || shape.step == kInteractiveStep || shape.pty ||
           shape.external_launcher || is_part_of_mpirun(shape.command);
}

bool fabric_brings_pmi(const StepShape& shape, const Options& options) {
    return options.fabric == true && !options.pmi && !shape.chose_mpi_type &&
           !may_start_ranks(shape);
}

bool is_declared(const StepShape& shape, const Options& options) {
    // Every step of a job inherits its --hfi-quota, so only the srun that made the job means it.
    // Each inherits --berth-fabric too, which says nothing of a program that is no MPI's.
    return !may_start_ranks(shape) &&
           ((shape.has_mpi_type && shape.chose_mpi_type) || options.pmi == true ||
            options.asks_for_contexts() || options.sizes_qps() || options.progress_cores ||
            (options.quota && shape.own_allocation) ||
            (shape.runs_mpi && fabric_brings_pmi(shape, options)));
}

bool may_be_parallel(const StepShape& shape, const Options& options) {
    // A terminal's step gets the PMI that it asks for. As it may be a shell, it still only claims.
    StepShape without_terminal = shape;
    without_terminal.pty = false;
    return is_declared(shape, options) || fabric_brings_pmi(shape, options) ||
           (options.pmi == true && !may_start_ranks(without_terminal)) ||
           (!may_start_ranks(shape) && (shape.has_mpi_type || shape.runs_mpi ||
                                        (shape.nodes > 1 && shape.tasks >= 2 * shape.nodes)));
}

}  // namespace berth
