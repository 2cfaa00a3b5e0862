#include "tests/unit/provider/two_ports.hpp"

namespace berth {
namespace {

struct ProviderOneSided : TwoPorts {
    static constexpr uint64_t kKey = 0xfedc'ba98'7654'3210;

    int write(const std::string& text, uint64_t offset, uint64_t key = kKey) {
        MUST(fi_write(near.ep(), text.data(), text.size(), nullptr, far_address, offset, key,
                      nullptr));
        return near.next().err;
    }

    std::string bytes = "........";
};

TEST_F(ProviderOneSided, AReadSeesTheWriteBeforeItAndBothAreCounted) {
    const auto region = domain.expose(bytes.data(), bytes.size(), kKey);
    std::string text = "abc", copy(4, ' ');
    MUST(fi_inject_write(near.ep(), text.data(), 3, far_address, 5, kKey));
    text = "xyz";
    MUST(fi_read(near.ep(), copy.data(), 4, nullptr, far_address, 4, kKey, &context));
    const rig::Completion done = near.next();
    EXPECT_EQ(done.op_context, &context);
    EXPECT_EQ(done.flags, FI_RMA | FI_READ);
    EXPECT_EQ(copy, ".abc");
    EXPECT_EQ(fi_cntr_wait(near.counter.get(), 2, -1), 0);
    EXPECT_EQ(fi_cntr_wait(near.counter.get(), 3, 1), -FI_ETIMEDOUT);
}

TEST_F(ProviderOneSided, AWriteThatNoRegionAllowsFailsAndChangesNothing) {
    auto region = domain.expose(bytes.data(), 4, kKey);
    const auto read_only = domain.expose(bytes.data(), 4, 1, FI_REMOTE_READ);
    EXPECT_EQ(write("ab", 3), FI_EACCES);
    EXPECT_EQ(write("ab", UINT64_MAX), FI_EACCES);
    EXPECT_EQ(write("ab", 0, 1), FI_EACCES);
    region.reset();
    EXPECT_EQ(write("ab", 0), FI_EACCES);
    EXPECT_EQ(bytes, "........");
    EXPECT_EQ(fi_cntr_readerr(near.counter.get()), 4U);
}

TEST_F(ProviderOneSided, ALoopOfWritesThatReadsNoQueueStillGetsThemDone) {
    const auto region = domain.expose(bytes.data(), bytes.size(), kKey);
    for (int left = 20'000; left > 0;) {
        const ssize_t result = fi_inject_write(near.ep(), "abc", 3, far_address, 0, kKey);
        ASSERT_TRUE(result == 0 || result == -FI_EAGAIN) << result;
        if (result == 0) --left;
    }
    EXPECT_EQ(bytes, "abc.....");
}

TEST_F(ProviderOneSided, AKeyServesOneRegionAtATime) {
    auto region = domain.expose(bytes.data(), 4, kKey);
    EXPECT_THROW(domain.expose(&bytes[4], 4, kKey), std::runtime_error);
    region.reset();
    region = domain.expose(&bytes[4], 4, kKey);
    EXPECT_EQ(write("ab", 0), 0);
    EXPECT_EQ(bytes, "....ab..");
}

TEST_F(ProviderOneSided, EachAtomicGivesTheOldValueAndLeavesItsNeighbourAlone) {
    std::array<uint32_t, 2> words{};
    const auto region = domain.expose(words.data(), sizeof words, kKey);
    const uint32_t start = 0b1100, operand = 0b1010;
    for (const auto& [op, after] : {std::pair{FI_SUM, 0b10110U},
                                    {FI_BAND, 0b1000U},
                                    {FI_BOR, 0b1110U},
                                    {FI_BXOR, 0b0110U},
                                    {FI_ATOMIC_READ, start},
                                    {FI_ATOMIC_WRITE, operand},
                                    {FI_CSWAP, operand}}) {
        words = {start, 7};
        uint32_t before = 0;
        MUST(op == FI_CSWAP
                 ? fi_compare_atomic(near.ep(), &operand, 1, nullptr, &start, nullptr, &before,
                                     nullptr, far_address, 0, kKey, FI_UINT32, op, nullptr)
                 : fi_fetch_atomic(near.ep(), &operand, 1, nullptr, &before, nullptr, far_address,
                                   0, kKey, FI_UINT32, op, nullptr));
        EXPECT_EQ(near.next().flags, FI_ATOMIC | FI_READ);
        EXPECT_EQ(before, start);
        EXPECT_EQ(words, (std::array{after, 7U})) << op;
    }
}

TEST_F(ProviderOneSided, OtherAtomicsAreRefused) {
    size_t count = 0;
    EXPECT_EQ(fi_atomicvalid(near.ep(), FI_DOUBLE, FI_SUM, &count), -FI_EOPNOTSUPP);
    EXPECT_EQ(fi_atomicvalid(near.ep(), FI_INT64, FI_MAX, &count), -FI_EOPNOTSUPP);
    EXPECT_EQ(fi_inject_atomic(near.ep(), bytes.data(), 2, far_address, 0, kKey, FI_INT32, FI_SUM),
              -FI_EMSGSIZE);
}

}  // namespace
}  // namespace berth
