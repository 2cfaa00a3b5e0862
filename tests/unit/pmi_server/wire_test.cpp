#include <gmock/gmock.h>

#include "pmi_server/wire/pmix_framer.hpp"
#include "tests/unit/pmi_server/recording_host.hpp"

namespace berth::pmi {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Pmi1 : public testing::Test {
  protected:
    std::string ask(const std::string& bytes) {
        const auto received = session.receive(bytes);
        return received ? std::exchange(host.output, {}) : "error: " + received.error().message;
    }

    RecordingHost host;
    WireSession session{host, {"space", "n0", 2, 4, 1, 8}};
};

class Pmi2 : public Pmi1 {
  protected:
    Pmi2() { ask("cmd=init pmi_version=2 pmi_subversion=0\n"); }

    // With the lengths put on and taken off.
    std::string ask2(const std::string& body) {
        std::string reply = ask(fmt::format("{:>6}{}", body.size(), body));
        if (reply.empty() || reply.starts_with("error")) return reply;
        EXPECT_EQ(std::stoul(reply.substr(0, 6)), reply.size() - 6);
        return reply.substr(6);
    }
};

TEST_F(Pmi1, AnOfferOfOnePointTwoIsAnsweredWithOnePointOne) {
    EXPECT_EQ(ask("cmd=init pmi_version=1 pmi_subversion=2\n"),
              "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1\n");
    EXPECT_EQ(host.state, RankState::running);
    EXPECT_THAT(ask("cmd=init pmi_version=3\n"), HasSubstr("rc=-1"));
}

TEST_F(Pmi1, RequestsMayBeSplitAnywhereOrComeTogether) {
    std::string replies;
    for (const char letter : std::string("cmd=get_appnum\n")) replies += ask({letter});
    EXPECT_EQ(replies, "cmd=appnum rc=0 appnum=1\n");
    EXPECT_EQ(ask("cmd=get_universe_size\n\ncmd=get_my_kvsname\n"),
              "cmd=universe_size rc=0 size=8\ncmd=my_kvsname rc=0 kvsname=space\n");
}

TEST_F(Pmi1, AValueRunsToTheEndOfTheLineAndFieldsMayBeReordered) {
    ask("cmd=put  kvsname=space novel=1 key=a value=two words key=x \n");
    ask("value=v key=b cmd=put\n");
    EXPECT_EQ(host.values, (Environment{{"a", "two words key=x "}, {"b", "v"}}));
}

TEST_F(Pmi1, APutOfATooLongKeyOrIntoAnotherSpaceIsRefusedAloud) {
    EXPECT_THAT(ask("cmd=put key=" + std::string(65, 'k') + " value=v\n"), HasSubstr("rc=-1"));
    EXPECT_THAT(ask("cmd=put kvsname=other key=k value=abc\n"), HasSubstr("rc=-1"));
    EXPECT_TRUE(host.values.empty());
    ASSERT_EQ(host.notices.size(), 2U);
    EXPECT_THAT(host.notices[1].text, HasSubstr("rank 2 on n0: the put of key 'k' with 3 bytes"));
}

TEST_F(Pmi1, AValueThatALineCannotCarryIsRefusedAndNotCut) {
    host.values = {{"lines", "a\nb"}, {"port", "a b"}};
    EXPECT_THAT(ask("cmd=get key=lines\n"), HasSubstr("rc=-1"));
    EXPECT_THAT(ask("cmd=lookup_name service=port\n"), HasSubstr("rc=-1"));
}

TEST_F(Pmi1, ABarrierIsAnsweredWhenItEndsAndCannotBeEnteredTwice) {
    EXPECT_EQ(ask("cmd=barrier_in\n"), "");
    host.held.at(0)({});
    EXPECT_EQ(ask("cmd=barrier_in\n"), "cmd=barrier_out rc=0\n");
    EXPECT_THAT(ask("cmd=barrier_in\n"), HasSubstr("error: it is in a fence"));
}

TEST_F(Pmi1, ALineWithNoEndIsRefusedAtTheLimit) {
    EXPECT_EQ(ask(std::string(kMaxWireMessage, 'x')), "");
    EXPECT_THAT(ask("x"), HasSubstr("longer than the limit"));
}

TEST_F(Pmi1, AMissingFieldIsNamed) {
    EXPECT_EQ(ask("cmd=put value=v\n"), "error: 'put' lacks its 'key'");
}

TEST_F(Pmi1, ASpawnOfTwoBlocksIsAnsweredOnceWhicheverWayArgumentsAreNumbered) {
    EXPECT_EQ(ask("mcmd=spawn\nnprocs=2\nexecname=a\ntotspawns=2\nspawnssofar=1\narg1=x y\n"
                  "arg2=z\nargcnt=2\npreput_num=1\npreput_key_0=PORT\npreput_val_0=p\nendcmd\n"),
              "");
    EXPECT_EQ(ask("mcmd=spawn\nnprocs=1\nexecname=b\ntotspawns=2\nspawnssofar=2\nargcnt=1\narg0=w\n"
                  "info_num=1\ninfo_key_0=host\ninfo_val_0=n1,n2\nendcmd\n"),
              "cmd=spawn_result rc=0\n");
    const auto& apps = host.spawned.child.apps;
    ASSERT_EQ(apps.size(), 2U);
    EXPECT_THAT(apps[0].arguments, ElementsAre("a", "x y", "z"));
    EXPECT_THAT(apps[1].arguments, ElementsAre("b", "w"));
    EXPECT_THAT(apps[1].hosts, ElementsAre("n1", "n2"));
    EXPECT_EQ(host.spawned.child.keys, (Environment{{"PORT", "p"}}));
}

TEST_F(Pmi1, AnAbortNeverTurnsAFailureIntoSuccess) {
    ask("cmd=abort exitcode=256 message=no \x1b[2J luck\n");
    EXPECT_EQ(host.notices.at(0).exit_code, 1);
    EXPECT_THAT(host.notices.at(0).text, HasSubstr("code 256: no \\x1b[2J luck"));
}

TEST_F(Pmi2, RepliesCarryTheirThreadsAndMayOvertakeEachOther) {
    EXPECT_EQ(ask2("cmd=info-getnodeattr;thrid=1;key=k;wait=TRUE;"), "");
    EXPECT_EQ(ask2("cmd=kvs-get;thrid=2;key=k;"), "cmd=kvs-get-response;thrid=2;rc=0;found=FALSE;");
    host.held.at(0)({Status::ok, "v"});
    EXPECT_THAT(host.output, HasSubstr("thrid=1;rc=0;found=TRUE;value=v;"));
}

TEST_F(Pmi2, ADoubledSemicolonIsOneInTheStore) {
    ask2("cmd=kvs-put;key=k;value=a;;b;;;");
    EXPECT_EQ(host.values["k"], "a;b;");
    EXPECT_THAT(ask2("cmd=kvs-get;key=k;"), HasSubstr("value=a;;b;;;"));
}

TEST_F(Pmi2, ASpawnKeepsEachProgramsRepeatedKeysApart) {
    EXPECT_EQ(ask2("cmd=spawn;ncmds=2;preputcount=1;ppkey0=k;ppval0=v;subcmd=a;maxprocs=2;argc=1;"
                   "argv0=x;subcmd=b;maxprocs=1;argc=1;argv0=y;infokey0=wdir;infoval0=/w;"),
              "cmd=spawn-response;rc=0;jobid=child;errcodes=0,0,0;");
    const auto& apps = host.spawned.child.apps;
    EXPECT_THAT(apps.at(0).arguments, ElementsAre("a", "x"));
    EXPECT_THAT(apps.at(1).arguments, ElementsAre("b", "y"));
    EXPECT_EQ(apps.at(1).folder, "/w");
}

TEST_F(Pmi2, ABadLengthIsAnError) {
    EXPECT_THAT(ask("-1    cmd=x;"), HasSubstr("does not start with a length"));
}

TEST_F(Pmi2, OpenRequestsAreBounded) {
    const std::string wait = "cmd=info-getnodeattr;key=k;wait=TRUE;";
    for (size_t i = 0; i < kMaxOpenRequests; ++i) ASSERT_EQ(ask2(wait), "");
    EXPECT_THAT(ask2(wait), HasSubstr("await their replies"));
}

TEST_F(Pmi2, AnotherProgramMayStartAfterAFinalize) {
    ask2("cmd=finalize;");
    EXPECT_EQ(host.state, RankState::finalized);
    EXPECT_THAT(ask("cmd=init pmi_version=1\n"), HasSubstr("rc=0"));
}

TEST(PmixFraming, MessagesAreFoundAndALongOneIsCutShort) {
    const auto frame = [](const std::string& body) {
        const uint32_t length = __builtin_bswap32(body.size());
        return encode(uint64_t{0}, length, uint32_t{0}) + body;
    };
    const std::string bytes =
        frame("one") + frame("") + frame(std::string(2 << 20, 'x')) + frame("last");
    PmixFramer framer;
    std::vector<size_t> sizes;
    for (size_t at = 0; at < bytes.size(); at += 4099) {
        ASSERT_TRUE(framer.feed(bytes.substr(at, 4099), [&](uint32_t, std::string_view body) {
            sizes.push_back(body.size());
        }));
    }
    EXPECT_THAT(sizes, ElementsAre(3, 0, PmixFramer::kKeptBytes, 4));
}

TEST(PmixFraming, ALengthPastTheLimitIsRefusedAtItsHeader) {
    const auto fed =
        PmixFramer().feed(std::string(16, '\xff'), [](uint32_t, std::string_view) { FAIL(); });
    ASSERT_FALSE(fed);
    EXPECT_THAT(fed.error().message, testing::HasSubstr("4294967295 bytes pass the limit"));
}

}  // namespace
}  // namespace berth::pmi
