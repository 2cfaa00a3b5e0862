#include "cli/doctor/doctor.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "cli/doctor/fabric_checks.hpp"
#include "cli/doctor/hook_checks.hpp"
#include "cli/doctor/plugin_checks.hpp"
#include "cli/doctor/scheduler_checks.hpp"
#include "tests/unit/cli/support.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth::cli {

class Doctor : public testing::Test {
  protected:
    static std::string said(const Findings& findings) { return doctor_answer(findings, {}).text; }

    void configure(const std::vector<std::string>& words) {
        site.plugstack.berth = {"plugstack.conf:1", false, "spank_berth.so", words};
        site.policy = SitePolicy(words);
    }

    void read_slurm(const std::string& lines) {
        const auto file = folder.write("slurm.conf", "NodeName=n[0-1] CPUs=16\n" + lines);
        site.slurm = read_slurm_conf(file, "n0").value();
    }

    ScratchFolder folder;
    Site site{.node = "n0"};
    LocalNode fabric{.devices = {hfi_with(6)}, .cores = 16};
};

TEST_F(Doctor, GivesTheLinesThatMendTooFewContexts) {
    configure({"keep_free=1"});
    EXPECT_THAT(
        said(check_contexts(fabric, site)),
        AllOf(HasSubstr("warning contexts: only 5 contexts for 16 cores, after keep_free=1"),
              HasSubstr("options hfi1 num_user_contexts=17"),
              HasSubstr("NodeName=n0 Name=hfi Count=5 Flags=CountOnly")));
    fabric.devices.push_back(hfi_with(6, 1));
    EXPECT_THAT(said(check_contexts(fabric, site)), HasSubstr("num_user_contexts=9"));
    configure({"keep_free=6"});
    EXPECT_THAT(said(check_contexts(fabric, site)),
                HasSubstr("error   contexts: keep_free=6 leaves jobs none"));
}

TEST_F(Doctor, AsksNoMoreContextsThanTheChipHas) {
    fabric = {.devices = {hfi_with(150)}, .cores = 192};
    EXPECT_EQ(check_contexts(fabric, site).at(0).level, Level::ok);
}

TEST_F(Doctor, ComparesTheGresWithTheDevices) {
    site.slurm.partitions = {{"batch", {}}, {"debug", {}}};
    for (const char* word : {"gres@debug=opa", "gres=opa"}) {
        configure({word});
        EXPECT_THAT(said(check_gres(fabric, site)), HasSubstr("not in GresTypes"));
    }
    site.slurm.settings["grestypes"] = "gpu,opa";
    for (const auto& [count, level] :
         {std::pair{0, Level::error}, {5, Level::warning}, {6, Level::ok}, {7, Level::error}}) {
        site.slurm.node = {.gres = {{"opa", count}}};
        EXPECT_EQ(check_gres(fabric, site).at(0).level, level) << count;
    }
    EXPECT_THAT(said(check_gres({}, site)), HasSubstr("it has no HFI"));
}

TEST_F(Doctor, WarnsThatASuspendedJobKeepsItsContextsUnlessThereAreEnough) {
    read_slurm(
        "PreemptMode=suspend,gang\nPartitionName=low Nodes=ALL\n"
        "PartitionName=high Nodes=ALL PreemptMode=OFF OverSubscribe=FORCE:2\n");
    ASSERT_EQ(check_preempt(fabric, site).size(), 1);
    EXPECT_THAT(said(check_preempt(fabric, site)),
                AllOf(HasSubstr("warning preempt: with PreemptMode=SUSPEND in partition low, a "
                                "suspended job keeps what it has open or was promised"),
                      HasSubstr("num_user_contexts=32"), HasSubstr("Or set PreemptMode=REQUEUE")));
    fabric.devices = {hfi_with(32)};
    EXPECT_EQ(check_preempt(fabric, site).at(0).level, Level::ok);
    fabric.cores = 128;
    EXPECT_THAT(said(check_preempt(fabric, site)),
                AllOf(Not(HasSubstr("num_user_contexts")), HasSubstr("Set PreemptMode=REQUEUE")));
}

