// Keepers on random nodes. Jobs with and without promises start steps, declared or not, whose ranks
// open, close and die in any order. Keepers are killed between any two uses of the ledger, and the
// ledger fails now and then.
#include "tests/unit/dice.hpp"
#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {
namespace {

constexpr int kHistoriesInMemory = 200;
constexpr int kHistoriesOnDisk = 6;
constexpr int kEvents = 60;

// How often the histories came to each case. A test that never does shows nothing.
struct Reached {
    int claims = 0;
    int covered_uses = 0;
    int waits = 0;
    int lapses = 0;
    int idle_promises = 0;
    int killed_keepers = 0;
};

class History {
  public:
    History(unsigned seed, std::unique_ptr<TestLedger> ledger, Reached& reached)
        : dice_(seed * 7919), node_(random_hfis(), std::move(ledger)), reached_(reached) {
        if (dice_.one_in(2)) node_.add_verbs_device(dice_.between(4, 200));
        for (Device& device : node_.inventory.devices) device.active = !dice_.one_in(12);
        node_.policy = {"wait=" + std::to_string(dice_.between(0, 3))};
        for (const char* word : {"keep_free=1", "max_share=2", "max_per_job=3", "max_per_user=4",
                                 "borrow=no", "borrow=yes", "mode=enforce"}) {
            if (dice_.one_in(8)) node_.policy.emplace_back(word);
        }
        policy_ = SitePolicy(node_.policy).in("");
        for (uint32_t id = 1; id <= 3; ++id) {
            StepSpec& job = jobs_.emplace_back(StepSpec{.job = id,
                                                        .cores = dice_.between(1, 16),
                                                        .nodes = dice_.one_in(5) ? 1 : 2,
                                                        .uid = dice_.between(1, 2)});
            if (dice_.one_in(3)) job.options["hfi-quota"] = std::to_string(dice_.between(1, 4));
        }
        node_.after_each_write = [this] { expect_no_device_exceeded(); };
    }

    void run() {
        for (int event = 0; event < kEvents && !testing::Test::HasFailure(); ++event) {
            SCOPED_TRACE(fmt::format("event {}", event));
            node_.is_full = dice_.one_in(40);
            node_.is_unreadable = dice_.one_in(60);
            act();
            node_.is_full = node_.is_unreadable = false;
            expect_use_covered();
            expect_promises_kept();
        }
        end_ranks_and_expect_no_claims();
        for (SimulatedStep& step : node_.steps) step.end();
        for (const StepSpec& job : jobs_) node_.ledger->drop_job(job.job);
        EXPECT_TRUE(node_.ledger->is_empty());
        for (const Decision& decision : node_.log) {
            reached_.claims += decision.outcome == StepOutcome::claimed;
            reached_.waits += decision.waited_ms > 0;
            reached_.lapses += decision.outcome == StepOutcome::lapsed;
        }
    }

  private:
    std::vector<int> random_hfis() {
        std::vector<int> contexts(dice_.between(1, 2));
        for (int& count : contexts) count = dice_.between(1, 6);
        return contexts;
    }

    template <class Items, class Suits>
    auto* any_of(Items& items, Suits suits) {
        std::vector<decltype(&items.front())> suitable;
        for (auto& item : items) {
            if (suits(item)) suitable.push_back(&item);
        }
        const int last = static_cast<int>(suitable.size()) - 1;
        return last < 0 ? nullptr : suitable[dice_.between(0, last)];
    }

    void act() {
        SimulatedStep* step = any_of(node_.steps, [](auto& s) { return s.state != State::ended; });
        const int roll = dice_.between(1, 100);
        if (step == nullptr || roll <= 7) return start_step();
        if (roll <= 9) return step->end();
        if (roll <= 11) {
            ++reached_.killed_keepers;
            return step->kill_keeper_after(dice_.between(0, 4));
        }
        if (roll <= 12) return node_.pass(kLapseAfter);
        if (roll <= 22) return node_.pass(std::chrono::milliseconds(dice_.between(1, 400)));
        if (step->state == State::waiting) return step->start_tasks();
        Rank* rank = any_of(step->ranks, [](const Rank& r) { return r.is_alive; });
        if (rank == nullptr || roll <= 27) return start_ranks(*step);
        if (roll <= 43) return end_rank(*step, *rank, roll <= 39);
        if (roll <= 47) return hear_of_deaths(*step);
        go_on(*step, *rank);
    }

