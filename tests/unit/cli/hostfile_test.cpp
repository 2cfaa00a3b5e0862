#include "cli/plan/hostfile.hpp"

#include <random>

#include "tests/unit/cli/support.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth::cli {

TEST(Hostfile, ReadsTheFormsOfSlurmOpenMpiAndHydra) {
    const std::vector<Host> expected{{"a", 4}, {"b", 2}};
    for (const char* text :
         {"a*4\nb*2\n", "a*4,b*2\n", "a*4, b*2,\n", "a:4\nb:2 user=ann binding=user:0,1\n",
          "a slots=4\nb slots=2\n", "ann@a Slots = 4\nb cpu=2 port=22\n"}) {
        EXPECT_EQ(parse_hostfile(text).value(), expected) << text;
    }
    EXPECT_THAT(parse_hostfile("n[08-09,11]:2\nfe80::1 max-slots=3\n10.0.0.1\n").value(),
                ElementsAre(Host{"n08", 2}, Host{"n09", 2}, Host{"n11", 2}, Host{"fe80::1", {}, 3},
                            Host{"10.0.0.1"}));
}

TEST(Hostfile, ReadsAsTheCleanOneHoweverItWasSaved) {
    const std::string clean = "a slots=4 max_slots=8\nb:2\nc\nc\na\n";
    for (const std::string& text : as_people_save(clean)) {
        EXPECT_EQ(parse_hostfile(text).value(), parse_hostfile(clean).value()) << printable(text);
    }
}

TEST(Hostfile, NamesTheLineAndTheCauseOfAnError) {
    for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
             {"b 4", "expected slots=N or max_slots=N, not '4'"},
             {"b c", "not 'c'"},
             {"b slot=4", "not 'slot=4'"},
             {"b slots=four", "'four' is not a count"},
             {"b:-1", "'-1' is not a count"},
             {"b:2 slots=3", "given twice"},
             {"b slots=9 max_slots=8", "above max_slots"},
             {"^b", "'^b' is not a host's name"},
             {"b[3-1]", "not a range"},
             {"b[1-", "not a host's name"},
             {"b\x1b[2J", "\\x1b"},
             {std::string(300, 'b'), "too long"},
             {"b[0-4000000000]", "limit of 1000000"}}) {
        EXPECT_THAT(error_of(parse_hostfile("a\n" + line)),
                    AllOf(testing::StartsWith("2: "), HasSubstr(cause)));
    }
}

TEST(Hostfile, RefusesAnEmptyFileBareCarriageReturnsAndUtf16) {
    const ScratchFolder folder;
    EXPECT_THAT(error_of(read_hostfile(folder.write("c", "#\ra\r"))), HasSubstr("no line feeds"));
    EXPECT_THAT(error_of(read_hostfile(folder.write("a", "# none\n"))), HasSubstr("names no host"));
    EXPECT_THAT(error_of(read_hostfile(folder.write("b", std::string("\xff\xfen\0", 4)))),
                HasSubstr("UTF-16"));
}

TEST(Hostfile, ReadsBackWhatItWrites) {
    const std::vector<Host> hosts{{"a", 2}, {"b", 1}};
    EXPECT_EQ(hostfile_text(hosts, HostfileFormat::slurm), "a\na\nb\n");
    for (const auto format : {HostfileFormat::openmpi, HostfileFormat::hydra}) {
        EXPECT_EQ(parse_hostfile(hostfile_text(hosts, format)).value(), hosts);
    }
}

TEST(Hostfile, TakesColonsForAnAddressOnlyIfTheyMakeOne) {
    EXPECT_THAT(parse_hostfile("fe80::1*2 // a note").value(), ElementsAre(Host{"fe80::1", 2}));
    EXPECT_THAT(error_of(parse_hostfile("n0:4:eth0")), HasSubstr("'4:eth0' is not a count"));
}

TEST(Hostfile, GivesPlainNamesOrAnErrorForAnyText) {
    const std::vector<std::string> pieces{"a", "1", "[", "]",  "-", ",", ":",
                                          "*", "=", " ", "\n", "@", "#", "slots"};
    std::mt19937 random(1);
    for (int round = 0; round < 20000; ++round) {
        std::string text;
        for (auto n = random() % 10; n > 0; --n) text += pieces[random() % pieces.size()];
        for (const Host& host : parse_hostfile(text).value_or(std::vector<Host>{})) {
            ASSERT_EQ(host.name.find_first_of("[],*= \n@#"), std::string::npos) << text;
            ASSERT_GE(host.ranks.value_or(0), 0) << text;
        }
    }
}

}  // namespace berth::cli
