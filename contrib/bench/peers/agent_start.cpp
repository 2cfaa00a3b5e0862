// agent_start AGENT TOPOLOGY.xml: stands in for the keeper and for srun, and prints the
// milliseconds from starting berth-agent until it has given the first of 16 tasks its PMI
// variables.
#include <filesystem>

#include "common/subprocess.hpp"
#include "pmi_server/agent/protocol.hpp"
#include "pmi_server/hub.hpp"
#include "rendezvous/listener.hpp"
#include "rendezvous/vote/packet.hpp"

namespace berth {
namespace {

constexpr int kRanks = 16;

// Throws on any failure.
double time_agent(const std::string& program, const std::string& topology) {
    const auto loop = Loop::create().value();
    const Secret secret = Secret::generate().value();
    std::unique_ptr<pmi::Hub> hub;
    const auto on_link = [&](const LinkPtr& link) {
        link->on_message([&](Message message) { hub->receive(0, std::move(message)); });
        link->on_lost([&](const Error&) { loop->stop(); });
        hub = pmi::Hub::start(*loop, {link},
                              {.secret = secret, .say = [](auto&) {}, .kill_step = [](int) {}});
    };
    const auto listener = Listener::open(*loop, secret, {}, on_link, "127.0.0.1").value();
    agent::Serve serve{
        .step_name = "1.0",
        .node = "n0",
        .scratch = std::filesystem::temp_directory_path() / fmt::format("berth-bench-{}", getpid()),
        .topology_path = topology};
    for (int rank = 0; rank < kRanks; ++rank) {
        serve.ranks.push_back(
            {{.rank = rank, .cpus = {0}, .hfi_units = {0}, .job_key = secret.hex().substr(32)}});
    }
    auto [keeper, agent_end] = packet_pair().value();
    auto [task, task_end] = packet_pair().value();
    const Timer patience(*loop, std::chrono::seconds(30), [&] { loop->stop(); });
    Watch answered = Watch::start(*loop, task.get(), [&] { loop->stop(); }).value();

    const auto start = std::chrono::steady_clock::now();
    const pid_t pid = start_helper({.argv = {program, "1.0"}, .fd = agent_end.get()}).value();
    send_packet(keeper.get(), agent::kCall,
                encode(agent::Call{"127.0.0.1", listener->port(), secret.hex(), true}));
    send_packet(keeper.get(), agent::kServe, encode(serve));
    send_packet(keeper.get(), agent::kAttach, encode(agent::Attach{}), task_end.get());
    task_end.reset();
    agent_end.reset();
    loop->run();
    const std::chrono::duration<double, std::milli> taken =
        std::chrono::steady_clock::now() - start;

    decode<agent::PmiReply>(receive_packet(task.get()).value().body).value().set.at("PMIX_RANK");
    keeper.reset();
    answered.cancel();
    loop->run();
    reap(pid, std::chrono::seconds(10));
    return taken.count();
}

}  // namespace
}  // namespace berth

int main(int argc, char** argv) {
    if (argc != 3) return 2;
    fmt::print("{:.3f}\n", berth::time_agent(argv[1], argv[2]));
}
