#include "cli/log/peaks.hpp"

#include <algorithm>
#include <array>

#include "reservation/ledger/json.hpp"

namespace berth::cli {
namespace {

struct PeakColumn {
    const char* field;
    const char* heading;
    int DeviceUse::*count;
    int DeviceUse::*out_of;
};

constexpr auto kPeakColumns = std::to_array<PeakColumn>({
    {"contexts", "CONTEXTS", &DeviceUse::contexts, &DeviceUse::contexts},
    {"quotas", "HELD", &DeviceUse::quotas, &DeviceUse::contexts},
    {"promised", "PROMISED", &DeviceUse::promised, &DeviceUse::contexts},
    {"granted", "GRANTED", &DeviceUse::granted, &DeviceUse::contexts},
    {"claimed", "CLAIMED", &DeviceUse::claimed, &DeviceUse::contexts},
    {"open", "OPEN", &DeviceUse::open, &DeviceUse::contexts},
    {"qps", "QPS", &DeviceUse::qps, &DeviceUse::qps},
    {"qps_granted", "QPS GRANTED", &DeviceUse::qps_granted, &DeviceUse::qps},
    {"qps_claimed", "QPS CLAIMED", &DeviceUse::qps_claimed, &DeviceUse::qps},
});

double fullness_of(const DeviceUse& peak) {
    const auto part = [](int count, int whole) { return whole > 0 ? 1.0 * count / whole : 0.0; };
    return std::max(part(std::max({peak.quotas, peak.granted, peak.open}), peak.contexts),
                    part(std::max(peak.qps_granted, peak.qps_claimed), peak.qps));
}

}  // namespace

void Peaks::add(const Decision& decision) {
    auto& devices = by_node_[decision.node];
    for (const DeviceUse& use : decision.devices) {
        DeviceUse& peak = devices[use.name];
        peak.active = peak.active && use.active;
        for (const PeakColumn& column : kPeakColumns)
            peak.*column.count = std::max(peak.*column.count, use.*column.count);
    }
}

std::vector<Row> Peaks::rows() const {
    std::multimap<double, Row, std::greater<>> by_fullness;
    for (const auto& [node, devices] : by_node_) {
        for (const auto& [name, peak] : devices) {
            Row row{node, name};
            for (const PeakColumn& column : kPeakColumns)
                row.push_back(peak.*column.out_of > 0 ? std::to_string(peak.*column.count) : "-");
            if (!peak.active) row.emplace_back("was seen down");
            by_fullness.emplace(fullness_of(peak), std::move(row));
        }
    }
    std::vector<Row> rows{Row{"NODE", "DEVICE"}};
    for (const PeakColumn& column : kPeakColumns) rows[0].emplace_back(column.heading);
    for (auto& [fullness, row] : by_fullness) rows.push_back(std::move(row));
    return rows;
}

Json Peaks::json() const {
    Json list = Json::array();
    for (const auto& [node, devices] : by_node_) {
        for (const auto& [name, peak] : devices) {
            Json entry{{"node", node}, {"device", name}, {"always_active", peak.active}};
            for (const PeakColumn& column : kPeakColumns) entry[column.field] = peak.*column.count;
            list.push_back(std::move(entry));
        }
    }
    return list;
}

}  // namespace berth::cli
