// Fuzzes every parser of the links and of the PMI server. An input's first byte chooses one.
#include <array>
#include <cstdlib>

#include "pmi_server/hub/placement.hpp"
#include "pmi_server/hub/step_start.hpp"
#include "pmi_server/protocol/collectives.hpp"
#include "pmi_server/protocol/reports.hpp"
#include "pmi_server/wire/pmix_framer.hpp"
#include "tests/unit/pmi_server/recording_host.hpp"

namespace berth::pmi {
namespace {

void require(bool holds) {
    if (!holds) std::abort();
}

// How the bytes are split must make no difference, and a value is never longer than clients allow.
void converse(std::string_view bytes) {
    RecordingHost whole, split;
    WireSession at_once(whole, {"space", "n0", 0, 1}), in_pieces(split, {"space", "n0", 0, 1});
    const bool accepted = at_once.receive(bytes).has_value();
    const size_t cut = bytes.size() / 3;
    const bool also_accepted =
        in_pieces.receive(bytes.substr(0, cut)) && in_pieces.receive(bytes.substr(cut));
    require(accepted == also_accepted && whole.output == split.output);
    for (const auto& [key, value] : whole.values) require(value.size() <= kMaxWireValue);
}

// Frames each line, since the fuzzer would seldom get the lengths right.
void converse_in_pmi2(std::string_view bytes) {
    std::string framed = "cmd=init pmi_version=2\n";
    while (!bytes.empty()) {
        const std::string_view line = bytes.substr(0, bytes.find('\n'));
        framed += fmt::format("{:6}{}", line.size(), line);
        bytes.remove_prefix(std::min(bytes.size(), line.size() + 1));
    }
    converse(framed);
}

void frame_pmix(std::string_view bytes) {
    size_t seen = 0;
    // Here and below, refusing the input is as good as taking it.
    (void)PmixFramer().feed(bytes, [&](uint32_t, std::string_view body) { seen += body.size(); });
    require(seen <= bytes.size());
}

void knock(std::string_view bytes) {
    static const Secret secret = Secret::generate().value();
    for (const auto role : {Channel::Role::answerer, Channel::Role::caller}) {
        Channel channel(role, secret);
        const auto messages = channel.receive(bytes);
        require(!channel.authenticated() && (!messages || messages->empty()));
    }
}

// A valid layout may be a few bytes that stand for millions of ranks, which only wastes time.
bool is_small(const Member& member) {
    return std::all_of(member.runs.begin(), member.runs.end(),
                       [](const Run& run) { return run.count < 1000; });
}

void read_hellos(std::string_view bytes) {
    const auto hellos = Reader(bytes).get<std::vector<Hello>>();
    for (const Hello& hello : hellos) {
        if (!is_small(hello.member)) return;
    }
    const auto start = make_start(hellos);
    if (!start) return;
    const std::vector<int> member_of = start->layout.index_ranks().value();
    require(process_mapping(member_of, 100).value_or("").size() <= 100);
    for (const Member& member : start->layout.members) {
        require(Member{"", to_runs(member.ranks())}.ranks() == member.ranks());
    }
}

void deliver_mail(std::string_view bytes) {
    Mailbox mail({1, 0}, [](const Header&, const Message&) {});
    Collectives collectives(mail);
    collectives.enter(0, {{1, 0}, {1, 1}}, {}, [](const Reply&) {});
    mail.on<Start>([](const Header&, const Start&) {});
    mail.on<Leave>([](const Header&, const Leave& leave) { describe_ranks(leave.ranks, "n0"); });
    mail.on<Probe>(
        [](const Header&, const Probe& probe) { report_failure(probe.group.operation, {}); });
    mail.on<Signal>([](const Header&, const Signal& order) { order.ranks.contains(order.number); });
    mail.on<Reply>([](const Header&, const Reply& reply) { (void)decode<RankData>(reply.bytes); });
    mail.on<Spawn>([](const Header&, const Spawn& spawn) {
        (void)place_ranks(spawn, {{"n0", 2, 4}, {"n1", 1, 1}}, {});
    });
    for (Reader reader(bytes); reader.ok();) {
        const uint16_t type = Reply::kType + reader.get<uint8_t>() % 32;
        (void)mail.deliver({type, encode(Header()) + reader.get<std::string>()});
    }
}

void read_slurm_variables(std::string_view bytes) {
    const std::string counts(bytes.substr(0, bytes.find('\n')));
    const auto allocation =
        read_allocation({{"SLURM_JOB_NODELIST", "n[0-2]"},
                         {"SLURM_JOB_CPUS_PER_NODE", counts},
                         {"SLURM_TASKS_PER_NODE", std::string(bytes.substr(counts.size()))}});
    require(!allocation || allocation->size() == 3);
}

}  // namespace
}  // namespace berth::pmi

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using namespace berth::pmi;
    constexpr std::array kTargets = {converse,    converse_in_pmi2, frame_pmix,          knock,
                                     read_hellos, deliver_mail,     read_slurm_variables};
    if (size == 0) return 0;
    kTargets[(data[0] - '0' + 256U) % 256 % kTargets.size()](
        {reinterpret_cast<const char*>(data) + 1, size - 1});
    return 0;
}
