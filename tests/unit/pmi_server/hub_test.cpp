#include <gmock/gmock.h>
#include <sys/stat.h>

#include <filesystem>

#include "common/file.hpp"
#include "pmi_server/hub/finished_members.hpp"
#include "pmi_server/hub/peer_hubs.hpp"
#include "pmi_server/protocol/reports.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth::pmi {
namespace {

class FinishedNodes : public testing::Test {
  protected:
    FinishedNodes() {
        finished.add(3, {{{6, RankState::finalized, 0}}, {{9, 2}}, {.data = {{6, "data"}}}});
        asker.on<Notice>([this](const Header&, const Notice& notice) { said = notice.text; });
    }

    template <class T>
    Reply ask(int member, const T& request) {
        Reply got{Status::timeout};
        asker.ask({1, member}, request, [&](Reply reply) { got = std::move(reply); });
        return got;
    }

    size_t missing_from(uint32_t round) {
        const Probe probe{{9, round}, {Operation::fence, "", {{1, RankSet::all()}}}};
        return decode<std::vector<RankReport>>(ask(3, probe).bytes).value().size();
    }

    FinishedMembers finished{
        {1, kHub},
        [this](const Header&, const Message& message) { EXPECT_TRUE(asker.deliver(message)); },
        10};
    std::string said;
    Mailbox asker{{1, 0}, [this](const Header& header, const Message& message) {
                      finished.answer_undeliverable(header, message);
                  }};
};

TEST_F(FinishedNodes, StillGiveTheirData) {
    EXPECT_EQ(ask(3, Query{.rank = 6}).bytes, "data");
    EXPECT_EQ(ask(3, Query{.rank = 7}).status, Status::not_found);
}

TEST(FinishedNode, GivesAStepOfVersion1OnlyWhatWasCommitted) {
    std::vector<std::string> replies;
    FinishedMembers finished({1, kHub}, [&](const Header& header, const Message& message) {
        const auto reply = decode<Reply>(message.body.substr(encode(header).size())).value();
        replies.emplace_back(reply.ok() ? std::string_view(reply.bytes) : describe(reply.status));
    });
    const RankKeys keys{"grant"};
    finished.add(0, {.kept = {{{0, encode(RankData{keys, "data"})}, {1, encode(RankData{keys})}}}});
    const Header header{{2, 0}, {1, 0}, 1};
    for (const int rank : {0, 1}) {
        const Query query{Query::Subject::plain_data, rank};
        finished.answer_undeliverable(header, {Query::kType, encode(header, query)});
    }
    EXPECT_THAT(replies, testing::ElementsAre("data", "not found"));
}

TEST_F(FinishedNodes, RefuseWhatCouldNotBeKeptWithItsRankAndSize) {
    finished.add(5, {.kept = {{{1, "too much"}, {2, "little"}}, {{3, kMaxExchangeBytes + 1}}}});
    EXPECT_EQ(ask(5, Query{.rank = 1, .key = "k"}).status, Status::too_large);
    EXPECT_THAT(said, testing::HasSubstr("rank 1 has put 8 bytes, and its node has finished"));
    EXPECT_EQ(ask(5, Query{.rank = 2}).bytes, "little");
    EXPECT_EQ(ask(5, Query{.rank = 3}).status, Status::too_large);
    EXPECT_THAT(said, testing::HasSubstr("rank 3 has put 1048576001 bytes, and the limit is"));
}

TEST_F(FinishedNodes, AreMissingOnlyFromRoundsThatTheyDidNotComplete) {
    EXPECT_EQ(missing_from(1), 0U);
    EXPECT_EQ(missing_from(2), 1U);
}

TEST_F(FinishedNodes, LeaveNoRequestUnanswered) {
    EXPECT_EQ(ask(4, Query{}).status, Status::unreachable);
    EXPECT_EQ(ask(3, Lookup{}).status, Status::unreachable);
}

TEST(Reports, GroupRanksByStateAndStayShort) {
    EXPECT_THAT(
        describe_ranks({{4}, {5}, {6, RankState::running}, {7}}, "n1"),
        testing::ElementsAre("ranks 4-5,7 on n1: never connected", "rank 6 on n1: running"));
    EXPECT_THAT(report("head", std::vector<std::string>(4096, "line")),
                testing::EndsWith("and 4076 more lines like these"));
}

class Discovery : public testing::Test {
  protected:
    std::unique_ptr<PeerHubs> join(StepId step) {
        auto peers = std::make_unique<PeerHubs>(
            *loop, Address{step},
            PeerHubs::Setup{.folder = folder,
                            .on_joined = [](StepId) {},
                            .on_gone = [](StepId) {},
                            .say = [this](const std::string& text) { said += text; }});
        peers->join(layout, [this] { loop->stop(); });
        EXPECT_TRUE(loop->run());
        return peers;
    }

