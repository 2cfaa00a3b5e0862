#include <gmock/gmock.h>
#include <sys/socket.h>

#include <thread>

#include "common/subprocess.hpp"
#include "pmi_server/pmix/client_check.hpp"
#include "rendezvous/net/tcp.hpp"

namespace berth::pmi {
namespace {

// Against a stand-in for the library's listener, which takes one call and hangs up.
Result<> test_client_check_with(bool hooked) {
    const Fd port = listen_on("127.0.0.1", {}).value();
    const std::jthread library([&] {
        await_readable(port.get(), std::chrono::steady_clock::now() + std::chrono::minutes(1));
        const Fd call(::accept4(port.get(), nullptr, nullptr, 0));
        EXPECT_TRUE(!hooked || admit_client(call.get()));
    });
    return test_client_check(
        fmt::format("agents.7.0.1;tcp4://127.0.0.1:{}", local_host_port(port.get()).port));
}

TEST(TheCheckOfPmixClients, PassesItsOwnTestOnlyIfTheLibraryCallsIt) {
    EXPECT_TRUE(test_client_check_with(true));
    const auto unhooked = test_client_check_with(false);
    ASSERT_FALSE(unhooked);
    EXPECT_THAT(unhooked.error().message, testing::HasSubstr("could not keep others out"));
}

TEST(TheCheckOfPmixClients, FailsItsOwnTestIfTheLibraryHasNoTcpPort) {
    EXPECT_FALSE(test_client_check("agents.7.0.1;usock:/tmp/pmix"));
}

}  // namespace
}  // namespace berth::pmi
