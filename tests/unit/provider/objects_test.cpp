#include <list>
#include <thread>

#include "tests/unit/provider/two_ports.hpp"

namespace berth {
namespace {

using ProviderObjects = TwoPorts;

TEST_F(ProviderObjects, ADamagedNameIsNotInserted) {
    for (size_t at = 0; at < far.name.size(); ++at) {
        rig::Name name = far.name;
        name[at] ^= 0x80;
        fi_addr_t address = 0;
        EXPECT_EQ(fi_av_insert(domain.addresses.get(), &name, 1, &address, 0, nullptr), 0) << at;
        EXPECT_EQ(address, FI_ADDR_NOTAVAIL);
    }
}

TEST_F(ProviderObjects, ARemovedAddressIsInvalidUntilItsPlaceIsTakenAgain) {
    MUST(fi_av_remove(domain.addresses.get(), &near_address, 1, 0));
    EXPECT_EQ(fi_inject(far.ep(), "", 0, near_address), -FI_EINVAL);
    const rig::Port third(domain);
    EXPECT_EQ(domain.insert(third.name), near_address);
    rig::Name name{};
    size_t size = name.size();
    MUST(fi_av_lookup(domain.addresses.get(), near_address, &name, &size));
    EXPECT_EQ(name, third.name);
}

TEST_F(ProviderObjects, WhatIsInUseDoesNotClose) {
    for (fid* each : {&near.queue->fid, &near.counter->fid, &domain.addresses->fid,
                      &domain.domain->fid, &domain.fabric->fid}) {
        EXPECT_EQ(fi_close(each), -FI_EBUSY);
    }
}

TEST_F(ProviderObjects, The33rdEndpointIsRefusedUntilOneCloses) {
    std::list<rig::Port> ports;
    for (int open = 2; open < 32; ++open) ports.emplace_back(domain);
    EXPECT_THROW(ports.emplace_back(domain), std::runtime_error);
    ports.pop_front();
    EXPECT_NO_THROW(ports.emplace_back(domain));
}

TEST_F(ProviderObjects, TheBuffersOfAClosedEndpointAreLeftAlone) {
    char letter = '.';
    MUST(fi_recv(far.ep(), &letter, 1, nullptr, FI_ADDR_UNSPEC, nullptr));
    far.endpoint.reset();
    MUST(fi_inject(near.ep(), "x", 1, far_address));
    MUST(fi_inject(near.ep(), "", 0, near_address));
    MUST(fi_recv(near.ep(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
    EXPECT_EQ(near.next().err, 0);
    EXPECT_EQ(letter, '.');
    EXPECT_FALSE(far.poll());
}

TEST_F(ProviderObjects, ABlockedReaderWakesForAnotherThreadsMessageOrSignal) {
    MUST(fi_recv(far.ep(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, &context));
    EXPECT_FALSE(far.poll(10));
    const std::jthread sender([&] { MUST(fi_inject(near.ep(), "", 0, far_address)); });
    EXPECT_EQ(far.next().op_context, &context);
    const std::jthread signaller([&] { MUST(fi_cq_signal(far.queue.get())); });
    EXPECT_FALSE(far.poll(-1));
}

}  // namespace
}  // namespace berth
