#include "spank/task.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <filesystem>

#include "common/affinity.hpp"
#include "common/io_thread.hpp"
#include "common/linkage.hpp"
#include "common/packet.hpp"
#include "common/subprocess.hpp"
#include "rendezvous/vote/agent_protocol.hpp"
#include "rendezvous/vote/wording.hpp"
#include "reservation/environment/exports.hpp"
#include "reservation/environment/marks.hpp"
#include "reservation/environment/networks.hpp"
#include "spank/fabric_option.hpp"
#include "spank/gate_filter.hpp"
#include "spank/invitation.hpp"
#include "spank/library_files.hpp"
#include "spank/say.hpp"
#include "spank/settings.hpp"
#include "spank/slurm_text.hpp"
#include "spank/step_shape.hpp"
#include "spank/stepd.hpp"

namespace berth::spank {
namespace {

using Clock = std::chrono::steady_clock;

// Well above the keeper's slowest silent stretch: a node's first probe, and the controller.
constexpr std::chrono::seconds kKeeperTimeout{30};
// A home or a software folder may be on a file system that hangs.
constexpr std::chrono::seconds kFilesTimeout{15};

// Sends a packet to the keeper with a new socket, and returns this end for the answers.
Result<Fd> ask_keeper(uint16_t type, std::string_view body) {
    if (!keeper_socket()) return pass_on(keeper_socket());
    auto sockets = packet_pair();
    if (!sockets) return pass_on(sockets);
    const auto sent = send_packet(keeper_socket()->get(), type, body, sockets->second.get());
    if (!sent) return fail("berth-keeper is gone ({})", sent.error().message);
    return std::move(sockets->first);
}

Result<Packet> await_packet(const Fd& socket, Clock::time_point deadline, const char* sender) {
    if (!await_readable(socket.get(), deadline)) return fail("{} does not answer", sender);
    auto packet = receive_packet(socket.get());
    if (!packet) return fail("{} failed: {}", sender, packet.error().message);
    return packet;
}

Result<Start> await_start(const Fd& socket) {
    const auto limit = Clock::now() + std::chrono::seconds(kMaxTaskWaitSeconds);
    for (std::chrono::seconds more(0);;) {
        const auto deadline = std::min(limit, Clock::now() + more + kKeeperTimeout);
        const auto packet = await_packet(socket, deadline, "berth-keeper");
        if (!packet) return pass_on(packet);
        if (packet->type == kStart) return decode<Start>(packet->body);
        more = std::chrono::seconds(decode<int>(packet->body).value_or(0));
    }
}

Hello introduce(const slurm::Handle& slurm, const Environment& environment) {
    Hello hello{.local_index = slurm.task_index(),
                .rank = count_in(environment, "SLURM_PROCID", 0),
                .member = count_in(environment, "SLURM_NODEID", 0),
                .pid = ::getpid(),
                .group = ::getpgrp(),
                .mask = own_cpus(),
                .gpus = task_gpus(environment)};
    std::error_code gone;
    hello.folder = std::filesystem::current_path(gone);
    rlimit locked{};
    ::getrlimit(RLIMIT_MEMLOCK, &locked);
    // Slurm applies the submitter's limit later, and may raise the soft limit up to the hard one.
    const rlim_t limit =
        environment.contains("SLURM_RLIMIT_MEMLOCK") ? locked.rlim_max : locked.rlim_cur;
    if (limit != RLIM_INFINITY) hello.locked_memory = limit;
    return hello;
}

// With no keeper, the task decides as srun would have.
Start start_alone(const slurm::Handle& slurm, const Environment& environment, const Error& why) {
    const Policy policy = settings().policy.in(partition_in(environment).value_or(""));
    const Options options = resolve_options(settings().options, environment).value_or(Options{});
    const StepFacts facts = slurm.step_facts().value_or(StepFacts{});
    const StepShape shape = shape_of(facts, invitation_in(environment));
    const bool pmi = may_be_parallel(shape, options) && uses_berth_pmi(shape, policy, options);
    if (!pmi && !is_managed(policy, options)) return {};
    const bool closed = is_declared(shape, options) && policy.fail_closed;
    Start start{.exit_code = pmi || closed ? vote::kExitBusy : 0};
    if (slurm.task_index() == 0) {
        start.say = {vote::fault_line(step_name(facts.job, facts.step),
                                      fmt::format("on {}, {}", facts.node, why.message), pmi,
                                      closed)};
    }
    return start;
}

// Slurm's own PMI server may be running too. Its variables go, so that no client finds it.
void hide_slurms_pmi(Environment& user) {
    std::erase_if(user, [](const auto& variable) {
        const std::string& name = variable.first;
        return (name.starts_with("PMI_") && name != "PMI_DEBUG") || name.starts_with("SLURM_PMI") ||
               (name.starts_with("PMIX_") && !name.starts_with("PMIX_MCA_") &&
                name != "PMIX_DEBUG");
    });
}

// If the files cannot be read in time, they may have made the choice.
Environment yielding_to_files(const Environment& advice, const Environment& user,
                              const slurm::Handle& slurm) {
    if (!may_yield_to_files(advice)) return advice;
    const std::vector<std::string> words = slurm.launch().command;
    const auto read = [user, command = words.empty() ? "" : words[0]] {
        const Linkage program =
            linkage_of(find_program(command, lookup(user, "PATH").value_or("")));
        Environment settings = settings_in_files(user, "/etc", program.folders);
        // A script or an interpreter may give Open MPI a list that cannot stand beside Berth's.
        if (!program.needs_mpi() && !is_open_mpi_daemon(command))
            settings["OMPI_MCA_btl_tcp_if_include"] = "";
        return Result<Environment>(std::move(settings));
    };
    const auto settings = IoThread("the libraries' files", kFilesTimeout).call(read);
    return yielding_to(settings ? *settings : advice, advice, Source::files);
}

Result<> join_pmi(const Fd& socket, const Environment& user, Edits& edits) {
    const auto packet = await_packet(socket, Clock::now() + kKeeperTimeout, "berth-agent");
    if (!packet) return pass_on(packet);
    auto reply = decode<agent::PmiReply>(packet->body);
    if (!reply) return pass_on(reply);
    if (!reply->error.empty()) return fail("{}", reply->error);
    const int inherited = ::fcntl(packet->fd.get(), F_DUPFD, 3);
    if (inherited < 0) return fail_errno("cannot keep the PMI socket");
    reply->set["PMI_FD"] = std::to_string(inherited);
    // Intel MPI otherwise guesses each rank's node from Slurm's variables, as if spread evenly.
    if (constexpr const char* kNodemap = "I_MPI_NODEMAP_ALGORITHM"; !user.contains(kNodemap))
        reply->set[kNodemap] = "pmi_process_mapping";
    edits.set.merge(reply->set);
    edits.unset.insert(edits.unset.end(), reply->unset.begin(), reply->unset.end());
    return {};
}

// It needs no keeper, so all of a step's ranks take the provider whatever befalls one node's.
void apply_fabric_option(const slurm::Handle& slurm, const Environment& user, Edits& edits) {
    const Options options = resolve_options(settings().options, user).value_or(Options{});
    if (options.fabric != true) return;
    const Policy policy = settings().policy.in(partition_in(user).value_or(""));
    const bool speaks = slurm.task_index() == 0;
    if (uses_provider(policy, options)) {
        if (const auto added = add_provider(edits, user); !added && speaks) {
            say(
                {fmt::format("MPI cannot start under --berth-fabric on {}, where {}. An admin can "
                             "install libberth there.",
                             lookup(user, "SLURMD_NODENAME").value_or(""), added.error().message)});
        }
        return;
    }
    // The script or the salloc that an mpirun is in has been told.
    const std::vector<std::string> words = slurm.launch().command;
    if (speaks && count_in(user, "SLURM_NODEID", 0) == 0 &&
        !is_part_of_mpirun(words.empty() ? "" : words[0]))
        say({unmanaged_fabric_line(policy.mode == Mode::observe)});
}

}  // namespace

Result<> raise_gate() {
    if (!settings().policy.enforces_anywhere() || !role().holds_tasks) return {};
    // With no keeper to answer it, a filter would refuse every context.
    const auto socket = ask_keeper(kGateQuery, {});
    if (!socket) return {};
    if (!await_readable(socket->get(), Clock::now() + kKeeperTimeout)) {
        keeper_socket() = fail("berth-keeper does not answer");  // So the task waits only once.
        return {};
    }
    if (!receive_packet(socket->get())) return {};
    const auto listener = install_gate_filter();
    if (!listener) return pass_on(listener);
    return send_packet(keeper_socket()->get(), kGate, {}, listener->get());
}

void admit_task(const slurm::Handle& slurm) {
    // proctrack/linuxproc signals no process that still has slurmstepd's name.
    ::prctl(PR_SET_NAME, "berth-task");
    const Environment given = slurm.environment();
    const std::string hello = encode(introduce(slurm, given));
    Result<Fd> socket = fail("the task does not wait");
    if (role().holds_tasks) {
        socket = ask_keeper(kHello, hello);
    } else if (keeper_socket()) {
        (void)send_packet(keeper_socket()->get(), kHello, hello);  // Only the log would miss it.
    }
    // The keeper learns of slurmstepd's death when the last copy of that socket closes.
    keeper_socket() = fail("the task has said its piece");
    auto answer = role().holds_tasks ? socket.and_then(await_start) : Start{};
    Start start = answer ? std::move(*answer) : start_alone(slurm, given, answer.error());
    say(start.say);
    if (start.exit_code != 0) ::_exit(start.exit_code);

    Environment user = users_environment(given);
    if (start.hides_slurms_pmi) hide_slurms_pmi(user);
    Edits edits{std::move(start.set), std::move(start.unset)};
    for (const auto& [name, value] : yielding_to_files(start.advice, user, slurm))
        edits.set[name] = value;
    if (const Invitation invitation = invitation_in(given); carries_key(given, invitation)) {
        for (const auto& [name, value] : key_variables(invitation.job_key)) {
            if (!user.contains(name)) edits.set[name] = value;
        }
    }
    if (!start.hook.empty()) add_hook(edits, user, start.hook);
    if (const auto joined = start.pmi ? join_pmi(*socket, user, edits) : Result<>(); !joined) {
        if (slurm.task_index() == 0) {
            say({fmt::format("the PMI server on {} cannot start: {}",
                             lookup(given, "SLURMD_NODENAME").value_or(""),
                             joined.error().message)});
        }
        ::_exit(vote::kExitBusy);
    }
    apply_fabric_option(slurm, user, edits);
    slurm.change_environment(given, with_exports(std::move(user), edits));
    if (const auto bound = start.cpus.empty() ? Result<>() : bind_to(start.cpus); !bound) {
        say({"warning: " + bound.error().message});
    }
}

}  // namespace berth::spank
