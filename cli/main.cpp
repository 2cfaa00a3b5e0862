// The `berth` command: its arguments, and what each subcommand runs.
#include <sysexits.h>

#include <CLI/CLI.hpp>

#include "cli/doctor/doctor.hpp"
#include "cli/log/log_commands.hpp"
#include "cli/plan/inventory_file.hpp"
#include "cli/plan/plan.hpp"
#include "cli/stacks/stacks.hpp"
#include "cli/status/status.hpp"
#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/planner/options.hpp"
#include "reservation/planner/values.hpp"

namespace berth::cli {
namespace {

struct Arguments {
    std::string plugstack;
    bool json = false;
    bool brief = false;
    PlanArguments plan;
    LogArguments log;
    DoctorArguments doctor;
    stacks::StacksArguments stacks;
};

CLI::Option* add_text(CLI::App& command, const std::string& name, const char* type,
                      std::string& value, const char* usage) {
    return command.add_option(name, value, usage)->type_name(type);
}

// In base 10, where CLI11 would read 010 as 8.
CLI::Option* add_count(CLI::App& command, const std::string& name, std::optional<int>& value,
                       int least, int most, const char* usage) {
    const auto read = [=, &value](const std::string& text) {
        const auto set = read_count(value, text, least, most);
        if (!set) throw CLI::ValidationError(name + "=" + text, set.error().message);
    };
    return command.add_option_function<std::string>(name, read, usage)->type_name("N");
}

void add_plan_options(CLI::App& command, PlanArguments& plan) {
    add_count(command, "-n,--ranks", plan.ranks, 1, kMaxRanks,
              "Ranks in all, spread over the nodes so that they fit");
    auto* file = add_text(command, "--hostfile", "FILE", plan.hostfile,
                          "Hosts, in Slurm's, Open MPI's or Hydra's form");
    auto* list =
        add_text(command, "-w,--nodelist", "HOSTS", plan.nodelist, "Hosts, such as n[0-3],io")
            ->excludes(file);
    add_count(command, "-N,--nodes", plan.nodes, 1, kMaxHosts,
              "That many nodes like this machine, --topology, or the partition's tightest")
        ->excludes(file, list);
    auto* xml = add_text(command, "--topology", "FILE", plan.topology,
                         "Every node is this, from `lstopo --of xml`");
    add_text(command, "--inventory", "FILE", plan.inventory,
             "The nodes' own lines of `berth inventory`")
        ->excludes(xml);
    add_count(command, "--contexts", plan.contexts, 0, kMaxContexts, "Contexts of each HFI");
    add_count(command, "--hfis", plan.hfis, 0, 32, "HFIs in each node");
    add_count(command, "--qps", plan.qps, 1, kMaxQps, "Queue pairs of each device");
    add_count(command, "--gpus-per-task", plan.gpus_per_task, 0, 1024,
              "GPUs of each rank: those nearest to its cores");
    add_text(command, "-p,--partition", "NAME", plan.partition, "Use this partition's policy");
    command.add_flag("--no-slurm", plan.no_slurm, "Ask nothing of Slurm or the resolver");
    auto* out = add_text(command, "--write-hostfile", "FILE", plan.write_hostfile,
                         "Write the plan as a hostfile, if it fits");
    const auto read_format = [&plan](const std::string& text) {
        const auto set = read_choice<HostfileFormat>(plan.format, text,
                                                     {{"slurm", HostfileFormat::slurm},
                                                      {"openmpi", HostfileFormat::openmpi},
                                                      {"hydra", HostfileFormat::hydra}});
        if (!set) throw CLI::ValidationError("--format=" + text, set.error().message);
    };
    command.add_option_function<std::string>("--format", read_format, "The form of that hostfile")
        ->type_name("slurm|openmpi|hydra")
        ->needs(out);
    for (const OptionSpec& spec : option_specs()) {
        const auto keep = [&plan, &spec](const std::string& text) {
            plan.options[spec.name] = text;
        };
        command.add_option_function<std::string>(std::string("--") + spec.name, keep, spec.usage)
            ->type_name(spec.argument)
            ->expected(spec.argument_is_optional ? 0 : 1, 1)
            ->group("Options of srun");
    }
}

void add_commands(CLI::App& app, Arguments& given) {
    const auto add = [&](const char* name, const char* usage, bool& json) -> CLI::App& {
        CLI::App& command = *app.add_subcommand(name, usage);
        command.add_flag("--json", json, "Print JSON");
        add_text(command, "--plugstack", "FILE", given.plugstack,
                 "Read this in place of the site's plugstack.conf");
        return command;
    };
    add("status", "Show this node's devices, promises, grants, claims and waiters", given.json)
        .add_flag("--brief", given.brief, "Print a line for each device, with the node's name")
        ->excludes("--json");
    add_plan_options(add("plan", "Show how a step or an mpirun would fit on whole, empty nodes",
                         given.plan.json),
                     given.plan);

    CLI::App& explain = add(
        "explain", "Say what was decided for a job's steps and launches, and why", given.log.json);
    add_text(explain, "step", "JOB[.STEP]", given.log.step, "Such as 812 or 812.3")->required();
    CLI::App& report = add("report", "Sum up the decision log", given.log.json);
    add_text(report, "--since", "TIME", given.log.since, "Such as 7d, 12h or '2026-03-01 23:10'");
    add_text(report, "--until", "TIME", given.log.until, "In the same forms");
    report.add_flag("--all", given.log.all, "List every step, launch and device, not ten of each");
    for (CLI::App* command : {&explain, &report}) {
        command
            ->add_option("logs,--log", given.log.files,
                         "Logs to read; - is standard input. By default, this machine's")
            ->type_name("FILE");
    }

    CLI::App& doctor = add("doctor", "Check this node and its configuration, and compare all nodes",
                           given.doctor.json);
    doctor.add_flag("-q,--quiet", given.doctor.quiet, "Print only warnings and errors");
    doctor.add_flag("--errors-only", given.doctor.errors_only,
                    "Print only errors, and exit 0 without any");
    add_text(doctor, "--inventory", "FILE", given.doctor.inventory,
             "Compare these nodes, in place of those of berth-nodes.json");
    for (CLI::Option* checks :
         {doctor.add_option("--skip", given.doctor.skip, "Leave out these checks"),
          doctor.add_option("--only", given.doctor.only, "Leave out all but these checks")}) {
        checks->type_name("CHECK")->delimiter(',')->check(
            CLI::IsMember(std::vector<std::string>(kChecks.begin(), kChecks.end())));
    }
    add("inventory", "Print this node's cores, devices and addresses as JSON, for plan and doctor",
        given.json);

    CLI::App& stacks = add("stacks", "Show where a running job's ranks are, smallest group first",
                           given.stacks.json);
    add_text(stacks, "step", "JOB[.STEP]", given.stacks.step, "Such as 812, 812_5 or 812.3")
        ->required();
    add_count(stacks, "--timeout", given.stacks.timeout, 1, stacks::kMaxTimeoutSeconds,
              "Longest wait for a node or a rank that does not answer")
        ->type_name("SECONDS");
    // Hidden: the command starts itself with this on each node.
    stacks.add_option("--on-node", given.stacks.on_node)->delimiter(',')->group("");
}

Result<std::string> describe_node(const Site& site) {
    const auto addresses = own_addresses();
    if (!addresses) return pass_on(addresses);
    return read_inventory(site).map([&](const Inventory& inventory) {
        return inventory_line(inventory, *addresses, describe_interfaces(read_interfaces()));
    });
}

Result<Answer> run(const std::string& command, const Arguments& given) {
    if (command == "stacks") return stacks::run_stacks(given.stacks);
    const Environment environment = read_environment();
    const auto site = read_site(environment, given.plugstack);
    if (command == "doctor") return doctor_answer(examine(site, given.doctor), given.doctor);
    if (!site) return pass_on(site);
    // The policy below is as its writer meant it, which may not be what Slurm does.
    for (const Finding& finding : site->plugstack.findings) {
        if (finding.level == Level::error)
            fmt::print(stderr, "berth: warning: {}\n", printable(finding.message));
    }
    if (command == "plan") return run_plan(given.plan, *site, environment);
    if (command == "explain") return run_explain(given.log, site->policy.in(""));
    if (command == "report") return run_report(given.log, site->policy.in(""));
    const auto text = command == "inventory" ? describe_node(*site)
                                             : read_status(*site).map(given.json    ? status_json
                                                                      : given.brief ? status_brief
                                                                                    : status_text);
    if (!text) return pass_on(text);
    return Answer{*text};
}

int complain(std::string_view message, int status) {
    fmt::print(stderr, "berth: {}\n", printable(message));
    return status;
}

}  // namespace
}  // namespace berth::cli

int main(int argc, char** argv) {
    using namespace berth::cli;
    CLI::App app("Fabric reservations for Slurm job steps.", "berth");
    app.set_version_flag("--version", "berth " BERTH_VERSION, "Print the version");
    app.require_subcommand(0, 1);
    Arguments given;
    add_commands(app, given);
    try {
        app.parse(argc, argv);
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const CLI::ParseError& error) {
        return complain(fmt::format("{} (see --help)", error.what()), EX_USAGE);
    }
    if (app.get_subcommands().empty()) {
        fmt::print(stderr, "{}", app.help());
        return EX_USAGE;
    }
    const auto answer = run(app.get_subcommands()[0]->get_name(), given);
    if (!answer) return complain(answer.error().message, 1);
    const auto written = berth::write_all(STDOUT_FILENO, answer->text);
    return written ? answer->status : complain(written.error().message, 1);
}
