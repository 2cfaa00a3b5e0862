// Steps of released versions send and expect these bytes, so none of them may be edited. To change
// a message, raise kPeerVersion, translate for the earlier versions, and add the new bytes.
#include "pmi_server/protocol/versions.hpp"

#include <gmock/gmock.h>

#include "common/text.hpp"

namespace berth::pmi {
namespace {

// From hexadecimal digits, with spaces between the fields.
std::string bytes_of(std::string digits) {
    std::erase(digits, ' ');
    return from_hex(digits).value();
}

template <class T>
void expect_bytes(const T& value, const std::string& digits) {
    EXPECT_EQ(to_hex(encode(value)), to_hex(bytes_of(digits)));
}

template <class T>
void expect_message(const T& content, int type, const std::string& digits) {
    SCOPED_TRACE(type);
    EXPECT_EQ(T::kType, type);
    expect_bytes(content, digits);
}

template <class T>
Message message_of(const Header& header, const T& content) {
    return {T::kType, encode(header, content)};
}

const Layout kTwoNodes{"s", {{"a", {{0, 2, 2}}, {"k", "k"}}, {"b", {{1, 1, 1}}, {"k"}}}, {3}, 9};
const std::string kHelloHeader =
    "0700000000000000 ffffffff 0000000000000000 ffffffff 0000000000000000";

// With the members' keys, which only version 2 has.
std::string layout_digits(const std::string& first_keys = "", const std::string& second_keys = "") {
    return "0100000073 02000000 0100000061 01000000 00000000 02000000 02000000" + first_keys +
           "0100000062 01000000 01000000 01000000 01000000" + second_keys +
           "01000000 03000000 09000000";
}

TEST(BetweenSteps, EachVersionsHelloKeepsItsBytes) {
    const std::map<uint32_t, Message> hellos = {
        {1, {73, bytes_of(kHelloHeader + layout_digits())}},
        {2, {73, bytes_of(kHelloHeader + layout_digits("00000000", "00000000"))}},
        {3, {97, bytes_of(kHelloHeader + "03000000" + layout_digits())}}};
    ASSERT_EQ(hellos.size(), kPeerVersion);
    for (const auto& [version, expected] : hellos) {
        const Message written = write_hello({version, 7, kTwoNodes});
        EXPECT_EQ(written.type, expected.type);
        EXPECT_EQ(to_hex(written.body), to_hex(expected.body));
        const PeerHello read = read_hello(expected).value();
        EXPECT_EQ(read.version, version);
        EXPECT_EQ(write_hello(read).body, expected.body);
    }
}

TEST(BetweenSteps, TheKeysInAHelloOfVersion2ArePassedOver) {
    const std::string layout =
        layout_digits("02000000 010000006b 010000006b", "01000000 010000006b");
    const PeerHello read = read_hello({73, bytes_of(kHelloHeader + layout)}).value();
    EXPECT_EQ(read.version, 2U);
    EXPECT_EQ(read.layout.index_ranks().value(), (std::vector{0, 1, 0}));
}

TEST(BetweenSteps, AHelloThatIsDamagedOrOfALaterVersionIsRefused) {
    for (uint32_t version = 1; version <= kPeerVersion; ++version) {
        const Message whole = write_hello({version, 7, kTwoNodes});
        for (size_t size = 0; size < whole.body.size(); ++size)
            EXPECT_FALSE(read_hello({whole.type, whole.body.substr(0, size)}));
        EXPECT_FALSE(read_hello({whole.type, whole.body + "x"}));
        EXPECT_FALSE(read_hello({Reply::kType, whole.body}));
        EXPECT_FALSE(read_hello(write_hello({version, 7, {"s", {{"a", {{0, 1}}}}, {2}}})));
    }
    EXPECT_FALSE(read_hello(write_hello({kPeerVersion + 1, 7, kTwoNodes})));
}

TEST(BetweenSteps, SpawnsAndNamesKeepTheirBytes) {
    expect_bytes(Header{{1, 2}, {3, kHub}, 4},
                 "0100000000000000 02000000 0300000000000000 ffffffff 0400000000000000");
    expect_message(Reply{Status::not_started, "r"}, 64, "09 0100000072");
    expect_message(ChildStarted{5}, 66, "0500000000000000");
    const App app{"p", {"a"}, 2, {{"e", "v"}}, "f", {"h"}};
    expect_bytes(SpawnContext{{app}, {{"k", "v"}}, "s", 3, 9},
                 "01000000 0100000070 01000000 0100000061 02000000 01000000 0100000065 0100000076"
                 "0100000066 01000000 0100000068"
                 "01000000 010000006b 0100000076 0100000073 03000000 09000000");
    expect_message(ChildConnected{}, 90, "");
    expect_message(CleanExit{}, 91, "");
    expect_message(ReadName{"k", true}, 88, "010000006b 01");
    expect_bytes(Name{"k", "v", true, false, false, "s", 3},
                 "010000006b 0100000076 01 00 00 0100000073 03000000");
    expect_message(NamePublished{"k"}, 89, "010000006b");
    EXPECT_EQ(namespace_of("8.3", 0xff), "berth.8.3.00000000000000ff");
}

TEST(BetweenSteps, CollectivesAndGetsKeepTheirBytes) {
    const Round round{1, 2};
    expect_message(Contribution{round, {Status::ok, "d"}}, 74,
                   "0100000000000000 02000000 00 0100000064");
    expect_message(CollectiveResult{round, {Status::peer_ended}}, 75,
                   "0100000000000000 02000000 04 00000000");
    const Group group{Operation::get, "t", {{7, RankSet::all()}}};
    expect_message(Probe{round, group}, 79,
                   "0100000000000000 02000000"
                   "07 0100000074 01000000 0700000000000000 01000000 00000000 ffffff7f");
    EXPECT_EQ(group.key(), 0xff135251d01cd24U);
    expect_message(Query{Query::Subject::key, 3, "k", 5}, 76, "02 03000000 010000006b 05000000");
    expect_bytes(RankData{{"g", "s"}, "c"}, "0100000067 0100000073 0100000063");
}

TEST(BetweenSteps, NewsOfRanksKeepsItsBytes) {
    const RankReport rank{3, RankState::dropped, 9};
    expect_message(Death{"s", "a", rank}, 83, "0100000073 0100000061 03000000 03 01 09000000");
    expect_message(Event{{7, 2}, true, "e"}, 84, "0700000000000000 02000000 01 0100000065");
    expect_message(Signal{RankSet::of({1, 2}), 15}, 93, "01000000 01000000 02000000 0f000000");
    expect_message(ListTasks{}, 94, "");
    expect_bytes(TaskReport{rank, 5, "p"}, "03000000 03 01 09000000 05000000 0100000070");
}

const Header kToPeer{{1, 0}, {2, 0}, 5};
const Header kFromPeer{{2, 0}, {1, 0}, 5};

TEST(Translators, AskForPlainDataOnBehalfOfVersion1) {
    Translator peer(1);
    EXPECT_EQ(peer.translate(message_of(kFromPeer, Query{.rank = 3, .key = "k"})).value().body,
              encode(kFromPeer, Query{Query::Subject::plain_data, 3, "k"}));
    EXPECT_FALSE(peer.translate(message_of(kFromPeer, Query{Query::Subject::grant_keys})));
}

TEST(Translators, WrapVersion1sReplyToAGetAndNoOther) {
    Translator peer(1);
    const Reply reply{Status::ok, "data"};
    EXPECT_TRUE(peer.may_send(message_of(kToPeer, Query{})));
    EXPECT_FALSE(peer.translate(message_of({{2, 0}, {1, 1}, 5}, reply)));
    EXPECT_FALSE(peer.translate(message_of({{2, 0}, {1, 0}, 6}, reply)));
    EXPECT_EQ(peer.translate(message_of(kFromPeer, reply)).value().body,
              encode(kFromPeer, Reply{Status::ok, encode(RankData{.committed = "data"})}));

    EXPECT_TRUE(peer.may_send(message_of(kToPeer, Query{Query::Subject::key})));
    EXPECT_FALSE(peer.translate(message_of(kFromPeer, reply)));
    EXPECT_TRUE(peer.may_send(message_of(kToPeer, Query{})));
    EXPECT_FALSE(peer.translate(message_of(kFromPeer, Reply{Status::peer_ended})));
}

TEST(Translators, KeepFromVersion1WhatWouldEndItsStep) {
    for (uint32_t version = 1; version <= kPeerVersion; ++version) {
        EXPECT_EQ(Translator(version).may_send(message_of(kToPeer, Signal{})), version > 1);
        EXPECT_EQ(Translator(version).may_send(message_of(kToPeer, ListTasks{})), version > 1);
    }
}

TEST(Translators, LeaveTheGetsOfLaterVersionsAlone) {
    Translator peer(2);
    EXPECT_TRUE(peer.may_send(message_of(kToPeer, Query{})));
    EXPECT_FALSE(peer.translate(message_of(kFromPeer, Reply{Status::ok, "data"})));
    EXPECT_FALSE(peer.translate(message_of(kFromPeer, Query{})));
}

}  // namespace
}  // namespace berth::pmi
