// agent_start AGENT TOPOLOGY.xml NODES RANKS_PER_NODE CLIENT...: stands in for the keeper, for srun
// and for all but one node of a step. It starts berth-agent, and then CLIENT as the first task, and
// prints the time and the peak memory of each as JSON. The agent's time ends when it has given that
// task its PMI variables.
#include <sys/resource.h>
#include <sys/wait.h>

#include <filesystem>

#include "common/file.hpp"
#include "common/packet.hpp"
#include "common/subprocess.hpp"
#include "pmi_server/hub/step_start.hpp"
#include "rendezvous/net/listener.hpp"
#include "rendezvous/vote/agent_protocol.hpp"

// Any failure throws.
namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// The step as srun would describe it, but with nobody for the agent to call.
pmi::Start step_around(const pmi::Hello& first, int nodes, int ranks_each) {
    std::vector<pmi::Hello> hellos(nodes, first);
    for (int node = 1; node < nodes; ++node)
        hellos[node].member = {fmt::format("n{}", node), {{node * ranks_each, ranks_each}}};
    pmi::Start start = pmi::make_start(hellos).value();
    start.contacts.clear();
    return start;
}

double peak_mebibytes(pid_t pid) {
    const std::string status = read_file(fmt::format("/proc/{}/status", pid), 1 << 16).value();
    const std::string_view label = "VmHWM:";
    return std::stod(status.substr(status.find(label) + label.size())) / 1024;
}

std::string time_client(const Helper& client) {
    const auto start = Clock::now();
    int status = 0;
    rusage usage{};
    if (::wait4(start_helper(client).value(), &status, 0, &usage) < 0 || status != 0)
        throw std::runtime_error("the client failed");
    return fmt::format(R"("client_ms": {:.3f}, "client_mib": {:.2f})", milliseconds_since(start),
                       static_cast<double>(usage.ru_maxrss) / 1024);
}

void require(const Result<>& done) {
    if (!done) throw std::runtime_error(done.error().message);
}

void measure(const std::vector<std::string>& words) {
    const int nodes = std::stoi(words.at(2));
    const int ranks_each = std::stoi(words.at(3));
    const auto loop = Loop::create().value();
    const Secret secret = Secret::generate().value();
    LinkPtr srun;
    pmi::Mailbox hub({pmi::step_id(secret), pmi::kHub}, [&](const auto&, const Message& message) {
        srun->send(message.type, message.body);
    });
    hub.on<pmi::Hello>([&](const pmi::Header& header, const pmi::Hello& hello) {
        hub.send(header.from, step_around(hello, nodes, ranks_each));
    });
    hub.on<pmi::Leave>([&](const pmi::Header& header, const auto&) { hub.answer(header, {}); });
    const auto on_link = [&](const LinkPtr& link) {
        srun = link;
        // It fails for the messages that this hub has no handler for, which need no answer.
        link->on_message([&](const Message& message) { (void)hub.deliver(message); });
        link->on_lost([&](const Error&) { loop->stop(); });
    };
    const auto listener = Listener::open(*loop, secret, {}, on_link, "127.0.0.1").value();
    agent::Serve serve{
        .step_name = "1.0",
        .members = nodes,
        .node = "n0",
        .world_size = nodes * ranks_each,
        .scratch = std::filesystem::temp_directory_path() / fmt::format("berth-bench-{}", getpid()),
        .topology_path = words[1],
        .environment = read_environment()};
    for (int rank = 0; rank < ranks_each; ++rank) {
        serve.ranks.push_back(
            {{.rank = rank, .cpus = {0}, .hfi_units = {0}, .job_key = secret.hex().substr(32)}});
    }
    auto [keeper, agent_end] = packet_pair().value();
    auto [task, task_end] = packet_pair().value();
    const Timer timeout(*loop, std::chrono::minutes(5), [&] { loop->stop(); });
    Watch answered = Watch::start(*loop, task.get(), [&] { loop->stop(); }).value();

    const auto start = Clock::now();
    const pid_t pid = start_helper({.argv = {words[0], "1.0"}, .fd = agent_end.get()}).value();
    require(send_packet(keeper.get(), agent::kCall,
                        encode(agent::Call{"127.0.0.1", listener->port(), secret.hex(), true})));
    require(send_packet(keeper.get(), agent::kServe, encode(serve)));
    require(send_packet(keeper.get(), agent::kAttach, encode(agent::Attach{}), task_end.get()));
    task_end.reset();
    agent_end.reset();
    require(loop->run());
    const double ready = milliseconds_since(start);

    const auto reply = decode<agent::PmiReply>(receive_packet(task.get()).value().body).value();
    if (!reply.error.empty()) throw std::runtime_error(reply.error);
    const std::string client = time_client({{words.begin() + 4, words.end()}, reply.set});
    fmt::print(R"({{"agent_ms": {:.3f}, "agent_mib": {:.2f}, {}}})"
               "\n",
               ready, peak_mebibytes(pid), client);
    keeper.reset();
    answered.cancel();
    require(loop->run());
    reap(pid, std::chrono::seconds(10));
}

}  // namespace
}  // namespace berth

int main(int argc, char** argv) {
    if (argc < 6) return 2;
    berth::measure({argv + 1, argv + argc});
}
