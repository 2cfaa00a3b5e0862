#include "spank/epilog.hpp"

#include "common/subprocess.hpp"
#include "reservation/ledger/ledger.hpp"
#include "spank/programs.hpp"

namespace berth::spank {

Result<> end_job(const slurm::Handle& slurm, const std::vector<std::string>& words) {
    const auto keeper = find_keeper();
    if (!keeper) return pass_on(keeper);
    Helper helper{{*keeper, "epilog", std::to_string(slurm.job()), std::to_string(slurm.user())},
                  helper_environment()};
    helper.argv.insert(helper.argv.end(), words.begin(), words.end());
    const auto complaint = run_helper(helper, 2 * Ledger::kLockTimeout, 65536);
    if (!complaint) return pass_on(complaint);
    if (!complaint->empty()) return fail("{}", *complaint);
    return {};
}

}  // namespace berth::spank
