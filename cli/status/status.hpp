// `berth status`: this node's devices and ledger. It takes no lock and needs no privilege.
#pragma once

#include <string>
#include <vector>

#include "cli/site/site.hpp"
#include "cli/site/this_node.hpp"
#include "reservation/ledger/decision.hpp"

namespace berth::cli {

struct Status {
    std::string node;
    bool loaded = false;  // Whether plugstack.conf loads Berth.
    Policy policy;
    std::vector<Device> devices;
    Holdings holdings;
    Holdings observed;  // What `observe` would have handed out.
    std::vector<Opener> openers;
};

Result<Status> read_status(const Site& site);

std::string status_text(const Status& status);
// A line for each device, starting with the node's name, so that many nodes' lines can be sorted.
std::string status_brief(const Status& status);
std::string status_json(const Status& status);

}  // namespace berth::cli
