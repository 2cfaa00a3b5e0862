// Posted messages: events, whole envelopes, vectors, probes, and the ways to wait.
#include <poll.h>

#include <algorithm>
#include <array>

#include "tests/programs/runtime/party.hpp"

namespace berth::testing {
namespace {

// On both sides of each transport's limits for a message that does not wait for its receive.
constexpr std::array<size_t, 8> kSizes{0, 1, 33, 193, 16 << 10, (16 << 10) + 1, 70'000, 300'000};
constexpr uint64_t kTopBit = uint64_t{1} << 63;

Event await_probe(const Party& p, const berth_filter& filter) {
    for (;; p.endpoint.idle()) {
        if (const auto found = p.endpoint.probe(filter)) return *found;
    }
}

Claimed await_claim(const Party& p, const berth_filter& filter) {
    for (;; p.endpoint.idle()) {
        if (const auto found = p.endpoint.claim(filter)) return *found;
    }
}

// The event of the one request among `count` that has a user's pointer. The others must succeed.
Event await_marked(const Party& p, size_t count) {
    std::vector<Event> events = p.collect(count);
    std::erase_if(events, [](const Event& each) { return !each.user && each.status == BERTH_OK; });
    EXPECT(events.size() == 1);
    return events.front();
}

// The first case, so its receives are older than any connection, and than any use of a lane.
void mixes_with_the_plain_calls(const Party& p) {
    const std::array<uint64_t, 3> out{10, 11, 12};
    std::array<uint64_t, 3> in{};
    Request first = p.endpoint.irecv(Match::exactly(p.previous(), 5), into(in[0]));
    p.endpoint.post_recv(exactly(p.previous(), 5, 0), into(in[1]), &in);
    p.endpoint.post_send({p.next(), 0, 5, 77}, bytes_of(out[0]));
    p.endpoint.post_send({p.next(), 0, 5, 78}, bytes_of(out[1]));
    Request last = p.endpoint.isend(p.next(), 5, bytes_of(out[2]));
    berth_request* posted = p.endpoint.post_recv(exactly(p.previous(), 5, 0), into(in[2]));
    check(berth_wait(p.endpoint.get(), &posted, BERTH_FOREVER, nullptr));
    first.wait();
    last.wait();
    EXPECT(await_marked(p, 3).envelope.immediate == 78);
    EXPECT(in == out);
}

void gives_each_pointer_back_once(const Party& p) {
    struct Slot {
        Bytes bytes;
        int source;
        int events = 0;
    };
    std::vector<Slot> slots;
    slots.reserve(2 * kSizes.size() * p.size());
    for (int other = 0; other < p.size(); ++other) {
        for (const size_t size : kSizes) {
            Slot& in = slots.emplace_back(Slot{Bytes(size), other});
            p.endpoint.post_recv(exactly(p.peers[other], size), in.bytes, &in);
            Slot& out = slots.emplace_back(Slot{pattern(size, p.rank), BERTH_ANY_SOURCE});
            p.endpoint.post_send({p.peers[other], 1, size, 0}, out.bytes, &out);
        }
    }
    for (const Event& event : p.collect(slots.size())) {
        Slot& slot = *static_cast<Slot*>(event.user);
        EXPECT(++slot.events == 1 && event.status == BERTH_OK && event.length == slot.bytes.size());
        if (slot.source == BERTH_ANY_SOURCE) continue;
        EXPECT(event.envelope.peer == p.peers[slot.source]);
        EXPECT(slot.bytes == pattern(event.length, slot.source));
    }
}

void matches_all_64_bits_and_the_lane(const Party& p) {
    const int to = p.next();
    const std::vector<berth_envelope> sent{{to, 0, 1, 0},
                                           {to, 0, kTopBit | 1, 0},
                                           {to, 0, ~uint64_t{0}, ~uint64_t{0}},
                                           {to, 0, BERTH_MAX_TAG, 1 << 15},
                                           {to, 0, kTopBit, (1 << 15) - 1},
                                           {to, 2, 1, 3},
                                           {to, BERTH_MAX_LANE, kTopBit | 1, kTopBit}};
    for (const size_t size : {8, 70'000}) {
        Bytes in(size);
        std::vector<Bytes> out;
        for (const berth_envelope& envelope : sent)
            p.endpoint.post_send(envelope, out.emplace_back(pattern(size, out.size())));
        for (size_t nth = sent.size(); nth-- > 0;) {
            const berth_envelope& wanted = sent[nth];
            const berth_filter filter = exactly(p.previous(), wanted.tag, wanted.lane);
            const berth_envelope got = await_probe(p, filter).envelope;
            EXPECT(got.tag == wanted.tag && got.lane == wanted.lane &&
                   got.immediate == wanted.immediate);
            berth_request* receive = p.endpoint.post_recv(filter, in);
            berth_completion done{};
            check(berth_wait(p.endpoint.get(), &receive, BERTH_FOREVER, &done));
            EXPECT(done.tag == wanted.tag && in == out[nth]);
        }
        p.finish(sent.size());
    }
}

void ignores_only_the_bits_that_it_is_told_to(const Party& p) {
    p.endpoint.post_send({p.next(), 0, kTopBit | 7, 1}, {});
    p.endpoint.post_send({p.next(), 0x30, 7, 2}, {});
    p.endpoint.post_send({p.next(), 0x21, 7, 3}, {});
    p.endpoint.post_send({p.next(), 0, 7, 4}, {});
    p.finish(4);
    EXPECT(p.endpoint.recv({p.previous(), 7, 0xff}, {}).tag == 7);
    const auto immediate_for = [&](const berth_filter& filter) {
        p.endpoint.post_recv(filter, {});
        return p.collect(1).front().envelope.immediate;
    };
    EXPECT(immediate_for({BERTH_ANY_SOURCE, 0x20, 0x0f, 7, ~uint64_t{0}}) == 3);
    EXPECT(immediate_for({p.previous(), 0, BERTH_MAX_LANE, 7, kTopBit | 0xff}) == 2);
    EXPECT(immediate_for({p.previous(), 0, 0, 7, 0xff}) == 1);
}

void gathers_and_scatters(const Party& p) {
    for (const size_t size : kSizes) {
        for (const size_t room : {size + 50, size / 2}) {
            Bytes out = pattern(size, p.rank);
            Bytes in = pattern(room, 99);
            Bytes expected = in;
            std::ranges::copy_n(pattern(size, p.previous_rank()).begin(),
                                static_cast<ptrdiff_t>(std::min(size, room)), expected.begin());
            p.endpoint.post_recv(exactly(p.previous(), 1), cut_up(in, 3), &in);
            p.endpoint.post_send({p.next(), 1, 1, 0}, cut_up(out, 17));
            const Event event = await_marked(p, 2);
            EXPECT(event.status == (room < size ? BERTH_ERR_TRUNCATED : BERTH_OK));
            EXPECT(event.length == size && in == expected);
        }
    }
}

void hides_a_claimed_message(const Party& p) {
    const berth_filter anyone = exactly(BERTH_ANY_SOURCE, 2);
    for (const size_t size : kSizes) {
        const std::array<Bytes, 3> out{pattern(size, 0), pattern(size, 1), pattern(size, 2)};
        for (size_t nth = 0; nth < out.size(); ++nth)
            p.endpoint.post_send({p.next(), 1, 2, nth}, out[nth]);
        const Event seen = await_probe(p, anyone);
        EXPECT(seen.length == size && seen.envelope.peer == p.previous());
        const Claimed first = await_claim(p, anyone);
        const Claimed unwanted = await_claim(p, exactly(p.previous(), 2));
        EXPECT(first.event.envelope.immediate == 0 && unwanted.event.envelope.immediate == 1);

        std::array<Bytes, 2> in{Bytes(size), Bytes(size)};
        p.endpoint.post_recv(anyone, in[1]);
        EXPECT(!p.endpoint.probe(anyone));
        p.endpoint.post_claimed(unwanted, {}, &in);
        p.endpoint.post_claimed(first, cut_up(in[0], 5));
        EXPECT(berth_post_claimed(p.endpoint.get(), first.message, nullptr, 0, nullptr, nullptr) ==
               BERTH_ERR_INVALID);
        EXPECT(await_marked(p, 6).status == (size == 0 ? BERTH_OK : BERTH_ERR_TRUNCATED));
        EXPECT(in[0] == out[0] && in[1] == out[2]);
        p.meet();
    }
}

void holds_a_synchronous_send_until_it_is_matched(const Party& p) {
    for (const size_t size : {0, 8, 70'000}) {
        const Bytes out = pattern(size, 1);
        Bytes in(size);
        berth_request* send =
            p.endpoint.post_send({p.next(), 1, 3, 0}, out, nullptr, BERTH_SYNCHRONOUS);
        await_probe(p, exactly(p.previous(), 3));
        p.meet();
        EXPECT(berth_test(p.endpoint.get(), &send, nullptr) == BERTH_PENDING);
        p.meet();
        p.endpoint.post_recv(exactly(p.previous(), 3), in);
        p.finish(2);
        EXPECT(in == out);
    }
}

// More than a mailbox holds, so that some tries are refused.
void keeps_tried_sends_in_order(const Party& p) {
    constexpr uint64_t kCount = 700;
    const auto message = [](uint64_t nth) {
        return pattern(nth % (BERTH_TRY_SEND_BYTES + 1), nth);
    };
    for (uint64_t nth = 0; nth < kCount; ++nth) {
        while (!p.endpoint.try_send({p.next(), 1, 4, nth * 64}, message(nth))) {
            p.endpoint.progress();
            p.endpoint.idle();
        }
    }
    Bytes in(BERTH_TRY_SEND_BYTES);
    for (uint64_t nth = 0; nth < kCount; ++nth) {
        p.endpoint.post_recv(exactly(p.previous(), 4), in);
        const Event event = p.collect(1).front();
        EXPECT(event.envelope.immediate == nth * 64 && event.length == message(nth).size());
        EXPECT(starts_with(in, message(nth)));
    }
}

void reports_a_failure_last(const Party& p) {
    std::array<int, 2> marks{};
    std::array<Event, 4> room{};
    berth_request* first = p.endpoint.post_recv(exactly(p.previous(), 6), {}, &marks[0]);
    berth_request* second = p.endpoint.post_recv(exactly(BERTH_ANY_SOURCE, 6), {}, &marks[1]);
    EXPECT(p.endpoint.wait_any(room, std::chrono::milliseconds(1)).empty());
    p.endpoint.cancel(second);
    p.endpoint.cancel(first);
    for (const int* mark : {&marks[1], &marks[0]}) {
        EXPECT(p.endpoint.wait_any(room).size() == 1);
        EXPECT(room[0].user == mark && room[0].status == BERTH_ERR_CANCELLED);
        EXPECT(berth_last_error()->status == BERTH_ERR_CANCELLED);
    }
}

// A token goes round, and each rank waits for it in poll() alone.
void runs_from_a_poll_loop(const Party& p) {
    const int fd = p.endpoint.arm();
    const auto await = [&](size_t count) {
        std::array<Event, 1> room{};
        while (count > 0) {
            pollfd readable{p.endpoint.arm(), POLLIN, 0};
            EXPECT(readable.fd == fd && ::poll(&readable, 1, -1) == 1);
            count -= p.endpoint.wait_any(room, {}).size();
            EXPECT(room[0].status == BERTH_OK);
        }
    };
    for (const size_t size : kSizes) {
        const Bytes out = pattern(size, size);
        Bytes in(size);
        p.endpoint.post_recv(exactly(p.previous(), 8), in);
        if (p.rank != 0) await(1);
        p.endpoint.post_send({p.next(), 1, 8, 0}, out);
        await(p.rank == 0 ? 2 : 1);
        EXPECT(in == out);
    }
}

void refuses_bad_arguments(const Party& p) {
    berth_endpoint* handle = p.endpoint.get();
    Bytes bytes(BERTH_TRY_SEND_BYTES + 1);
    const berth_envelope good{p.next(), 0, 0, 0};
    const std::vector<iovec> too_many(BERTH_MAX_PARTS + 1, {bytes.data(), 1});
    const std::array<iovec, 2> too_long{{{bytes.data(), SIZE_MAX}, {bytes.data(), 2}}};
    const iovec nowhere{nullptr, 1};
    const auto send = [&](const berth_envelope& envelope, std::span<const iovec> parts,
                          unsigned flags = 0) {
        return berth_post_send(handle, &envelope, parts.data(), parts.size(), flags, nullptr,
                               nullptr);
    };
    const auto receive = [&](const berth_filter& filter) {
        return berth_post_recv(handle, &filter, nullptr, 0, nullptr, nullptr);
    };
    Event event{};
    size_t count = 0;
    for (const berth_status status :
         {send({p.size(), 0, 0, 0}, {}), send({BERTH_ANY_SOURCE, 0, 0, 0}, {}),
          send({p.next(), BERTH_MAX_LANE + 1, 0, 0}, {}), send(good, too_many),
          send(good, too_long), send(good, {&nowhere, 1}), send(good, {}, 2),
          receive(exactly(p.size(), 0)), receive(exactly(-2, 0)),
          receive(exactly(p.next(), 0, BERTH_MAX_LANE + 1)),
          berth_try_send(handle, &good, bytes.data(), bytes.size()),
          berth_probe(handle, nullptr, &event, nullptr),
          berth_post_claimed(handle, nullptr, nullptr, 0, nullptr, nullptr),
          berth_wait_any(handle, &event, 0, &count, 0), berth_arm(handle, nullptr)}) {
        EXPECT(status == BERTH_ERR_INVALID);
    }
    EXPECT(p.endpoint.counters().pending_requests == 0);
}

}  // namespace

std::vector<PostedCase> event_cases() {
    return {{"plain", mixes_with_the_plain_calls},
            {"pointers", gives_each_pointer_back_once},
            {"tags", matches_all_64_bits_and_the_lane},
            {"masks", ignores_only_the_bits_that_it_is_told_to},
            {"vectors", gathers_and_scatters},
            {"claim", hides_a_claimed_message},
            {"synchronous", holds_a_synchronous_send_until_it_is_matched},
            {"try", keeps_tried_sends_in_order},
            {"cancel", reports_a_failure_last},
            {"poll", runs_from_a_poll_loop},
            {"arguments", refuses_bad_arguments}};
}

}  // namespace berth::testing