TEST_F(Doctor, TakesAPartitionsPreemptModeOverTheClustersAndKnowsGangScheduling) {
    read_slurm(
        "PreemptMode=REQUEUE,GANG\nPartitionName=a Nodes=ALL PreemptMode=SUSPEND\n"
        "PartitionName=b Nodes=ALL OverSubscribe=FORCE:3\nPartitionName=c Nodes=ALL\n");
    EXPECT_THAT(said(check_preempt(fabric, site)),
                AllOf(HasSubstr("PreemptMode=SUSPEND in partition a, a suspended"),
                      HasSubstr("PreemptMode=GANG in partition b, a job keeps"),
                      HasSubstr("3 jobs on 16 cores may want 48 contexts, and this node has 6")));
    read_slurm("PreemptMode=CANCEL\nPartitionName=a Nodes=ALL OverSubscribe=FORCE\n");
    EXPECT_TRUE(check_preempt(fabric, site).empty());
}

TEST_F(Doctor, FindsOverSubscribeInTheDefaultsAndOnlyInThisNodesPartitions) {
    read_slurm(
        "NodeSet=fast Feature=opa\nPartitionName=before Nodes=ALL\n"
        "PartitionName=DEFAULT Nodes=n[0-1] OverSubscribe=YES\nPartitionName=a\n"
        "PartitionName=b Nodes=fast Shared=FORCE:2\nPartitionName=elsewhere Nodes=n1\n"
        "PartitionName=no Shared=NO\nPartitionName=one OverSubscribe=FORCE:1\n"
        "PartitionName=whole OverSubscribe=EXCLUSIVE\n");
    EXPECT_THAT(said(check_oversubscribe(fabric, site)),
                AllOf(HasSubstr("warning oversubscribe: with OverSubscribe in partition a, b, the"),
                      HasSubstr("4 jobs on 16 cores")));
    EXPECT_TRUE(check_oversubscribe({}, site).empty());
    EXPECT_EQ(check_oversubscribe({.devices = {{.name = "mlx5_0"}}}, site).at(0).level, Level::ok);
    configure({"gres@a=hfi"});
    EXPECT_EQ(check_oversubscribe(fabric, site).at(0).level, Level::warning);
    configure({"gres=hfi"});
    EXPECT_EQ(check_oversubscribe(fabric, site).at(0).level, Level::ok);
}

TEST_F(Doctor, WantsPortsForAStepOnEachCore) {
    configure({});
    EXPECT_TRUE(check_ports(fabric, site).empty());
    read_slurm("SrunPortRange=65500-65529\n");
    EXPECT_THAT(said(check_ports(fabric, site)),
                AllOf(HasSubstr("warning ports: SrunPortRange has 30 ports: enough for 5 steps"),
                      HasSubstr("SrunPortRange=65440-65535")));
    read_slurm("SrunPortRange=60000-60095\n");
    EXPECT_EQ(check_ports(fabric, site).at(0).level, Level::ok);
}

TEST_F(Doctor, SaysWhenTheControllerIsAsked) {
    read_slurm("PartitionName=a Nodes=ALL\nPartitionName=b Nodes=ALL\n");
    configure({"mode=observe", "mode@a=manage"});
    EXPECT_TRUE(check_controller(site).empty());
    configure({"mode=observe", "mode@a=enforce"});
    EXPECT_THAT(said(check_controller(site)), HasSubstr("a job in partition b is held"));
    configure({"gres=hfi"});
    EXPECT_THAT(said(check_controller(site)), HasSubstr("without PrologFlags=Contain"));
    read_slurm("PrologFlags=Alloc,contain\nPartitionName=a Nodes=ALL\n");
    EXPECT_TRUE(check_controller(site).empty());
}

