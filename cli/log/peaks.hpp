// The most that each device of each node was seen to have in use, over many decisions.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "cli/output.hpp"
#include "reservation/ledger/decision.hpp"

namespace berth::cli {

// Each count has its own peak, so a device's counts may be of different times.
class Peaks {
  public:
    void add(const Decision& decision);

    size_t nodes() const { return by_node_.size(); }
    // A heading, and then the fullest device first.
    std::vector<Row> rows() const;
    nlohmann::json json() const;

  private:
    std::map<std::string, std::map<std::string, DeviceUse>> by_node_;  // Then by device.
};

}  // namespace berth::cli
