#include "reservation/environment/device_settings.hpp"

#include <gmock/gmock.h>

namespace berth {

TEST(DeviceSettings, AListOfComponentsKeepsMpiOffOnlyTheDevicesThatItRulesOut) {
    struct Case {
        Environment user;
        bool off_hfi;
        bool off_verbs;
    };
    for (const auto& [user, off_hfi, off_verbs] :
         std::vector<Case>{{{}, false, false},
                           {{{"OMPI_MCA_pml", ""}}, false, false},
                           {{{"OMPI_MCA_pml", "cm"}}, false, false},
                           {{{"OMPI_MCA_pml", "^ucx"}}, false, false},
                           {{{"OMPI_MCA_pml", " UCX "}}, true, false},
                           {{{"OMPI_MCA_pml", "ob1"}, {"OMPI_MCA_btl", "self,tcp"}}, true, true},
                           {{{"OMPI_MCA_pml", "ob1"}, {"OMPI_MCA_btl", "^openib"}}, true, false},
                           {{{"OMPI_MCA_mtl", "^psm2"}}, false, false},
                           {{{"OMPI_MCA_mtl", "^psm2,ofi"}}, true, false},
                           {{{"FI_PROVIDER", "tcp"}}, true, true},
                           {{{"FI_PROVIDER", "verbs;ofi_rxm"}}, true, false},
                           {{{"FI_PROVIDER", "^psm2"}}, false, false},
                           {{{"I_MPI_OFI_PROVIDER", "psm2"}}, false, false},
                           {{{"I_MPI_FABRICS", "shm"}}, true, true},
                           {{{"I_MPI_FABRICS", "shm:ofi"}}, false, false},
                           {{{"UCX_TLS", "tcp,sm"}}, false, true},
                           {{{"UCX_TLS", "sm,rc_x"}}, false, false},
                           {{{"UCX_TLS", "^tcp"}}, false, false}}) {
        EXPECT_EQ(std::pair(keeps_off_hfi(user), keeps_off_verbs(user)),
                  std::pair(off_hfi, off_verbs))
            << testing::PrintToString(user);
    }
}

TEST(DeviceSettings, TheOfiBtlIsAllowedUnlessTheUsersListLeavesItOut) {
    for (const char* list : {"", "^openib", "self,ofi"})
        EXPECT_TRUE(allows_ofi_btl({{"OMPI_MCA_btl", list}})) << list;
    for (const char* list : {"^openib,ofi", "self,tcp"})
        EXPECT_FALSE(allows_ofi_btl({{"OMPI_MCA_btl", list}})) << list;
}

TEST(DeviceSettings, OnlyNamingThePsm2ProviderInsistsOnIt) {
    EXPECT_TRUE(insists_on_ofi_psm2({{"FI_PROVIDER", "psm2"}}));
    EXPECT_TRUE(insists_on_ofi_psm2({{"I_MPI_OFI_PROVIDER", "PSM2"}}));
    EXPECT_FALSE(insists_on_ofi_psm2({{"FI_PROVIDER", "^psm2"}}));
    EXPECT_FALSE(insists_on_ofi_psm2({}));
}

}  // namespace berth
