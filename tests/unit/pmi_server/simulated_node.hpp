// One member of two_nodes(), put together as the service does it, without PMIx or sockets.
#pragma once

#include "pmi_server/node/node.hpp"
#include "pmi_server/node/waits.hpp"
#include "tests/unit/pmi_server/simulation.hpp"

namespace berth::pmi {

struct SimulatedNode : Node {
    SimulatedNode(Simulation& job, int member)
        : name(two_nodes().members[member].node),
          mailbox(job.mailbox({kStep, member})),
          monitor(job, mailbox, name, two_nodes().members[member].ranks()),
          directory(mailbox, [this](const Layout& layout) { foreign.push_back(layout.name); }),
          own_step(*directory.add(kStep, two_nodes()).value()),
          waits(job, mailbox, directory, monitor.ranks(), name) {}

    void post(Task task) override { task(); }
    Mailbox& mail() override { return mailbox; }
    void find_step(StepId step, std::function<void(const KnownStep*)> done) override {
        directory.find(step, done);
    }
    void find_members(const Group& group,
                      std::function<void(const std::vector<Address>&)> done) override {
        directory.find_members(group, done);
    }
    void set_state(int rank, RankState state) override { monitor.set_state(rank, state); }
    void note_commit(int) override { FAIL() << "only PMIx commits"; }
    void note_shared() override { FAIL() << "only PMIx shares"; }
    bool arrive(const Group& group, int rank, int timeout, Task on_abandoned) override {
        return waits.arrive(group, rank, timeout, on_abandoned);
    }
    void presume_arrived(const Group& group) override { waits.presume_arrived(group); }
    void collect(const Group& group, Reply share, int timeout, OnReply done) override {
        waits.collect(group, share, timeout, done);
    }
    void query(StepId step, const Query& query, int timeout, OnReply done) override {
        waits.query(step, query, timeout, done);
    }
    void spawn(int, Spawn request, OnReply done) override { mailbox.ask(kOwnHub, request, done); }

    std::string name;
    Mailbox& mailbox;
    RankMonitor monitor;
    std::vector<std::string> foreign;  // The other steps that the directory has announced.
    Directory directory;
    const KnownStep& own_step;
    Waits waits;
};

}  // namespace berth::pmi