    void start_step() {
        StepSpec spec = jobs_[dice_.between(0, 2)];
        spec.step = static_cast<uint32_t>(node_.steps.size());
        spec.tasks = dice_.between(1, 6);
        spec.chose_mpi = dice_.one_in(4);
        for (const auto& [name, most] : {std::pair{"hfi-contexts", 4},
                                         {"hfi-endpoints-per-task", 2},
                                         {"hfi-rails", 2},
                                         {"verbs-qps", 30}}) {
            if (dice_.one_in(12)) spec.options[name] = std::to_string(dice_.between(1, most));
        }
        if (dice_.one_in(4)) {
            spec = {spec.job, spec.step,    spec.cores, spec.nodes, 1,
                    false,    spec.options, {},         spec.uid,   "orted"};
        }
        EXPECT_FALSE(node_.start(spec).step.bad_option);
    }

    void start_ranks(SimulatedStep& step) {
        const bool by_mpirun = may_start_ranks(step.step.shape) || dice_.one_in(4);
        const Ranks ranks = by_mpirun ? step.mpirun(dice_.between(1, 8)) : step.tasks_as_ranks();
        // A task's part of a grant's queue pairs is for one program at a time.
        const bool use_library =
            dice_.one_in(5) && (!step.step.declared || step.ranks.size() == ranks.size());
        const bool multi_ep = dice_.one_in(8);
        const bool own_keys = !by_mpirun && !step.step.declared && dice_.one_in(4);
        for (Rank* rank : ranks) {
            if (use_library) library_users_.insert(rank);
            if (own_keys) rank->key = rank->claimant.process.pid;
            if (by_mpirun) rank->claimant.mask = {dice_.between(0, 15)};
            if (multi_ep) rank->environment["PSM2_MULTI_EP"] = "1";
            if (!use_library) step.ask(*rank, BERTH_CALL_INIT);
            if (dice_.one_in(2)) go_on(step, *rank);
        }
    }

    void go_on(SimulatedStep& step, Rank& rank) {
        if (rank.waits()) return;
        if (rank.answer.exit_code != 0) return end_rank(step, rank, true);
        if (library_users_.contains(&rank)) {
            if (rank.answer.edits.set.empty()) step.ask(rank, BERTH_CALL_LIBRARY);
        } else if (rank.endpoints.empty() || dice_.one_in(3)) {
            step.open({&rank});
        } else if (dice_.one_in(2)) {
            step.close(rank);
        }
    }

    // A claim names the first of a burst of ranks at once, and the rest a moment later. If all that
    // it names die, the ledger drops it, and the keeper may seat others before it finds that out.
    void end_rank(SimulatedStep& step, Rank& rank, bool is_heard) {
        const size_t entries = node_.ledger->read().steps.size();
        step.die(rank);
        const bool was_dropped = node_.ledger->read().steps.size() < entries;
        if (is_heard) hear_of_deaths(step);
        const bool is_known = is_heard && !node_.is_unreadable && step.in_use() == Resources{};
        if (was_dropped && !is_known) lost_a_claim_.insert(&step);
    }

    static void hear_of_deaths(SimulatedStep& step) {
        for (Rank& rank : step.ranks) {
            if (!rank.is_alive) step.hang_up(rank);
        }
    }

    void expect_no_device_exceeded() {
        const Resources held = node_.held();
        for (const Device& device : node_.inventory.devices) {
            EXPECT_LE(amount_on(held.contexts, device.name), usable_contexts(device, policy_));
            EXPECT_LE(amount_on(held.qps, device.name), usable_qps(device, policy_));
        }
    }

