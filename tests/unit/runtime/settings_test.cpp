#include "runtime/settings.hpp"

#include <gmock/gmock.h>

namespace berth::runtime {
namespace {

TEST(RuntimeSettings, AreReadAsPeopleWriteThem) {
    const RuntimeSettings settings = settings_from({{"BERTH_TRANSPORTS", " Verbs, SHM\r"},
                                                    {"BERTH_IDLE", "Sleep"},
                                                    {"BERTH_STALL_SECONDS", "5 "},
                                                    {"BERTH_QPS", ""},
                                                    {"BERTH_SHM_SINGLE_COPY", "0"}})
                                         .value();
    EXPECT_EQ(settings.transports.value_or(Kinds()).names(), "shm,verbs");
    EXPECT_EQ(settings.idling, transport::Idling::kSleep);
    EXPECT_EQ(settings.stall, std::chrono::seconds(5));
    EXPECT_FALSE(settings.qps);
    EXPECT_FALSE(settings.single_copy);
}

TEST(RuntimeSettings, ThatAreWrongAreNamed) {
    for (const auto& [name, value] : Environment{{"BERTH_TRANSPORTS", "shm,ucx"},
                                                 {"BERTH_IDLE", "nap"},
                                                 {"BERTH_STALL_SECONDS", "-1"},
                                                 {"BERTH_QPS", "0"},
                                                 {"BERTH_ENDPOINT_QPS", "99999999999"},
                                                 {"BERTH_QUIET", "maybe"}}) {
        const auto settings = settings_from({{name, value}});
        ASSERT_FALSE(settings) << name;
        EXPECT_EQ(settings.error().code, Code::kInvalid);
        EXPECT_THAT(settings.error().message,
                    testing::StartsWith(fmt::format("{}={} is not ", name, value)));
    }
}

}  // namespace
}  // namespace berth::runtime
