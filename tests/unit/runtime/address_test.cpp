#include "runtime/alone/address.hpp"

#include <gmock/gmock.h>

#include "tests/unit/dice.hpp"

namespace berth::runtime {
namespace {

// Nodes, keys and domains come from small sets, so that two addresses often share one.
AloneAddress random_address(Dice& dice) {
    const auto wide = [&] { return 0x9e3779b97f4a7c15 * dice.between(0, 1 << 30); };
    AloneAddress address{wide(), dice.one_in(4) ? AloneAddress::kNoRank : dice.between(0, 1 << 22),
                         static_cast<uint16_t>(dice.between(0, 2)), Kinds(dice.between(0, 15))};
    address.shm_domain = dice.between(0, 1);
    address.shm_segment = dice.between(0, 1 << 30);
    address.psm2_id = wide();
    address.psm2_key = dice.between(0, 1);
    address.queue_pair = dice.between(0, (1 << 24) - 1);
    address.lid = dice.one_in(2) ? 0 : dice.between(1, UINT16_MAX);
    address.mtu = 256 << dice.between(0, 4);
    for (uint8_t& byte : address.gid) byte = dice.between(0, 255);
    if (address.kinds.has(Kind::kTcp) || dice.one_in(2)) {
        auto& place = address.place.emplace(
            transport::tcp::Place{AF_INET, static_cast<uint16_t>(dice.between(1, UINT16_MAX)), {}});
        place.host[0] = dice.one_in(3) ? 127 : 10;
        place.host[3] = dice.between(1, 2);
    }
    return address;
}

TEST(AloneAddress, ComesBackAsItWasPacked) {
    for (unsigned seed = 1; seed <= 2000; ++seed) {
        SCOPED_TRACE(seed);
        Dice dice(seed);
        const AloneAddress before = random_address(dice);
        const AloneAddress after = unpack(view(pack(before))).value();
        ASSERT_EQ(std::tie(after.secret, after.rank, after.node, after.kinds),
                  std::tie(before.secret, before.rank, before.node, before.kinds));
        for (const Kind kind : {Kind::kShm, Kind::kPsm2, Kind::kVerbs, Kind::kTcp})
            ASSERT_EQ(after.get(kind), before.get(kind));
    }
}

TEST(AloneAddress, IsRefusedWithAnyByteChanged) {
    for (unsigned seed = 1; seed <= 200; ++seed) {
        Dice dice(seed);
        const PackedAddress whole = pack(random_address(dice));
        for (size_t at = 0; at < whole.size(); ++at) {
            PackedAddress damaged = whole;
            damaged[at] = static_cast<char>(damaged[at] ^ dice.between(1, 255));
            const auto read = unpack(view(damaged));
            ASSERT_FALSE(read) << "seed " << seed << ", byte " << at;
            ASSERT_EQ(read.error().code, Code::kInvalid);
        }
    }
}

TEST(AloneAddress, IsNeverMadeOfChanceBytes) {
    Dice dice(1);
    for (int tries = 0; tries < 20'000; ++tries) {
        std::string bytes(dice.one_in(4) ? dice.between(0, 130) : sizeof(PackedAddress), 0);
        for (char& byte : bytes) byte = static_cast<char>(dice.between(0, 255));
        ASSERT_FALSE(unpack(bytes)) << "try " << tries;
    }
    EXPECT_FALSE(unpack(view(PackedAddress{})));
    EXPECT_EQ(unpack("abc").error().message, "an address has 63 bytes, and this has 3");
}

TEST(AloneAddress, IsRefusedIfItsTransportCouldNotUseIt) {
    EXPECT_FALSE(unpack(view(pack({.kinds = {Kind::kTcp}}))));
    for (const uint16_t mtu : {0, 768, 8192})
        EXPECT_FALSE(unpack(view(pack({.kinds = {Kind::kVerbs}, .mtu = mtu})))) << mtu;
}

TEST(AloneAddress, LeavesOutAnIpv6PlaceOnlyWhereItDoesNotFit) {
    const auto kept_of = [](Kinds kinds) {
        const transport::tcp::Place place{AF_INET6, 1, {0xfd}};
        return unpack(view(pack({.kinds = kinds, .mtu = 1024, .place = place})))->kinds.names();
    };
    EXPECT_EQ(kept_of({Kind::kShm, Kind::kPsm2, Kind::kTcp}), "shm,psm2,tcp");
    EXPECT_EQ(kept_of({Kind::kVerbs, Kind::kTcp}), "verbs,tcp");
    EXPECT_EQ(kept_of({Kind::kShm, Kind::kVerbs, Kind::kTcp}), "shm,verbs");
}

TEST(AloneAddress, GivesAContactThatHasNeitherItsSecretNorATransport) {
    const AloneAddress contact = contact_of({1, 7, 3, {Kind::kShm}});
    EXPECT_EQ(contact.secret, 0x616d8985de49e87cU);
    EXPECT_EQ(std::tuple(contact.rank, contact.node, contact.kinds), std::tuple(7, 3, Kinds()));
}

TEST(RouteBetween, IsTheSameFromBothEndsAndIsOneThatBothHave) {
    for (unsigned seed = 1; seed <= 5000; ++seed) {
        Dice dice(seed);
        const AloneAddress one = random_address(dice);
        const AloneAddress other = random_address(dice);
        const std::optional<Kind> route = route_between(one, other);
        ASSERT_EQ(route, route_between(other, one)) << seed;
        ASSERT_TRUE(!route || (one.kinds & other.kinds).has(*route)) << seed;
    }
}

TEST(RouteBetween, PassesOverATransportThatCannotJoinTheTwo) {
    AloneAddress one{.kinds = Kinds(15), .place = transport::tcp::Place{AF_INET, 1, {10, 0, 0, 1}}};
    AloneAddress other = one;
    EXPECT_EQ(route_between(one, other), Kind::kShm);
    other.node = 1;
    EXPECT_EQ(route_between(one, other), Kind::kPsm2);
    other.psm2_key = 1;
    EXPECT_EQ(route_between(one, other), Kind::kVerbs);
    other.lid = 1;
    EXPECT_EQ(route_between(one, other), Kind::kTcp);
    one.place = transport::tcp::Place{AF_INET, 1, {127, 0, 0, 1}};
    EXPECT_EQ(route_between(one, other), std::nullopt);
}

}  // namespace
}  // namespace berth::runtime
