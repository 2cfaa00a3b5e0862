// The mail and the time-outs of a job, with no socket or clock. Time passes only in run().
#pragma once

#include <gmock/gmock.h>

#include <deque>
#include <list>
#include <set>

#include "pmi_server/protocol/alarm.hpp"
#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Simulation final : public Scheduler {
  public:
    Mailbox& mailbox(const Address& address) {
        const auto transmit = [this](const Header& header, Message message) {
            in_flight_.emplace_back(header.to, std::move(message));
        };
        return mailboxes_.try_emplace(address, address, transmit).first->second;
    }

    // Every T that reaches `address` from now on.
    template <class T>
    std::vector<T>& record(const Address& address) {
        const auto got = std::make_shared<std::vector<T>>();
        mailbox(address).on<T>(
            [got](const Header&, T message) { got->push_back(std::move(message)); });
        return *got;
    }

    // Somewhere for a reply to go. It reads as its bytes, or else as its failure.
    struct Answer {
        OnReply slot() {
            return [this](const Reply& reply) {
                EXPECT_EQ(text, "no answer") << "it was answered twice";
                text = reply.ok() ? reply.bytes : describe(reply.status);
            };
        }
        std::string text = "no answer";
    };

    template <class T>
    const std::string& ask(const Address& from, const Address& to, const T& request) {
        Answer& answer = answers_.emplace_back();
        mailbox(from).ask(to, request, answer.slot());
        run();
        return answer.text;
    }

    // Delivers all mail, and rings every alarm that falls due within `duration`.
    void run(std::chrono::milliseconds duration = 0ms) {
        const auto end = now_ + duration;
        for (deliver(); !alarms_.empty() && alarms_.begin()->first <= end; deliver()) {
            const auto due = alarms_.extract(alarms_.begin());
            now_ = due.key();
            if (const auto task = due.mapped().lock()) (*task)();
        }
        now_ = end;
    }

    bool is_idle() const {
        return std::all_of(alarms_.begin(), alarms_.end(),
                           [](const auto& alarm) { return alarm.second.expired(); });
    }

    std::shared_ptr<void> schedule(std::chrono::milliseconds delay, Task task) override {
        auto owner = std::make_shared<Task>(std::move(task));
        alarms_.emplace(now_ + delay, owner);
        return owner;
    }

    std::set<Address> unreachable;  // Mail for these is lost.

  private:
    void deliver() {
        for (; !in_flight_.empty(); in_flight_.pop_front()) {
            const auto& [to, message] = in_flight_.front();
            if (unreachable.contains(to)) continue;
            const auto delivered = mailbox(to).deliver(message);
            EXPECT_TRUE(delivered) << delivered.error().message;
        }
    }

    std::chrono::milliseconds now_{};
    std::multimap<std::chrono::milliseconds, std::weak_ptr<Task>> alarms_;
    std::deque<std::pair<Address, Message>> in_flight_;
    std::map<Address, Mailbox> mailboxes_;
    std::list<Answer> answers_;
};

inline constexpr StepId kStep = 1;
inline constexpr Address kOwnHub{kStep, kHub};

// Ranks 0 and 1 are on n0, and 2 and 3 on n1.
inline Layout two_nodes() {
    return {namespace_of("7.0", kStep), {{"n0", {{0, 2}}}, {"n1", {{2, 2}}}}, {4}, 8};
}

inline Group whole_step(Operation operation = Operation::fence) {
    return {operation, "", {{kStep, RankSet::all()}}};
}

// The wait status of a task that exits with `code`.
inline int exited(int code) {
    return code << 8;
}

MATCHER_P2(IsNotice, text, exit_code, "") {
    *result_listener << "which says '" << arg.text << "', with " << arg.exit_code.value_or(-1);
    return arg.text.find(text) != std::string::npos && arg.exit_code == exit_code;
}

}  // namespace berth::pmi
