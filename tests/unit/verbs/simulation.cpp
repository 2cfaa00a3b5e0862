#include "tests/unit/verbs/simulation.hpp"

#include "tests/unit/verbs/simulated_rank.hpp"

namespace berth::transport::verbs::simulation {
namespace {

constexpr size_t kMostRanks = 4;
constexpr size_t kLongestMessage = 700;
// A hundred times what an ordinary schedule takes.
constexpr int kMostSteps = 200'000;
constexpr std::byte kUntouched{0xee};

struct Message {
    int from = 0;
    int to = 0;
    MessageRequest send;
    MessageRequest receive;
    bool sent = false;
    bool posted = false;
    std::array<std::byte, kLongestMessage> source;
    std::array<std::byte, kLongestMessage + 1> destination;
};

Tuning small_tuning(Dice& dice) {
    return {.eager_bytes = 150,
            .rdma_bytes = 200,
            .written_chunk_bytes = 256,
            .streamed_chunk_bytes = 160,
            .least_window = 1,
            .first_window = 2,
            .most_window = dice.percent(50) ? 4U : 64U,
            .kept_bytes = dice.percent(25) ? 512U : 1U << 20,
            .first_timeout = Time(4),
            .longest_timeout = Time(64),
            .most_time_outs = dice.percent(50) ? 1U : 16U,
            .time_out_memory = Time(8),
            .grace = Time(1'000'000'000),
            .busy_packets = 1 + dice.below(2),
            .stale_packets = 2 + dice.below(3),
            .refusal_memory = Time(8),
            .first_sequence = static_cast<uint32_t>(-dice.below(16))};
}

Weather draw_weather(Dice& dice) {
    const auto up_to = [&](uint64_t most) { return dice.percent(25) ? 0 : dice.below(most + 1); };
    return {up_to(30), up_to(20), up_to(60), up_to(15), up_to(6)};
}

class Schedule {
  public:
    Schedule(uint64_t seed, Tally& tally)
        : dice_(seed),
          tally_(tally),
          weather_(draw_weather(dice_)),
          network_(dice_, weather_, tally) {
        const int size = 2 + static_cast<int>(dice_.below(kMostRanks - 1));
        const Tuning tuning = small_tuning(dice_);
        const bool alone = dice_.percent(30);
        tally_.jobs_opened_alone += alone;
        for (int rank = 0; rank < size; ++rank) {
            const size_t links = dice_.percent(70) ? 1 : dice_.below(3);
            const size_t inbox_bytes = dice_.percent(25) ? 1 : Inbox::kMaxWaitingBytes;
            ranks_.push_back(std::make_unique<SimulatedRank>(rank, size, network_, tuning, links,
                                                             inbox_bytes, alone));
        }
        write_messages();
        if (dice_.percent(5)) death_step_ = static_cast<int>(dice_.below(150));
        flaps_ = dice_.percent(10);
    }

    std::string run() {
        for (int step = 0; step < kMostSteps; ++step) {
            if (step == death_step_) kill_rank_0();
            act();
            if (!network_.misuse().empty()) return network_.misuse();
            if (step % 16 == 0 && step > death_step_ && at_rest()) return check();
        }
        return "no end: a deadlock or a livelock";
    }

  private:
    bool alive(int rank) const { return rank != 0 || !death_; }
    int any_rank() { return static_cast<int>(dice_.below(ranks_.size())); }

    // Ranks talk in bursts, which is what makes peers busy and then stale.
    void write_messages() {
        messages_.resize(4 + dice_.below(12));
        int from = 0;
        int to = 1;
        for (size_t index = 0; index < messages_.size(); ++index) {
            if (dice_.percent(40)) std::swap(from, to);
            if (dice_.percent(35)) {
                do to = any_rank();
                while (to == from);
            }
            Message& message = messages_[index];
            const size_t longest = dice_.percent(50)   ? 50
                                   : dice_.percent(50) ? 200
                                                       : kLongestMessage;
            const size_t size = dice_.below(longest + 1);
            for (size_t at = 0; at < size; ++at) message.source[at] = content(index, at);
            message.destination.fill(kUntouched);
            message.from = from;
            message.to = to;
            message.send = {.peer = to, .tag = index, .data = message.source.data(), .size = size};
            // It matches any tag, so only order pairs it with its message.
            message.receive = {.peer = from, .data = message.destination.data(), .size = size};
            if (dice_.percent(10)) message.receive.size = dice_.below(2) * dice_.below(size + 1);
        }
    }

    static std::byte content(size_t index, size_t at) {
        return static_cast<std::byte>(index * 37 + at + at / 251);
    }

    void act() {
        const uint64_t choice = dice_.below(100);
        if (choice < 6) return send_next();
        if (choice < 12) return post_next();
        if (choice < 55 && network_.step()) return;
        const int rank = any_rank();
        if (!alive(rank)) return;
        SimulatedRank& actor = *ranks_[rank];
        if (choice == 88) {
            actor.engine.retransmit(now_);
            return;
        }
        if (choice == 87 && flaps_) flap(rank);
        if (choice >= 92) actor.engine.tick(now_ += Time(1));
        if (choice == 91) actor.engine.flush_acks();
        if (choice == 90) actor.engine.check_peer(any_rank());
        if (choice == 89 && death_ && !std::exchange(knows_of_death_[rank], true)) {
            actor.engine.abandon(0);
            actor.inbox.abandon(0);
        }
        actor.engine.progress();
        tally_.full_inboxes += actor.inbox.full();
        // A send's buffer is its owner's again as soon as it has finished.
        for (Message& message : messages_) {
            if (message.sent && message.send.code != Code::kPending && message.send.data) {
                std::fill_n(std::exchange(message.send.data, nullptr), message.send.size,
                            kUntouched);
            }
        }
    }

    // One port at a time goes down, for about a hundred steps.
    void flap(int rank) {
        if (down_ >= 0) return network_.set_down(std::exchange(down_, -1), false);
        if (!dice_.percent(25)) return;
        network_.set_down(down_ = rank, true);
        ++tally_.outages;
    }

    void send_next() {
        if (next_send_ == messages_.size()) return;
        Message& message = messages_[next_send_++];
        SimulatedRank& sender = *ranks_[message.from];
        if (!alive(message.from) || (message.to == 0 && knows_of_death_[message.from])) return;
        message.sent = true;
        sender.engine.send(message.send);
    }

    void post_next() {
        if (next_receive_ == messages_.size()) return;
        Message& message = messages_[next_receive_++];
        SimulatedRank& receiver = *ranks_[message.to];
        if (!alive(message.to) || (message.from == 0 && knows_of_death_[message.to])) return;
        message.posted = true;
        receiver.inbox.post(message.receive);
    }

    void kill_rank_0() {
        death_ = true;
        network_.unplug(0);
        ++tally_.deaths;
    }

    bool at_rest() {
        if (next_send_ < messages_.size() || next_receive_ < messages_.size()) return false;
        for (const Message& message : messages_) {
            if ((alive(message.from) && message.sent && message.send.code == Code::kPending) ||
                (alive(message.to) && message.posted && message.receive.code == Code::kPending)) {
                return false;
            }
        }
        // No timer left means that handshakes have ended too.
        for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
            const Engine& engine = ranks_[rank]->engine;
            if (alive(rank) &&
                (!engine.settled() || engine.has_timers() || network_.has_news(rank))) {
                return false;
            }
        }
        return !network_.step();
    }

    std::string check() {
        for (size_t index = 0; index < messages_.size(); ++index) {
            const Message& message = messages_[index];
            const bool orphan = !alive(message.from) || !alive(message.to);
            if (orphan && message.receive.code != Code::kOk) continue;
            if (!(orphan || message.send.code == Code::kOk) || !arrived_whole(index)) {
                return fmt::format("message {} did not arrive as it was sent", index);
            }
            ++tally_.messages;
        }
        for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
            if (!alive(rank)) continue;
            if (!death_ && ranks_[rank]->inbox.has_waiting()) return "a message arrived twice";
            if (network_.exposed_regions(rank) != 0) return "memory was left registered";
            if (!ranks_[rank]->accused.empty()) return "a rank was declared dead before its time";
            tally_.evictions += ranks_[rank]->usage().evictions;
        }
        return {};
    }

    bool arrived_whole(size_t index) const {
        const Message& message = messages_[index];
        const MessageRequest& receive = message.receive;
        const Code expected = receive.size < message.send.size ? Code::kTruncated : Code::kOk;
        for (size_t at = 0; at < receive.size; ++at) {
            if (message.destination[at] != content(index, at)) return false;
        }
        return receive.code == expected && receive.tag == index &&
               receive.length == message.send.size &&
               message.destination[receive.size] == kUntouched;
    }

    Dice dice_;
    Tally& tally_;
    const Weather weather_;
    Network network_;
    std::vector<Message> messages_;
    std::vector<std::unique_ptr<SimulatedRank>> ranks_;
    size_t next_send_ = 0;
    size_t next_receive_ = 0;
    Time now_{};
    int death_step_ = -1;
    bool death_ = false;
    bool flaps_ = false;
    int down_ = -1;
    std::array<bool, kMostRanks> knows_of_death_{};
};

}  // namespace

std::string run_schedule(uint64_t seed, Tally& tally) {
    return Schedule(seed, tally).run();
}

}  // namespace berth::transport::verbs::simulation
