// The `berth` command: its arguments, and what each subcommand runs.
#include <sysexits.h>

#include <CLI/CLI.hpp>

#include "cli/status.hpp"
#include "common/file.hpp"

int main(int argc, char** argv) {
    using namespace berth;
    CLI::App app("Fabric reservations for Slurm job steps.", "berth");
    app.require_subcommand(1);
    bool json = false;
    CLI::App* status = app.add_subcommand("status", "Show this node's devices, quotas and grants");
    status->add_flag("--json", json, "Print JSON");
    CLI11_PARSE(app, argc, argv);
    const Environment environment = read_environment();
    const auto text =
        cli::read_site(environment, "")
            .and_then([&](const auto& site) { return read_status(site, environment); })
            .map(json ? cli::status_json : cli::status_text);
    if (!text) {
        fmt::print(stderr, "berth: {}\n", text.error().message);
        return 1;
    }
    return write_all(STDOUT_FILENO, *text) ? 0 : 1;
}