TEST_F(Doctor, TellsTheClaimHookFromARealLibpsm2) {
    const std::string claim = folder.path() + "/claim";
    const auto install = [&](const char* symbol, mode_t mode) {
        std::filesystem::create_directory(claim);
        const std::string file =
            folder.write("claim/libpsm2.so.2", std::string("\177ELF") + symbol);
        ASSERT_EQ(::chmod(file.c_str(), mode), 0);
    };
    const auto hook = [&](bool has_hfi) { return check_hook(folder.path(), has_hfi).at(0).level; };
    const auto real = [&] {
        return said(check_real_psm2({{"LD_LIBRARY_PATH", "/none:" + claim}}));
    };
    EXPECT_EQ(hook(true), Level::error);
    EXPECT_EQ(hook(false), Level::warning);
    install("berth_claim_hook", 0600);
    EXPECT_EQ(hook(true), Level::error);
    install("berth_claim_hook", 0644);
    EXPECT_EQ(hook(true), Level::ok);
    EXPECT_THAT(real(), Not(HasSubstr(claim)));
    install("psm2_init", 0644);
    EXPECT_EQ(hook(true), Level::error);
    EXPECT_THAT(real(), HasSubstr("the real libpsm2 is " + claim));
}

TEST_F(Doctor, TakesAnUncabledSecondHcaLightlyAndAMissingDriverNot) {
    fabric.devices.push_back({.name = "mlx5_1", .active = false});
    fabric.devices.push_back({.name = "hfi1_1", .hfi = true, .unit = 1, .active = false});
    EXPECT_EQ(doctor_answer(check_devices(fabric), {}).status, 1);
    EXPECT_THAT(said(check_devices({.unbound_hfis = {"0000:18:00.0"}})),
                HasSubstr("error   devices: the HFI at 0000:18:00.0 has no driver"));
}

TEST_F(Doctor, MindsTheShellsLockedMemoryOnlyIfSlurmHandsItOn) {
    fabric.own_limit = 65536;
    EXPECT_THAT(said(check_locked_memory(fabric, site)),
                HasSubstr("is 64 KiB, and each rank needs at least 4096 KiB"));
    site.slurm.settings["propagateresourcelimitsexcept"] = "CORE,MEMLOCK";
    EXPECT_EQ(check_locked_memory(fabric, site).at(0).level, Level::ok);
    fabric.slurmd_limit = 65536;
    EXPECT_THAT(said(check_locked_memory(fabric, site)), HasSubstr("LimitMEMLOCK=infinity"));
}

TEST_F(Doctor, NamesABadKeyAndAnUnknownPartition) {
    site.slurm.partitions["debug"] = {};
    configure({"max_shar=2", "mode@debug=manage", "mode@dbug=manage"});
    const Findings found = check_policy(site);
    ASSERT_EQ(found.size(), 2);
    EXPECT_THAT(said(found), AllOf(HasSubstr("no key 'max_shar'"),
                                   HasSubstr("mode@dbug=manage names a partition")));
}

TEST_F(Doctor, ExitsWithTheGravestLevelThatItShows) {
    const Findings found{
        {Level::ok, "log"}, {Level::warning, "contexts"}, {Level::error, "ledger"}};
    EXPECT_EQ(doctor_answer(found, {}).status, 2);
    EXPECT_EQ(doctor_answer(found, {.skip = {"ledger"}}).status, 1);
    EXPECT_EQ(doctor_answer(found, {.only = {"log", "contexts"}}).status, 1);
    const Answer answer = doctor_answer(found, {.skip = {"ledger"}, .errors_only = true});
    EXPECT_EQ(answer.status, 0);
    EXPECT_EQ(answer.text, "");
}

TEST_F(Doctor, FindsNoPluginVersionInOtherOrCutFiles) {
    const std::string program = read_file("/bin/sh", 64 << 20).value();
    for (size_t size = 0; size <= program.size(); size += 1 + size / 2) {
        EXPECT_FALSE(plugin_version_in(std::string_view(program).substr(0, size)));
    }
    EXPECT_FALSE(plugin_version_in(program));
}

}  // namespace berth::cli
