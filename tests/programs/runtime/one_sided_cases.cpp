// One-sided requests. Each rank has a region, and works on the next rank's.
#include <algorithm>
#include <array>

#include "tests/programs/runtime/party.hpp"

namespace berth::testing {
namespace {

constexpr unsigned kBothRights = BERTH_MAY_READ | BERTH_MAY_WRITE;
// A write of up to 2,048 bytes travels with its command.
constexpr std::array<size_t, 7> kRequestSizes{0, 1, 2048, 2049, 20'000, 70'000, 300'000};
constexpr size_t kRegionBytes = 300'008;

// A region with bytes on both sides that are not in it. It waits for all ranks as it opens.
struct Window {
    static constexpr size_t kMargin = 64;

    Window(const Party& party, unsigned rights)
        : memory(fresh(party.rank)),
          region(party.endpoint.register_region(std::span(memory).subspan(kMargin, kRegionBytes),
                                                rights)),
          next(party.next()),
          next_key(party.gather(region.key())[party.next_rank()]) {}

    static Bytes fresh(int rank) { return pattern(kRegionBytes + 2 * kMargin, rank); }
    berth_target at(uint64_t offset) const { return {next, next_key, offset}; }

    Bytes memory;
    Region region;
    int next;
    uint64_t next_key;
};

void expect_denied(const Party& p, size_t count) {
    for (const Event& event : p.collect(count)) EXPECT(event.status == BERTH_ERR_DENIED);
}

void reads_up_to_the_end(const Party& p) {
    const Window window(p, BERTH_MAY_READ);
    const Bytes theirs = Window::fresh(p.next_rank());
    for (const size_t size : kRequestSizes) {
        Bytes first(size);
        Bytes last(size);
        p.endpoint.post_read(window.at(0), first, &first);
        p.endpoint.post_read(window.at(kRegionBytes - size), cut_up(last, 7), &last);
        for (const Event& event : p.collect(2)) {
            EXPECT(event.status == BERTH_OK && event.length == size);
            EXPECT(event.envelope.peer == p.next() &&
                   (event.user == &first || event.user == &last));
        }
        EXPECT(std::equal(first.begin(), first.end(), &theirs[Window::kMargin]));
        EXPECT(
            std::equal(last.begin(), last.end(), &theirs[Window::kMargin + kRegionBytes - size]));
    }
    p.meet();
}

void writes_those_bytes_and_no_others(const Party& p) {
    const Window window(p, BERTH_MAY_WRITE);
    Bytes expected = window.memory;
    for (const size_t size : kRequestSizes) {
        Bytes first = pattern(size, size);
        Bytes last = pattern(size, size + 1);
        p.endpoint.post_write(window.at(0), first);
        p.endpoint.post_write(window.at(kRegionBytes - size), cut_up(last, 7));
        p.finish(2);
        std::ranges::copy(first, &expected[Window::kMargin]);
        std::ranges::copy(last, &expected[Window::kMargin + kRegionBytes - size]);
        p.meet();
        EXPECT(window.memory == expected);
        p.meet();
    }
}

void denies_what_is_outside_the_region(const Party& p) {
    const Window window(p, kBothRights);
    for (const size_t size : {8, 2049, 70'000}) {
        Bytes bytes = pattern(size, 99);
        for (const berth_target target :
             {window.at(kRegionBytes - size + 1), window.at(kRegionBytes), window.at(UINT64_MAX),
              window.at(0 - size), berth_target{p.next(), window.next_key + 1, 0}}) {
            p.endpoint.post_write(target, bytes);
            p.endpoint.post_read(target, bytes);
            expect_denied(p, 2);
        }
        EXPECT(bytes == pattern(size, 99));
    }
    uint64_t before = 5;
    for (const uint64_t offset : {uint64_t{kRegionBytes}, uint64_t{4}, UINT64_MAX - 7})
        p.endpoint.post_atomic(window.at(offset), {BERTH_ATOMIC_ADD, 8, 1, 0}, &before);
    expect_denied(p, 3);
    EXPECT(before == 5);
    p.meet();
    EXPECT(window.memory == Window::fresh(p.rank));
}

void denies_what_the_region_does_not_allow(const Party& p) {
    const Window readable(p, BERTH_MAY_READ);
    const Window writable(p, BERTH_MAY_WRITE);
    for (const size_t size : {8, 70'000}) {
        Bytes bytes = pattern(size, 99);
        p.endpoint.post_write(readable.at(0), bytes);
        p.endpoint.post_read(writable.at(0), bytes);
        expect_denied(p, 2);
        EXPECT(bytes == pattern(size, 99));
    }
    p.endpoint.post_atomic(readable.at(0), {BERTH_ATOMIC_SWAP, 8, 0, 0}, nullptr);
    p.endpoint.post_atomic(writable.at(0), {BERTH_ATOMIC_SWAP, 8, 0, 0}, nullptr);
    p.endpoint.post_atomic(writable.at(0), {BERTH_ATOMIC_READ, 8, 0, 0}, nullptr);
    expect_denied(p, 3);
    p.endpoint.post_atomic(readable.at(0), {BERTH_ATOMIC_READ, 8, 0, 0}, nullptr);
    p.finish(1);
    p.meet();
    EXPECT(readable.memory == Window::fresh(p.rank) && writable.memory == readable.memory);
}

// The region goes while writes are under way. Each of them is made whole or not at all, and none
// after berth_deregister() has returned.
void denies_all_once_the_region_is_gone(const Party& p) {
    constexpr size_t kWrites = 10;
    Window window(p, kBothRights);
    std::vector<Bytes> written{
        Bytes(&window.memory[Window::kMargin], &window.memory[Window::kMargin + kRegionBytes])};
    for (size_t nth = 1; nth <= kWrites; ++nth)
        p.endpoint.post_write(window.at(0), written.emplace_back(pattern(kRegionBytes, 100 + nth)));
    p.meet();
    window.region = {};
    const Bytes when_gone = window.memory;
    size_t made = 0;
    for (const Event& event : p.collect(kWrites)) {
        EXPECT(event.status == BERTH_OK || event.status == BERTH_ERR_DENIED);
        made += event.status == BERTH_OK ? 1 : 0;
    }
    const Bytes& last = written[p.gather(made)[p.previous_rank()]];
    Bytes bytes(8);
    p.endpoint.post_read(window.at(0), bytes);
    p.endpoint.post_write(window.at(0), bytes);
    p.endpoint.post_atomic(window.at(0), {BERTH_ATOMIC_ADD, 8, 1, 0}, nullptr);
    expect_denied(p, 3);
    p.meet();
    EXPECT(window.memory == when_gone);
    EXPECT(std::equal(last.begin(), last.end(), &when_gone[Window::kMargin]));
}

// More than may be under way at once, with long writes among the short ones.
void takes_effect_in_the_order_posted(const Party& p) {
    constexpr size_t kPairs = 150;
    const Window window(p, kBothRights);
    std::vector<Bytes> out;
    std::vector<Bytes> in(kPairs, Bytes(8));
    for (size_t nth = 0; nth < kPairs; ++nth) {
        p.endpoint.post_write(window.at(0), out.emplace_back(pattern(nth % 9 ? 8 : 70'000, nth)));
        p.endpoint.post_read(window.at(0), in[nth]);
    }
    p.finish(2 * kPairs);
    for (size_t nth = 0; nth < kPairs; ++nth) EXPECT(starts_with(out[nth], in[nth]));
    p.meet();
}

template <class Integer>
void applies_each_atomic(const Party& p) {
    constexpr Integer kTop = Integer{1} << (8 * sizeof(Integer) - 1);
    std::array<Integer, 3> words{1, 5, 1};
    const Region region = p.endpoint.register_region(into(words), kBothRights);
    const berth_target middle{p.next(), p.gather(region.key())[p.next_rank()], sizeof(Integer)};
    const auto apply = [&](unsigned op, Integer operand, Integer expected = 0) {
        std::array<Integer, 2> before{0, 9};
        p.endpoint.post_atomic(middle, {op, sizeof(Integer), operand, expected}, before.data());
        p.finish(1);
        EXPECT(before[1] == 9);
        return before[0];
    };
    EXPECT(apply(BERTH_ATOMIC_SWAP, kTop | 6) == 5);
    EXPECT(apply(BERTH_ATOMIC_COMPARE_SWAP, 1, 6) == (kTop | 6));
    EXPECT(apply(BERTH_ATOMIC_COMPARE_SWAP, kTop | 12, kTop | 6) == (kTop | 6));
    EXPECT(apply(BERTH_ATOMIC_ADD, kTop | 2) == (kTop | 12));
    EXPECT(apply(BERTH_ATOMIC_AND, 7) == 14);
    EXPECT(apply(BERTH_ATOMIC_OR, 3) == 6);
    EXPECT(apply(BERTH_ATOMIC_XOR, 9) == 7);
    EXPECT(apply(BERTH_ATOMIC_READ, 0) == 14);
    p.meet();
    EXPECT((words == std::array<Integer, 3>{1, 14, 1}));
}

// All ranks draw from rank 0's counter, whose key they know beforehand.
void gives_each_ticket_once(const Party& p) {
    constexpr uint64_t kKey = 42;
    uint64_t counter = 0;
    const Region region = p.endpoint.register_region(into(counter), kBothRights, kKey);
    uint64_t taken = kKey;
    EXPECT(berth_register(p.endpoint.get(), &counter, 1, BERTH_OWN_KEY, &taken) ==
           BERTH_ERR_INVALID);
    EXPECT(berth_deregister(p.endpoint.get(), kKey + 1, 0) == BERTH_ERR_INVALID);
    p.meet();
    std::vector<uint64_t> tickets(40);
    for (uint64_t& ticket : tickets)
        p.endpoint.post_atomic({p.peers[0], kKey, 0}, {BERTH_ATOMIC_ADD, 8, 1, 0}, &ticket);
    p.finish(tickets.size());
    std::vector<int> drawn(tickets.size() * p.size());
    for (const uint64_t own : tickets) {
        for (const uint64_t ticket : p.gather(own)) EXPECT(++drawn.at(ticket) == 1);
    }
    EXPECT(counter == (p.rank == 0 ? drawn.size() : 0));
}

}  // namespace

std::vector<PostedCase> one_sided_cases() {
    return {{"read", reads_up_to_the_end},
            {"write", writes_those_bytes_and_no_others},
            {"bounds", denies_what_is_outside_the_region},
            {"rights", denies_what_the_region_does_not_allow},
            {"deregister", denies_all_once_the_region_is_gone},
            {"order", takes_effect_in_the_order_posted},
            {"atomics32", applies_each_atomic<uint32_t>},
            {"atomics64", applies_each_atomic<uint64_t>},
            {"tickets", gives_each_ticket_once}};
}

}  // namespace berth::testing
