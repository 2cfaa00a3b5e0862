#include "tests/unit/provider/two_ports.hpp"

namespace berth {
namespace {

struct ProviderMessages : TwoPorts {
    void inject(const std::string& text, uint64_t tag) {
        MUST(fi_tinject(near.ep(), text.data(), text.size(), far_address, tag));
    }
    rig::Completion receive(uint64_t tag, uint64_t flags = 0, uint64_t ignored = 0) {
        const iovec part{room.data(), room.size()};
        const fi_msg_tagged wanted{&part, nullptr, 1, FI_ADDR_UNSPEC, tag, ignored, &context};
        MUST(fi_trecvmsg(far.ep(), &wanted, flags));
        return far.next();
    }
    rig::Completion peek_until_found(uint64_t tag, uint64_t flags = 0) {
        rig::Completion found{};
        do {
            found = receive(tag, FI_PEEK | flags);
        } while (found.err == FI_ENOMSG);
        return found;
    }
    std::string text_of(const rig::Completion& done) const { return room.substr(0, done.len); }

    std::string room = std::string(16, '.');
};

TEST_F(ProviderMessages, EachOfATagsBitsCountsUnlessItIsIgnored) {
    for (int bit = 0; bit < 64; ++bit) {
        const uint64_t tag = uint64_t{1} << bit;
        inject("first", 0);
        inject("second", tag);
        inject("third", 0);
        EXPECT_EQ(text_of(receive(tag)), "second");
        EXPECT_EQ(receive(tag, 0, tag).tag, 0U);
        EXPECT_EQ(text_of(receive(0)), "third");
    }
}

TEST_F(ProviderMessages, ACompletionHasTheSourceTheTagAndTheData) {
    MUST(fi_tsenddata(near.ep(), "hello", 5, nullptr, ~uint64_t{1}, far_address, 7, &room));
    const rig::Completion done = receive(7);
    EXPECT_EQ(done.op_context, &context);
    EXPECT_EQ(done.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
    EXPECT_EQ(done.source, near_address);
    EXPECT_EQ(done.data, ~uint64_t{1});
    EXPECT_EQ(text_of(done), "hello");
    const rig::Completion sent = near.next();
    EXPECT_EQ(sent.op_context, &room);
    EXPECT_EQ(sent.flags, FI_TAGGED | FI_SEND);
}

TEST_F(ProviderMessages, KindsSendersAndReceiversAreKeptApart) {
    MUST(fi_inject(near.ep(), "plain", 5, far_address));
    MUST(fi_tinject(near.ep(), "elsewhere", 9, near_address, 0));
    MUST(fi_tinject(far.ep(), "own", 3, far_address, 0));
    inject("awaited", 0);
    MUST(fi_trecv(far.ep(), room.data(), room.size(), nullptr, near_address, 0, ~0ULL, nullptr));
    EXPECT_EQ(text_of(far.next()), "awaited");
    EXPECT_EQ(text_of(receive(0)), "own");
    MUST(fi_recv(far.ep(), room.data(), room.size(), nullptr, FI_ADDR_UNSPEC, nullptr));
    EXPECT_EQ(text_of(far.next()), "plain");
}

TEST_F(ProviderMessages, PartsAreGatheredAndScattered) {
    for (const size_t size : {10U, 100'000U}) {
        std::string head(size, 'h'), tail(size, 't'), first(size + 1, '.'), rest(size, '.');
        const std::array<iovec, 2> out{{{head.data(), size}, {tail.data(), size}}};
        const std::array<iovec, 2> in{{{first.data(), size + 1}, {rest.data(), size}}};
        MUST(fi_sendv(near.ep(), out.data(), nullptr, 2, far_address, nullptr));
        MUST(fi_recvv(far.ep(), in.data(), nullptr, 2, FI_ADDR_UNSPEC, nullptr));
        EXPECT_EQ(far.next().len, 2 * size);
        EXPECT_EQ(near.next().err, 0);
        EXPECT_EQ(first + rest, head + tail + ".");
    }
}

TEST_F(ProviderMessages, ATruncationSaysHowMuchWasCutOff) {
    inject("sixteen letters, and more", 1);
    const rig::Completion done = receive(1);
    EXPECT_EQ(done.err, FI_ETRUNC);
    EXPECT_EQ(done.olen, 9U);
    EXPECT_EQ(text_of(done), "sixteen letters,");
}

TEST_F(ProviderMessages, APeekLeavesAMessageAClaimHidesItAndADiscardDropsIt) {
    EXPECT_EQ(receive(1, FI_PEEK).err, FI_ENOMSG);
    for (const char* text : {"a", "bb", "ccc"}) inject(text, 1);
    EXPECT_EQ(peek_until_found(1).len, 1U);
    EXPECT_EQ(peek_until_found(1, FI_CLAIM).len, 1U);
    EXPECT_EQ(peek_until_found(1, FI_DISCARD).len, 2U);
    EXPECT_EQ(text_of(receive(1)), "ccc");
    EXPECT_EQ(text_of(receive(1, FI_CLAIM)), "a");
    EXPECT_THROW(receive(1, FI_CLAIM), std::runtime_error);
}

TEST_F(ProviderMessages, DiscardingAClaimedMessageDescribesIt) {
    inject("unwanted", 9);
    peek_until_found(9, FI_CLAIM);
    EXPECT_EQ(receive(9, FI_CLAIM | FI_DISCARD).tag, 9U);
    EXPECT_EQ(receive(9, FI_PEEK).err, FI_ENOMSG);
}

TEST_F(ProviderMessages, ACancelledReceiveTakesNothing) {
    MUST(fi_trecv(far.ep(), room.data(), 1, nullptr, FI_ADDR_UNSPEC, 1, 0, &room));
    MUST(fi_cancel(&far.endpoint->fid, &room));
    const rig::Completion cancelled = far.next();
    EXPECT_EQ(cancelled.err, FI_ECANCELED);
    EXPECT_EQ(cancelled.op_context, &room);
    inject("later", 1);
    EXPECT_EQ(text_of(receive(1)), "later");
}

TEST_F(ProviderMessages, MatchCompleteWaitsForTheReceive) {
    const fi_msg_tagged message{nullptr, nullptr, 0, far_address, 1};
    MUST(fi_tsendmsg(near.ep(), &message, FI_MATCH_COMPLETE));
    peek_until_found(1);
    EXPECT_FALSE(near.poll());
    EXPECT_EQ(receive(1).err, 0);
    EXPECT_EQ(near.next().err, 0);
}

TEST_F(ProviderMessages, ASelectiveQueueGetsOnlyWhatAsksForIt) {
    const rig::Port quiet(domain, FI_SELECTIVE_COMPLETION);
    MUST(fi_tsend(quiet.ep(), nullptr, 0, nullptr, far_address, 1, &room));
    const fi_msg_tagged message{nullptr, nullptr, 0, far_address, 1, 0, &context};
    MUST(fi_tsendmsg(quiet.ep(), &message, FI_COMPLETION));
    EXPECT_EQ(quiet.next().op_context, &context);
    EXPECT_FALSE(quiet.poll());
}

TEST_F(ProviderMessages, OneBufferTakesMessagesUntilItHasTooLittleRoom) {
    const size_t least = 8;
    MUST(fi_setopt(&far.endpoint->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least,
                   sizeof least));
    std::string second(16, '.');
    for (std::string* buffer : {&room, &second}) {
        const iovec part{buffer->data(), buffer->size()};
        const fi_msg wanted{&part, nullptr, 1, FI_ADDR_UNSPEC, buffer};
        MUST(fi_recvmsg(far.ep(), &wanted, FI_MULTI_RECV));
    }
    for (const char* text : {"one", "two", "six"}) MUST(fi_inject(near.ep(), text, 3, far_address));
    for (const char* place : {room.data(), &room[8], second.data()}) {
        const rig::Completion done = far.next();
        EXPECT_EQ(done.buf, place);
        EXPECT_EQ((done.flags & FI_MULTI_RECV) != 0, place == &room[8]);
    }
    EXPECT_EQ(room + second, "one.....two.....six.............");
}

TEST_F(ProviderMessages, ABufferForManyThatIsCancelledAsAMessageFillsItIsReleased) {
    MUST(fi_inject(near.ep(), "one", 3, far_address));
    MUST(fi_tinject(near.ep(), nullptr, 0, far_address, 0));
    MUST(fi_trecv(far.ep(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0, 0, nullptr));
    far.next();
    std::string buffer(1 << 20, '.');
    const iovec part{buffer.data(), buffer.size()};
    const fi_msg wanted{&part, nullptr, 1, FI_ADDR_UNSPEC, &buffer};
    MUST(fi_recvmsg(far.ep(), &wanted, FI_MULTI_RECV));
    MUST(fi_cancel(&far.endpoint->fid, &buffer));
    EXPECT_NE(far.next().flags & FI_MULTI_RECV, 0U);
    EXPECT_EQ(buffer.substr(0, 4), "one.");
}

TEST_F(ProviderMessages, ABadSendIsRefused) {
    const std::string text(domain.info->tx_attr->inject_size + 1, 'x');
    EXPECT_EQ(fi_inject(near.ep(), text.data(), text.size(), far_address), -FI_EMSGSIZE);
    EXPECT_EQ(fi_inject(near.ep(), text.data(), 1, far_address + 1), -FI_EINVAL);
    EXPECT_EQ(fi_inject(near.ep(), text.data(), 1, FI_ADDR_UNSPEC), -FI_EINVAL);
}

}  // namespace
}  // namespace berth