    // After a fault, a keeper's death or a lost claim, the driver may be all that counts a step's
    // contexts.
    void expect_use_covered() {
        has_strays_ = false;
        for (const SimulatedStep& step : node_.steps) {
            if (step.state != State::running) continue;
            const Resources uncovered = step.in_use() - step.in_ledger();
            has_strays_ |= !uncovered.contexts.empty();
            if (!step.has_keeper() || step.has_faulted() || lost_a_claim_.contains(&step)) continue;
            reached_.covered_uses += step.in_use() != Resources{};
            EXPECT_THAT(uncovered.contexts, testing::IsEmpty()) << step.step.name();
            EXPECT_THAT(uncovered.qps, testing::IsEmpty()) << step.step.name();
        }
    }

    // A promise never shrinks, and a job that has not touched it can have all of it at once.
    void expect_promises_kept() {
        const Holdings holdings = node_.ledger->read();
        for (const StepSpec& spec : jobs_) {
            const JobEntry* job = holdings.find_job(spec.job);
            const Resources promise = job != nullptr ? job->quota : Resources{};
            EXPECT_EQ(std::exchange(promises_[spec.job], promise) - promise, Resources{});
            const int contexts = total_of(promise.contexts);
            if (contexts == 0 || has_strays_ ||
                std::any_of(holdings.steps.begin(), holdings.steps.end(),
                            [&](const StepEntry& step) { return step.job == spec.job; }))
                continue;
            ++reached_.idle_promises;
            Inventory inventory = node_.inventory;
            inventory.devices = node_.devices_now();
            StepRequest request = plain_request(contexts, spec.cores, 2);
            request.options.contexts = contexts;
            request.asking = Asking::contexts;
            const Plan plan =
                plan_step({inventory,
                           policy_,
                           holdings,
                           {spec.job, job->uid, spec.cores, spec.nodes > 1},
                           occupancy_of(inventory.devices, holdings, node_.hfi_users())},
                          request);
            EXPECT_TRUE(plan.outcome) << plan.outcome.error().reason;
        }
    }

    void end_ranks_and_expect_no_claims() {
        for (SimulatedStep& step : node_.steps) {
            for (Rank& rank : step.ranks) step.kill({&rank});
        }
        for (const StepEntry& entry : node_.ledger->read().steps) EXPECT_FALSE(entry.is_claim());
        node_.pass(2 * kLapseAfter);
        for (const SimulatedStep& step : node_.steps) EXPECT_FALSE(step.due_ms());
    }

    Dice dice_;
    SimulatedNode node_;
    Reached& reached_;
    Policy policy_;
    std::vector<StepSpec> jobs_;
    std::set<const Rank*> library_users_;
    std::set<const SimulatedStep*> lost_a_claim_;
    std::map<uint32_t, Resources> promises_;
    bool has_strays_ = false;
};

template <class LedgerType>
Reached run_histories(int count) {
    Reached reached;
    for (int seed = 1; seed <= count && !testing::Test::HasFailure(); ++seed) {
        SCOPED_TRACE(fmt::format("seed {}", seed));
        History(seed, std::make_unique<LedgerType>(), reached).run();
    }
    return reached;
}

}  // namespace

TEST(KeeperProperties, HoldOnRandomHistories) {
    const Reached reached = run_histories<MemoryLedger>(kHistoriesInMemory);
    for (const int count : {reached.claims, reached.covered_uses, reached.waits, reached.lapses,
                            reached.idle_promises, reached.killed_keepers})
        EXPECT_GT(count, kHistoriesInMemory / 20);
}

TEST(KeeperProperties, HoldWithTheLedgerOnDiskAndRealProcesses) {
    EXPECT_GT(run_histories<DiskLedger>(kHistoriesOnDisk).claims, kHistoriesOnDisk);
}

}  // namespace berth::keeper