    // Plays the hub of step 9, which says hello in `version`, at once or else in answer.
    void play_hub(const LinkPtr& link, uint32_t version, bool speaks_first) {
        const auto greet = [this, version] {
            const Message hello = write_hello({version, 9, layout});
            played->send(hello.type, hello.body);
        };
        played = link;
        link->on_lost([](const Error&) {});
        link->on_message([this, greet, speaks_first](const Message& message) {
            heard_version = read_hello(message).value().version;
            speaks_first ? loop->stop() : greet();
        });
        if (speaks_first) greet();
    }

    // With the contact file that every release writes.
    std::unique_ptr<Listener> listen_as(const std::string& name, Listener::OnLink on_link) {
        const Secret secret = Secret::generate().value();
        auto listener = Listener::open(*loop, secret, {}, std::move(on_link), loopback).value();
        ::mkdir(folder.c_str(), 0700);
        scratch.write("contacts/" + name,
                      encode(uint32_t{1}, loopback, listener->port(), secret.hex()));
        return listener;
    }

    const std::string loopback = "127.0.0.1";
    const Layout layout{"name", {{"n0", {{0, 1}}}}, {1}};
    std::unique_ptr<Loop> loop = Loop::create().value();
    LinkPtr played;
    uint32_t heard_version = 0;
    ScratchFolder scratch;
    std::string folder = scratch.path() + "/contacts";
    std::string said;
};

TEST_F(Discovery, ANewcomerKnowsThoseWhoCameFirstAndTheLastToLeaveRemovesTheFolder) {
    {
        const auto first = join(1), second = join(2), third = join(3);
        EXPECT_THAT(third->present(), testing::ElementsAre(1, 2));
    }
    EXPECT_FALSE(std::filesystem::exists(folder));
}

TEST_F(Discovery, TheContactFileOfAStepThatWasKilledIsPassedOver) {
    auto killed = join(1);
    std::filesystem::copy(folder + "/0000000000000001.v3.card", folder + "/stale.card");
    killed.reset();
    EXPECT_TRUE(join(2)->present().empty());
    EXPECT_EQ(said, "");
}

TEST_F(Discovery, AHubOfAnEarlierReleaseThatCameFirstIsAnsweredInItsVersion) {
    for (const uint32_t version : {1, 2}) {
        const auto earlier = listen_as("0000000000000009.card",
                                       [&](const LinkPtr& link) { play_hub(link, version, true); });
        const auto peers = join(1);
        EXPECT_THAT(peers->present(), testing::ElementsAre(9));
        ASSERT_TRUE(loop->run());
        EXPECT_EQ(heard_version, version);
    }
}

TEST_F(Discovery, AHubOfAnEarlierReleaseThatCallsIsAnsweredInItsVersion) {
    for (const uint32_t version : {1, 2}) {
        const auto peers = join(1);
        const std::string contact = read_file(folder + "/0000000000000001.v3.card", 4096).value();
        Reader reader(contact);
        EXPECT_EQ(reader.get<uint32_t>(), 1U);
        const auto host = reader.get<std::string>();
        const auto port = reader.get<uint16_t>();
        const Secret secret = Secret::from_hex(reader.get<std::string>()).value();
        EXPECT_EQ(reader.rest(), "");
        play_hub(Link::connect(*loop, host, port, secret), version, true);
        ASSERT_TRUE(loop->run());
        EXPECT_EQ(heard_version, version);
        EXPECT_THAT(peers->present(), testing::ElementsAre(9));
    }
}

TEST_F(Discovery, AHubOfALaterReleaseIsGreetedInThisVersion) {
    const auto later = listen_as("0000000000000009.v99.card",
                                 [&](const LinkPtr& link) { play_hub(link, kPeerVersion, false); });
    EXPECT_THAT(join(1)->present(), testing::ElementsAre(9));
    EXPECT_EQ(heard_version, kPeerVersion);
}

TEST_F(Discovery, AFolderThatOthersCanUseIsRefused) {
    std::filesystem::create_directory(folder);
    ::chmod(folder.c_str(), 0777);
    EXPECT_FALSE(join(1)->is_open());
    EXPECT_THAT(said, testing::HasSubstr("not a folder that only you can use"));
    EXPECT_TRUE(std::filesystem::is_empty(folder));
}

}  // namespace
}  // namespace berth::pmi
