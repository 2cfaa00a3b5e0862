// Which receive gets which message, and how a request ends.
#include "tests/programs/runtime/conformance.hpp"

namespace berth::testing {
namespace {

using namespace std::chrono_literals;

// Above every transport's limit for a message that does not wait for its receive.
constexpr size_t kLarge = 100'000;

void keeps_order(World& w) {
    constexpr int kCount = 60;
    const auto message = [](int from, int i) {
        return pattern(i % 10 == 3 ? kLarge : size_t{37} * i, from * kCount + i);
    };
    std::vector<Bytes> out;
    std::vector<Request> sends;
    sends.reserve(kCount);
    for (int i = 0; i < kCount; ++i)
        sends.push_back(w.endpoint.isend(w.next(), 7, out.emplace_back(message(w.rank, i))));
    Bytes in(kLarge);
    for (int i = 0; i < kCount; ++i) {
        const Bytes expected = message(w.previous(), i);
        EXPECT(w.endpoint.recv(Match::exactly(w.previous(), 7), in).length == expected.size());
        EXPECT(starts_with(in, expected));
    }
    for (Request& send : sends) send.wait();
}

void matches_by_tag(World& w) {
    const std::array<uint64_t, 5> tags{0, 1, uint64_t{1} << 32, BERTH_MAX_TAG, 0xab00};
    std::vector<Request> sends;
    sends.reserve(tags.size());
    for (const uint64_t& tag : tags)
        sends.push_back(w.endpoint.isend(w.next(), tag, bytes_of(tag)));
    uint64_t got = 0;
    EXPECT(w.endpoint.recv({w.previous(), 0xabcd, 0xff00}, into(got)).tag == 0xab00 &&
           got == 0xab00);
    for (size_t i = tags.size() - 1; i-- > 0;) {
        const Completion done = w.endpoint.recv(Match::exactly(w.previous(), tags[i]), into(got));
        EXPECT(done.tag == tags[i] && got == tags[i] && done.peer == w.previous());
    }
    for (Request& send : sends) send.wait();
}

void matches_any_source(World& w) {
    constexpr uint64_t kEach = 3;
    const auto message = [](int from, uint64_t tag) {
        return pattern(tag == 1 ? kLarge : 24, from * kEach + tag);
    };
    const int root = w.size / 2;
    if (w.rank != root) {
        for (uint64_t tag = 0; tag < kEach; ++tag) w.endpoint.send(root, tag, message(w.rank, tag));
        return;
    }
    std::vector<uint64_t> next_tag(w.size);
    Bytes in(kLarge);
    for (size_t left = (w.size - 1) * kEach; left > 0; --left) {
        const Completion done = w.endpoint.recv({}, in);
        EXPECT(done.tag == next_tag.at(done.peer)++);
        EXPECT(starts_with(in, message(done.peer, done.tag)));
    }
}

void serves_receives_in_order(World& w) {
    const std::array<Match, 5> matches{Match::exactly(w.previous(), 4), Match{},
                                       Match::exactly(w.previous(), 4),
                                       Match::exactly(BERTH_ANY_SOURCE, 4), Match{w.previous()}};
    std::array<int, matches.size()> got{};
    std::vector<Request> receives;
    receives.reserve(got.size());
    for (size_t i = 0; i < got.size(); ++i)
        receives.push_back(w.endpoint.irecv(matches[i], into(got[i])));
    // The barrier's own messages must not match a wildcard.
    w.endpoint.barrier();
    for (int i = 1; i <= static_cast<int>(got.size()); ++i)
        w.endpoint.send(w.next(), 4, bytes_of(i));
    for (Request& receive : receives) receive.wait();
    EXPECT((got == std::array{1, 2, 3, 4, 5}));
}

void truncates_when(World& w, bool posted_first) {
    for (const auto& [sent, room] : {std::pair<size_t, size_t>{9, 8},
                                     {9, 0},
                                     {3000, 1000},
                                     {40'000, 20'000},
                                     {kLarge, 0},
                                     {kLarge, 10},
                                     {4 * kLarge, 3 * kLarge}}) {
        const Bytes out = pattern(sent, w.rank);
        Bytes in(room + 8, std::byte{0x55});
        Request send;
        Request receive;

        for (const bool receiving : {posted_first, !posted_first}) {
            if (receiving)
                receive =
                    w.endpoint.irecv(Match::exactly(w.previous(), 1), std::span(in).first(room));
            if (!receiving) send = w.endpoint.isend(w.next(), 1, out);
            w.endpoint.barrier();
        }
        const Completion done = receive.wait();
        send.wait();
        EXPECT(done.status == BERTH_ERR_TRUNCATED && done.length == sent);
        Bytes expected = pattern(room, w.previous());
        expected.resize(room + 8, std::byte{0x55});
        EXPECT(starts_with(in, expected));
    }
}

void truncates(World& w) {
    truncates_when(w, true);
    truncates_when(w, false);
}

void times_out_and_goes_on(World& w) {
    int got = -1;
    Request receive = w.endpoint.irecv(Match::exactly(w.previous(), 2), into(got));
    EXPECT(!receive.test());
    const auto start = std::chrono::steady_clock::now();
    EXPECT(!receive.wait_for(20ms));
    EXPECT(std::chrono::steady_clock::now() - start >= 20ms);
    EXPECT(std::string(berth_last_error()->message)
               .starts_with(fmt::format("still waiting for rank {} on ", w.previous())));
    EXPECT(w.endpoint.counters().pending_requests == 1);
    w.endpoint.barrier();
    w.endpoint.send(w.next(), 2, bytes_of(w.rank));
    while (!receive.test()) continue;
    EXPECT(got == w.previous());
}

void cancels(World& w) {
    int got = -1;
    for (const int source : {w.previous(), BERTH_ANY_SOURCE}) {
        Request receive = w.endpoint.irecv(Match::exactly(source, 3), into(got));
        receive.cancel();
        EXPECT(receive.wait().status == BERTH_ERR_CANCELLED);
    }
    w.endpoint.barrier();
    Request send = w.endpoint.isend(w.next(), 3, bytes_of(w.rank));
    send.cancel();
    EXPECT(w.endpoint.recv(Match::exactly(w.previous(), 3), into(got)).status == BERTH_OK &&
           got == w.previous());
    EXPECT(send.wait().status == BERTH_OK);
}

void refuses_bad_arguments(World& w) {
    berth_endpoint* endpoint = w.endpoint.get();
    berth_request* request = nullptr;
    EXPECT(berth_send(endpoint, w.size, 0, nullptr, 0) == BERTH_ERR_INVALID);
    EXPECT(berth_last_error()->message ==
           fmt::format("there is no rank {0} in a job of {0}", w.size));
    EXPECT(berth_send(endpoint, BERTH_ANY_SOURCE, 0, nullptr, 0) == BERTH_ERR_INVALID);
    EXPECT(berth_send(endpoint, 0, BERTH_MAX_TAG + 1, nullptr, 0) == BERTH_ERR_INVALID);
    EXPECT(berth_send(endpoint, 0, 0, nullptr, 1) == BERTH_ERR_INVALID);
    EXPECT(berth_send(nullptr, 0, 0, nullptr, 0) == BERTH_ERR_INVALID);
    EXPECT(berth_irecv(endpoint, -2, 0, 0, nullptr, 0, &request) == BERTH_ERR_INVALID &&
           request == nullptr);
    EXPECT(berth_wait(endpoint, &request, 0, nullptr) == BERTH_ERR_INVALID);
    EXPECT(berth_wait_all(endpoint, 1, &request, 0, nullptr) == BERTH_OK);
    EXPECT(berth_finalize(w.job.get()) == BERTH_ERR_INVALID);
    EXPECT(berth_peer_transport(endpoint, w.size) == nullptr);
}

}  // namespace

std::vector<Case> matching_cases() {
    return {
        {"order", "a pair's messages arrive in order, small and large mixed", keeps_order},
        {"tags", "a receive takes only the tags that its mask allows", matches_by_tag},
        {"wildcards", "a receive from any source hears every rank, each in order",
         matches_any_source},
        {"posting", "receives are served in the order posted, wildcard or not",
         serves_receives_in_order},
        {"truncation", "a long message fills the buffer and no more", truncates},
        {"timeout", "a wait that runs out names its peer and can be taken up again",
         times_out_and_goes_on},
        {"cancel", "a cancelled receive takes no message", cancels},
        {"arguments", "bad arguments are refused", refuses_bad_arguments},
    };
}

}  // namespace berth::testing
