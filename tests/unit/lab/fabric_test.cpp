#include "contrib/lab/hfi/fabric.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>

#include "common/file.hpp"
#include "tests/unit/lab/psm2_side.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth::lab {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr uid_t kUser = 1000;
constexpr uint32_t kVersion = HFI1_USER_SWMAJOR << 16;

// A process that has asked for a context.
struct Holder {
    Fd fd;
    int error = 0;
    hfi1_ctxt_info info{};
    std::shared_ptr<ContextMemory> memory;
};

// One HFI with LID 1 and two contexts.
class AFabric : public testing::Test {
  protected:
    void SetUp() override { ASSERT_TRUE(fabric.add({0, 1, 2, device, free})); }

    Holder open(hfi1_user_info user = {kVersion}, uid_t uid = kUser) {
        Holder holder{Fd(::open(device.c_str(), O_RDWR))};
        const int fd = holder.fd.get();
        holder.error = fabric.ioctl(fd, uid, {HFI1_IOCTL_ASSIGN_CTXT, user}).error;
        if (holder.error != 0) return holder;
        holder.info = fabric.ioctl(fd, uid, {HFI1_IOCTL_CTXT_INFO}).output.context;
        const auto base = fabric.ioctl(fd, uid, {HFI1_IOCTL_USER_INFO}).output.base;
        void* memory = ::mmap(nullptr, sizeof(ContextMemory), PROT_READ | PROT_WRITE, MAP_SHARED,
                              fd, static_cast<off_t>(base.sc_credits_addr));
        holder.memory.reset(static_cast<ContextMemory*>(memory),
                            [](void* mapped) { ::munmap(mapped, sizeof(ContextMemory)); });
        return holder;
    }

    std::string free_count() {
        EXPECT_TRUE(fabric.settle());
        return read_file(free, 16).value_or("");
    }

    ScratchFolder folder;
    std::string device = folder.write("device", "");
    std::string free = folder.write("free", "");
    Fabric fabric;
};

TEST_F(AFabric, IsBusyWhenEveryContextIsHeld) {
    const Holder first = open();
    Holder second = open();
    EXPECT_EQ(free_count(), "0\n");
    EXPECT_EQ(open().error, EBUSY);
    second = {};
    EXPECT_EQ(open().error, 0);
}

TEST_F(AFabric, FreesASharedContextWithItsLastSharer) {
    const hfi1_user_info pair{.userversion = kVersion, .subctxt_cnt = 2};
    Holder first = open(pair);
    Holder second = open(pair);
    EXPECT_EQ(second.info.ctxt, first.info.ctxt);
    EXPECT_EQ(second.info.subctxt, 1);
    EXPECT_EQ(open(pair).error, EBUSY);
    first = {};
    EXPECT_EQ(free_count(), "1\n");
    second = {};
    EXPECT_EQ(free_count(), "2\n");
    EXPECT_FALSE(fabric.has_open_contexts());
}

TEST_F(AFabric, SharesOnlyWithinOneKeyGroupSizeAndUser) {
    const Holder first = open({kVersion, 0, 2, 0, {1}});
    EXPECT_NE(open({kVersion, 0, 2, 0, {2}}).info.ctxt, first.info.ctxt);
    EXPECT_NE(open({kVersion, 0, 2, 1, {1}}).info.ctxt, first.info.ctxt);
    EXPECT_NE(open({kVersion, 0, 3, 0, {1}}).info.ctxt, first.info.ctxt);
    EXPECT_NE(open({kVersion, 0, 2, 0, {1}}, kUser + 1).info.ctxt, first.info.ctxt);
    EXPECT_EQ(open({kVersion, 0, 2, 0, {1}}).info.ctxt, first.info.ctxt);
}

TEST_F(AFabric, RefusesWhatTheRealDriverRefuses) {
    EXPECT_EQ(open({kVersion + (1 << 16)}).error, ENODEV);
    const Holder unassigned = open({.userversion = kVersion, .subctxt_cnt = 9});
    EXPECT_EQ(unassigned.error, EINVAL);
    EXPECT_EQ(fabric.ioctl(unassigned.fd.get(), kUser, {HFI1_IOCTL_CTXT_INFO}).error, EINVAL);
    EXPECT_EQ(fabric.ioctl(open().fd.get(), kUser, {HFI1_IOCTL_ASSIGN_CTXT, {kVersion}}).error,
              EINVAL);
    EXPECT_EQ(fabric.ioctl(STDERR_FILENO, kUser, {HFI1_IOCTL_GET_VERS}).error, ENOTTY);
}

TEST_F(AFabric, DeliversTheLastPacketsOfAHolderThatHasGone) {
    Holder sender = open();
    const Holder receiver = open();
    Psm2Side sending(*sender.memory);
    sending.send(numbered_packet(1, 1, 9, receiver.info.ctxt));  // No such LID.
    sending.send(numbered_packet(2, 1, 1, 99));                  // No such context.
    sending.send(numbered_packet(3, 1, 1, receiver.info.ctxt));
    sender = {};
    EXPECT_EQ(free_count(), "1\n");
    EXPECT_THAT(Psm2Side(*receiver.memory).receive(), ElementsAre(3));
}

TEST_F(AFabric, KeepsOneUsersPacketsFromAnother) {
    const Holder sender = open();
    const Holder receiver = open({kVersion}, kUser + 1);
    Psm2Side(*sender.memory).send(numbered_packet(1, 0, 1, receiver.info.ctxt));
    EXPECT_TRUE(fabric.move_packets());
    EXPECT_THAT(Psm2Side(*receiver.memory).receive(), IsEmpty());
}

TEST_F(AFabric, GivesANewHolderNothingOfTheLastOnes) {
    const Holder sender = open();
    Holder receiver = open();
    Psm2Side sending(*sender.memory);
    for (size_t n = 0; n < 2 * kEagerBuffers; ++n) {
        sending.send(numbered_packet(n, 1, 1, receiver.info.ctxt));
    }
    fabric.move_packets();
    receiver = {};
    receiver = open();
    sending.send(numbered_packet(1000, 1, 1, receiver.info.ctxt));
    fabric.move_packets();
    EXPECT_THAT(Psm2Side(*receiver.memory).receive(), ElementsAre(1000));
}

}  // namespace
}  // namespace berth::lab
