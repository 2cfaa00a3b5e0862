#include <functional>
#include <vector>

#include "tests/unit/provider/two_ports.hpp"

namespace berth {
namespace {

// Those of libfabric's own that are layered on it count too.
std::vector<std::string> offers_of_berth(const fi_info* hints) {
    fi_info* first = nullptr;
    fi_getinfo(rig::kVersion, nullptr, nullptr, 0, hints, &first);
    const rig::Owner<fi_info> list(first);
    std::vector<std::string> names;
    for (const fi_info* each = first; each != nullptr; each = each->next) {
        if (std::strstr(each->fabric_attr->prov_name, "berth") != nullptr)
            names.emplace_back(each->fabric_attr->prov_name);
    }
    return names;
}

TEST(ProviderInfo, ItIsOfferedOnceAndOnlyToHintsThatNameIt) {
    EXPECT_EQ(offers_of_berth(rig::hints_for("berth").get()), std::vector<std::string>{"berth"});
    EXPECT_TRUE(offers_of_berth(nullptr).empty());
    EXPECT_TRUE(offers_of_berth(rig::hints_for(nullptr).get()).empty());
    EXPECT_TRUE(offers_of_berth(rig::hints_for("^tcp").get()).empty());
}

TEST(ProviderInfo, ItIsNotOfferedForWhatItLacks) {
    const std::vector<std::function<void(fi_info&)>> wishes{
        [](fi_info& hints) { hints.ep_attr->type = FI_EP_MSG; },
        [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = 2; },
        [](fi_info& hints) { hints.caps = FI_TAGGED | FI_HMEM; },
        [](fi_info& hints) { hints.caps = FI_RMA | FI_RMA_EVENT; },
        [](fi_info& hints) { hints.caps = FI_RMA | FI_FENCE; },
        [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IN; },
        [](fi_info& hints) { hints.tx_attr->inject_size = 193; },
        [](fi_info& hints) { hints.tx_attr->msg_order = FI_ORDER_SAW; },
        [](fi_info& hints) { hints.domain_attr->data_progress = FI_PROGRESS_AUTO; }};
    for (size_t i = 0; i < wishes.size(); ++i) {
        const auto hints = rig::hints_for("berth");
        wishes[i](*hints);
        EXPECT_TRUE(offers_of_berth(hints.get()).empty()) << "wish " << i;
    }
}

}  // namespace
}  // namespace berth
