#include "cli/plan/node_names.hpp"

#include "tests/unit/cli/support.hpp"

namespace berth::cli {

class Names : public testing::Test {
  protected:
    std::string node_for(const std::string& host) {
        const auto node = names.find(host);
        return node ? (*node)->name : node.error().message;
    }

    std::map<std::string, std::vector<std::string>> hosts{
        {"io", {"io.lab.example.org", "io", "10.0.0.1"}},
        {"io.lab.example.org", {"io.lab.example.org", "10.0.0.1"}},
        {"io-ce", {"io-ce", "10.1.0.1"}},
        {"io-ce.lab.example.org", {"io-ce.lab.example.org", "10.1.0.1"}},
        {"io-ib.lab.example.org", {"io-ib.lab.example.org", "10.2.0.1"}},
        {"v1-ib", {"v1-ib", "fd00::2"}},
        {"bridge", {"bridge", "172.17.0.1"}},
        {"io.other.example.org", {"io.other.example.org", "10.9.9.9"}}};
    std::vector<SlurmNode> nodes{{"io", {"io-ce"}}, {"v0", {"big"}}, {"v1", {"big"}}};
    int look_ups = 0;
    NodeNames names{nodes,
                    [this](const std::string& host) {
                        ++look_ups;
                        return hosts[host];
                    },
                    {{"io", {"10.2.0.1", "172.17.0.1"}},
                     {"v1", {"172.17.0.1", "fd00::2", "10.0.0.1"}},
                     {"retired", {"10.9.9.9"}}}};
};

TEST_F(Names, ThatSlurmKnowsNeedNoResolver) {
    for (const char* host : {"io", "IO", "io-ce"}) EXPECT_EQ(node_for(host), "io");
    EXPECT_EQ(look_ups, 0);
}

TEST_F(Names, AreMatchedByWhatTheResolverSays) {
    for (const char* host : {"io.lab.example.org", "io-ce.lab.example.org"})
        EXPECT_EQ(node_for(host), "io");
}

TEST_F(Names, OnASecondNetworkAreMatchedByTheNodesOwnAddresses) {
    EXPECT_EQ(node_for("io-ib.lab.example.org"), "io");
    EXPECT_EQ(node_for("v1-ib"), "v1");
}

TEST_F(Names, OfAnAddressThatSeveralNodesHaveAreRefused) {
    EXPECT_THAT(node_for("bridge"), HasSubstr("any of the nodes io, v1"));
}

TEST_F(Names, AreNeverMatchedByLikeness) {
    EXPECT_THAT(node_for("io.other.example.org"), HasSubstr("leads to 10.9.9.9"));
    EXPECT_THAT(node_for("io-ib"), HasSubstr("neither Slurm nor the resolver knows it"));
}

TEST_F(Names, ThatSeveralNodesHaveAreRefused) {
    EXPECT_THAT(node_for("big"), HasSubstr("any of the nodes v0, v1"));
}

}  // namespace berth::cli
