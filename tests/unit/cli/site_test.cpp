#include "cli/site/site.hpp"

#include "tests/unit/cli/support.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth::cli {

TEST(Plugstack, ReadsAsTheCleanOneHoweverItWasSaved) {
    const auto inner = as_people_save("optional /lib/spank_berth.so mode=observe keep_free=2\n");
    const auto outer = as_people_save("required other.so a=1\ninclude parts/*.conf\n");
    for (size_t form = 0; form < inner.size(); ++form) {
        const ScratchFolder folder;
        folder.write("parts/berth.conf", inner[form]);
        const auto line =
            read_plugstack(folder.write("plugstack.conf", outer[form])).value().berth.value();
        EXPECT_EQ(line.path, "/lib/spank_berth.so");
        EXPECT_THAT(line.words, ElementsAre("mode=observe", "keep_free=2"));
    }
}

TEST(Plugstack, SaysWhereSlurmReadsItOtherwise) {
    const std::string mark(kByteOrderMark);
    const std::string good = "optional spank_berth.so mode=manage\n";
    for (const auto& [text, level, message] :
         std::vector<std::tuple<std::string, Level, std::string>>{
             {mark + good, Level::error,
              ":1 starts with a byte order mark, so Slurm does not load Berth"},
             {fmt::format("{}# note\n{}", mark, good), Level::warning, "prints an error"},
             {"optional spank_berth.so\r\n", Level::error, "carriage return"},
             {"include inner\r\n", Level::error, "carriage return, so Slurm does not load Berth"},
             {good + "\r\n\r\n", Level::warning, ":2 ends with a carriage return"},
             {"Optional spank_berth.so\n", Level::error, "starts with 'Optional'"},
             {"spank_berth.so mode=manage\n", Level::error, "not a valid line"},
             {good + good, Level::error, ":2 loads Berth a second time"},
             {"optional spank_berth.so" + std::string(5000, ' ') + "wait=1\n", Level::error,
              "longer than"}}) {
        const ScratchFolder folder;
        folder.write("inner", good);
        const Findings found = read_plugstack(folder.write("outer", text)).value().findings;
        ASSERT_EQ(found.size(), 1) << printable(text);
        EXPECT_EQ(found[0].level, level) << printable(text);
        EXPECT_THAT(found[0].message, HasSubstr(message));
    }
}

TEST(Plugstack, AcceptsACarriageReturnAfterAKey) {
    const ScratchFolder folder;
    const auto file = folder.write("a", "# note\r\noptional spank_berth.so wait=1\r\n");
    EXPECT_TRUE(read_plugstack(file).value().findings.empty());
}

TEST(Plugstack, EndsALoopOfIncludes) {
    const ScratchFolder folder;
    EXPECT_THAT(error_of(read_plugstack(folder.write("a", "include a\n"))),
                HasSubstr("includes itself"));
    EXPECT_THAT(error_of(read_plugstack(folder.write("b", "include ./b\n"))),
                HasSubstr("includes itself"));
}

TEST(Site, FindsPlugstackBesideSlurmConfOrWhereThatSays) {
    const ScratchFolder folder;
    folder.write("plugstack.conf", "optional spank_berth.so wait=1\n");
    const std::string other = folder.write("other", "optional spank_berth.so wait=2\n");
    const auto wait_with = [&](const std::string& conf, const std::string& given) {
        return read_site({{"SLURM_CONF", folder.write("slurm.conf", conf)}}, given)
            .value()
            .policy.in("")
            .wait;
    };
    folder.write("lab.conf", "plugstackconfig = \"" + other + "\"\n");
    EXPECT_EQ(wait_with("#PlugStackConfig=/none\n", ""), 1);
    EXPECT_EQ(wait_with("ClusterName=lab\r\nInclude %c.conf\r\n", ""), 2);
    EXPECT_EQ(wait_with("", other), 2);
    EXPECT_THAT(error_of(read_site({}, folder.path() + "/none")), HasSubstr("No such file"));
}

TEST(SlurmConf, FindsANodeByItsHostAmongRangesAndDefaults) {
    const ScratchFolder folder;
    const auto file = folder.write("slurm.conf",
                                   "NodeName=DEFAULT Sockets=2 CoresPerSocket=18 ThreadsPerCore=2\n"
                                   "NodeName=a[1-3] NodeHostname=h[7-9].example.org \\\n  "
                                   "CoreSpecCount=2 Gres=gpu:v:2,hfi:34\n"
                                   "PartitionName=debug Nodes=ALL\n");
    const SlurmConf conf = read_slurm_conf(file, "h8").value();
    const SlurmNode node = conf.node.value();
    EXPECT_EQ(node.name, "a2");
    EXPECT_EQ(node.schedulable_cores, 34);
    EXPECT_EQ(node.gres, (Amounts{{"gpu", 2}, {"hfi", 34}}));
    EXPECT_THAT(conf.partitions, ElementsAre(testing::Key("debug")));
    EXPECT_FALSE(read_slurm_conf(file, "login").value().node);
}

TEST(SlurmNodes, ReadsScontrolsLineAndNotItsFreeText) {
    const SlurmNode node = slurm_node_from(settings_in(
        "NodeName=io CoresPerSocket=10  CPUEfctv=36 CPUTot=40 ActiveFeatures= "
        "Gres=gpu:2(S:0,1),hfi:1K "
        "NodeAddr=io-ib NodeHostName=io OS=Linux 6.1 #1 SMP Sockets=2 Boards=1 ThreadsPerCore=2 "
        "Reason=was Gres=hfi:3"));
    EXPECT_EQ(node.cores, 20);
    EXPECT_EQ(node.schedulable_cores, 18);
    EXPECT_EQ(node.gres, (Amounts{{"gpu", 2}, {"hfi", 1024}}));
    EXPECT_THAT(node.other_names, ElementsAre("io", "io-ib"));
}

}  // namespace berth::cli
