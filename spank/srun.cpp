#include "spank/srun.hpp"

#include <fcntl.h>

#include <cstdio>
#include <set>

#include "common/file.hpp"
#include "common/slurm_counts.hpp"
#include "common/text.hpp"
#include "rendezvous/vote/wording.hpp"
#include "reservation/environment/exports.hpp"
#include "reservation/environment/marks.hpp"
#include "spank/fabric_option.hpp"
#include "spank/mpi_program.hpp"
#include "spank/programs.hpp"
#include "spank/say.hpp"
#include "spank/session.hpp"
#include "spank/settings.hpp"
#include "spank/slurm/controller.hpp"
#include "spank/step_shape.hpp"
#include "spank/submission.hpp"

namespace berth::spank {
namespace {

struct Srun {
    Environment first_environment;
    int components = 0;
    bool may_vote = false;  // As far as can be told before the job is known.
    Options options;
    Invitation invitation;
    std::unique_ptr<Session> session;
    // What to say, and to exit with, should no node ever vote.
    std::string unheard_message;
    std::optional<int> unheard_exit_code;
    std::optional<int> exit_code;
};

// Never destroyed: at exit, srun's threads may still be running.
Srun& srun() {
    static Srun& state = *new Srun;
    return state;
}

std::vector<std::string> command_line(const std::string& process = "/proc/self/") {
    const std::string line = read_file(process + "cmdline", 8 << 20).value_or("");
    std::vector<std::string> words;
    for (size_t at = 0; at < line.size(); at += words.back().size() + 1)
        words.emplace_back(&line[at]);
    return words;
}

// Without the command. srun has just read them with getopt, which stopped there.
std::vector<std::string> srun_arguments() {
    std::vector<std::string> words = command_line();
    words.resize(std::min<size_t>(words.size(), optind));
    return words;
}

// Its folder in /proc, if srun's parent is one.
std::optional<std::string> parent_mpirun() {
    std::string parent = fmt::format("/proc/{}/", ::getppid());
    if (!is_part_of_mpirun(trim(read_file(parent + "comm", 64).value_or("")))) return std::nullopt;
    return parent;
}

// Open MPI's mpirun gives its srun /dev/null for stderr.
void say_through_mpirun(const std::string& line) {
    const auto mpirun = parent_mpirun();
    if (!mpirun) return;
    const int flags = O_WRONLY | O_APPEND | O_NOCTTY | O_NONBLOCK | O_CLOEXEC;
    if (const Fd own(::open((*mpirun + "fd/2").c_str(), flags)); own) say({line}, own.get());
}

// Whether `mpirun` was itself started without SLURM_OVERLAP.
bool launcher_set_overlap(const std::string& mpirun) {
    constexpr size_t kMostEnvironmentBytes = 16 << 20;
    if (!srun().first_environment.contains("SLURM_OVERLAP")) return false;
    const std::string variables =
        '\0' + read_file(mpirun + "environ", kMostEnvironmentBytes).value_or("");
    return variables.find('\0' + std::string("SLURM_OVERLAP=")) == std::string::npos;
}

// A step that names no GRES takes all of its job's, so steps would run one at a time. The ledger
// already shares the contexts among them.
bool free_steps_from_gres(const Policy& policy, int job) {
    const Environment& environment = srun().first_environment;
    if (policy.gres.empty() || policy.mode == Mode::observe || job == 0 ||
        environment.contains("SLURM_STEP_GRES")) {
        return false;
    }
    std::set<int> components{job};
    for (const auto& [name, value] : environment) {
        if (name.starts_with("SLURM_JOB_ID_HET_GROUP_"))
            components.insert(count_in(environment, name.c_str(), job));
    }
    std::set<std::string> requests;
    for (const int component : components) {
        requests.insert(gres_without(slurm::ask_gres_request(component).value_or(""), policy.gres));
    }
    // One variable serves all components, so it is set only if it suits each.
    return requests.size() == 1 && !requests.begin()->empty() &&
           ::setenv("SLURM_STEP_GRES", requests.begin()->c_str(), 1) == 0;
}

// srun reports the highest of its tasks' codes, which is 137 if any was killed. This runs after
// every plugin's exit hook, and the plugin is linked so that it is still loaded then.
void correct_exit(int status, void* /*unused*/) {
    Srun& self = srun();
    // If the launch itself failed, no node could have voted, and Slurm has said why.
    if (status == 0 && !self.unheard_message.empty()) {
        say({self.unheard_message});
        self.exit_code = self.unheard_exit_code;
    }
    if (!self.exit_code) return;
    std::fflush(nullptr);
    ::_exit(*self.exit_code);
}

void set_variables(const Environment& variables) {
    for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
}

void publish_invitation() {
    set_variables(to_environment(srun().invitation));
}

void publish_key() {
    const Environment user = without_exports(read_environment());
    Environment keys = key_variables(srun().invitation.job_key);
    std::erase_if(keys, [&](const auto& key) { return user.contains(key.first); });
    set_variables(keys);
}

// It takes a port, so it is put off until the step is known to need one.
void open_session(Invitation& invitation) {
    if (srun().session || !invitation.problem.empty()) return;
    const PortRange ports = slurm::srun_port_range();
    invitation.first_port = ports.first;
    invitation.last_port = ports.last;
    auto session = Session::open(ports);
    if (!session) {
        invitation.problem = "srun cannot listen: " + session.error().message;
        return;
    }
    invitation.port = (*session)->port();
    invitation.secret = (*session)->secret().hex();
    srun().session = std::move(*session);
}

// MPICH and Open MPI 5 would run as one job for each task, and say nothing.
bool lacks_pmi_server(const StepShape& shape, const Environment& environment) {
    return shape.tasks > 1 && !shape.has_mpi_type && !may_start_ranks(shape) &&
           !environment.contains("I_MPI_PMI_LIBRARY") &&
           needs_pmi_server(shape.command, lookup(environment, "PATH").value_or(""));
}

void warn_of_missing_pmi(const StepShape& shape) {
    say({fmt::format(
        "warning: {} is an MPI program, and with no PMI server each of its {} tasks may "
        "run as a job of one rank. Try srun --berth-pmi.",
        printable(shape.command), shape.tasks)});
}

// The components of a heterogeneous step may be of other jobs, whose numbers are not known here. So
// it waits for any node of a site with a Prolog, but only if it could not run without its vote.
bool may_be_in_prolog(const slurm::StepLaunch& launch, const std::vector<std::string>& nodes,
                      bool pmi) {
    constexpr std::chrono::seconds kProbeTimeout{4};
    const bool is_plain = srun().components == 1;
    if (!is_plain && !pmi) return false;
    const auto answer = ask_probe({"prolog", std::to_string(is_plain ? launch.job : 0),
                                   std::to_string(launch.step), slurm::compress_nodes(nodes)},
                                  kProbeTimeout);
    // A slurmd that is slow to answer is looked at again.
    return answer ? *answer == "yes" : pmi && answer.error().code == ETIMEDOUT;
}

Policy policy_here() {
    return settings().policy.in(partition_in(read_environment()).value_or(""));
}

}  // namespace

void note_allocation() {
    srun().first_environment = read_environment();
}

Result<> prepare_launch() {
    Srun& self = srun();
    const auto options = given_options();
    if (!options) return pass_on(options);
    self.options = *options;
    Invitation& invitation = self.invitation;
    if (self.components++ == 0) {
        invitation.flags = srun_flags(srun_arguments(), self.first_environment);
        invitation.own_allocation = invitation.flags.job == 0;
        if (invitation.own_allocation) refuse_impossible_quota(*options);
        const auto mpirun = parent_mpirun();
        if (mpirun) {
            const std::vector<std::string> words = command_line(*mpirun);
            invitation.mpirun_names_interfaces =
                names_interfaces(words) ||
                !starts_mpi_program(words, lookup(self.first_environment, "PATH").value_or(""));
        }
        invitation.extras = {
            .started_ms = now_ms(),
            .chose_mpi_type = chooses_mpi_type(srun_arguments(), self.first_environment),
            .job_tasks =
                task_counts(lookup(self.first_environment, "SLURM_TASKS_PER_NODE").value_or(""))
                    .most,
            .launcher_set_overlap = mpirun && launcher_set_overlap(*mpirun)};
        invitation.set_step_gres = free_steps_from_gres(policy_here(), invitation.flags.job);
        if (const auto key = Secret::generate()) {
            invitation.job_key = key->hex().substr(0, 32);
        } else {
            invitation.problem = "srun has no key: " + key.error().message;
        }
    }
    // Later, the environment of a heterogeneous step's components can no longer be changed.
    self.may_vote |= settings().policy.depends_on_partition() ||
                     is_managed(policy_here(), *options) || options->pmi == true ||
                     options->fabric == true;
    if (self.components > 1 && self.may_vote) open_session(invitation);
    if (options->job_key) invitation.job_key = *options->job_key;
    // The job's partition may not be known yet. Then the nodes go by their own policy.
    invitation.expects_votes =
        !settings().policy.depends_on_partition() && is_managed(policy_here(), *options);
    publish_invitation();
    return {};
}

Result<> begin_launch(const slurm::Handle& slurm) {
    Srun& self = srun();
    const slurm::StepLaunch launch = slurm.launch();
    const Environment environment = read_environment();
    const Policy policy = policy_here();
    Invitation& invitation = self.invitation;
    const std::string name = step_name(launch.job, launch.step);
    bool pmi = uses_berth_pmi({}, policy, self.options);
    bool declared = false;
    if (self.components == 1) {
        invitation.expects_votes = is_managed(policy, self.options) &&
                                   (invitation.expects_votes || partition_in(environment));
        // The job may have waited long in the queue, and its step takes no place from that.
        invitation.extras.started_ms = now_ms();
        StepShape shape{.step = launch.step,
                        .command = launch.command.empty() ? "" : launch.command[0],
                        .pty = invitation.flags.pty,
                        .external_launcher = invitation.flags.external_launcher,
                        .has_mpi_type = has_mpi_type(environment),
                        .chose_mpi_type = invitation.extras.chose_mpi_type,
                        .declines_pmi = declines_pmi(environment, invitation.extras),
                        .own_allocation = invitation.own_allocation,
                        .nodes = launch.nodes,
                        .tasks = launch.tasks};
        pmi = uses_berth_pmi(shape, policy, self.options);
        const bool lacks_pmi = is_managed(policy, self.options) &&
                               !(pmi && may_be_parallel(shape, self.options)) &&
                               lacks_pmi_server(shape, environment);
        invitation.extras.runs_mpi = shape.runs_mpi =
            (lacks_pmi && pmi) ||
            (fabric_brings_pmi(shape, self.options) &&
             needs_pmi_server(shape.command, lookup(environment, "PATH").value_or("")));
        const bool parallel = may_be_parallel(shape, self.options);
        declared = is_declared(shape, self.options);
        if (parallel && !declared && invitation.expects_votes && launch.tasks > 1) publish_key();
        // If srun does not know the job's partition, the nodes ask the controller.
        const bool is_unsure =
            settings().policy.depends_on_partition() && !partition_in(environment);
        if (votes(shape, policy, self.options, invitation) || (parallel && is_unsure))
            open_session(invitation);
        publish_invitation();
        if (lacks_pmi && !pmi) warn_of_missing_pmi(shape);
        if (uses_provider(policy, self.options) && is_open_mpi_daemon(shape.command) &&
            is_task_without_provider(self.first_environment))
            say_through_mpirun(kLateFabricLine);
    }
    if (!self.session) return {};

    if (self.components == 1 && ((declared && invitation.expects_votes) || pmi)) {
        self.unheard_message = vote::fault_line(
            name, "no node voted (is the plugin loaded there, and can it reach srun?)", pmi,
            policy.fail_closed);
        if (pmi || policy.fail_closed) self.unheard_exit_code = vote::kExitBusy;
    }
    // The srun of a spawn inherits none of this one's options.
    Environment for_spawns = environment;
    for_spawns["SLURM_BERTH_FABRIC"] = uses_provider(policy, self.options) ? "yes" : "no";
    self.session->start(
        {.step_name = name,
         .universe_size = allocation_tasks(self.first_environment),
         .vote_timeout = std::chrono::seconds(policy.vote_timeout),
         .verbose = self.options.berth == Switch::verbose,
         .expand = slurm::expand_nodes,
         .compress = slurm::compress_nodes,
         .may_be_in_prolog =
             [launch, pmi](const auto& nodes) { return may_be_in_prolog(launch, nodes, pmi); }},
        {.job = launch.job,
         .step = launch.step,
         .job_key = invitation.job_key,
         .ports = {invitation.first_port, invitation.last_port},
         .environment = std::move(for_spawns)});
    return {};
}

void end_launch() {
    Srun& self = srun();
    if (!self.session) return;
    const Session::Ending ending = self.session->finish();
    self.session.reset();
    self.exit_code = ending.exit_code;
    if (ending.heard_anyone) self.unheard_message.clear();
    ::on_exit(correct_exit, nullptr);
}

}  // namespace berth::spank
