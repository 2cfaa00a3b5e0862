#include "reservation/planner/policy.hpp"

#include <algorithm>
#include <array>

#include "reservation/planner/values.hpp"

namespace berth {
namespace {

struct KeySpec {
    const char* name;
    bool per_partition;
    Result<> (*set)(Policy&, std::string_view value);
};

template <auto field, int least, int most>
Result<> set_key_count(Policy& policy, std::string_view value) {
    return read_count(policy.*field, value, least, most);
}

template <auto field, int most>
Result<> set_key_limit(Policy& policy, std::string_view value) {
    if (lower_case(value) != "none") return read_count(policy.*field, value, 0, most);
    (policy.*field).reset();
    return {};
}

template <bool Policy::*field>
Result<> set_key_flag(Policy& policy, std::string_view value) {
    return read_yes_no(policy.*field, value);
}

Result<> read_path(std::string& field, std::string_view value, const char* word_for_none) {
    if (word_for_none != nullptr && lower_case(value) == word_for_none) {
        field.clear();
    } else if (value.starts_with('/')) {
        field = value;
    } else {
        return fail("expected an absolute path");
    }
    return {};
}

constexpr std::array<KeySpec, 18> kKeySpecs{{
    {"mode", true,
     [](Policy& p, std::string_view v) {
         return read_choice<Mode>(
             p.mode, v,
             {{"observe", Mode::observe}, {"manage", Mode::manage}, {"enforce", Mode::enforce}});
     }},
    {"keep_free", true, set_key_count<&Policy::keep_free, 0, kMaxContexts>},
    {"max_share", true, set_key_count<&Policy::max_share, 1, kMaxSharers>},
    {"max_per_job", true, set_key_limit<&Policy::max_per_job, kMaxContexts>},
    {"max_per_user", true, set_key_limit<&Policy::max_per_user, kMaxContexts>},
    {"borrow", true,
     [](Policy& p, std::string_view v) {
         return read_choice<Borrow>(
             p.borrow, v, {{"need", Borrow::need}, {"no", Borrow::no}, {"yes", Borrow::yes}});
     }},
    {"gres", true,
     [](Policy& p, std::string_view v) -> Result<> {
         if (v.empty()) return fail("expected the name of a GRES");
         p.gres = lower_case(v) == "none" ? "" : v;
         return {};
     }},
    {"verbs_devices", true,
     [](Policy& p, std::string_view v) -> Result<> {
         const auto names = split(v, ",");
         if (names.empty()) return fail("expected names of devices, or 'best'");
         p.verbs_devices = {names.begin(), names.end()};
         if (lower_case(v) == "best") p.verbs_devices.clear();
         return {};
     }},
    {"qps", true, set_key_limit<&Policy::qps, kMaxQps>},
    {"verbs_objects", true, set_key_limit<&Policy::verbs_objects, kMaxQps>},
    {"bind", true, set_key_flag<&Policy::bind>},
    {"pmi", true,
     [](Policy& p, std::string_view v) {
         return read_choice<bool>(p.pmi_by_default, v, {{"slurm", false}, {"berth", true}});
     }},
    {"wait", true, set_key_count<&Policy::wait, 0, 1 << 30>},
    {"vote_timeout", false, set_key_count<&Policy::vote_timeout, 1, 200>},
    {"on_fault", true,
     [](Policy& p, std::string_view v) {
         return read_choice<bool>(p.fail_closed, v, {{"open", false}, {"closed", true}});
     }},
    {"state_dir", false,
     [](Policy& p, std::string_view v) { return read_path(p.state_dir, v, nullptr); }},
    {"log", false, [](Policy& p, std::string_view v) { return read_path(p.log, v, "syslog"); }},
    {"metrics", false,
     [](Policy& p, std::string_view v) { return read_path(p.metrics, v, "none"); }},
}};

Result<> set_key(Policy& policy, const std::string& key, bool in_partition,
                 std::string_view value) {
    for (const KeySpec& spec : kKeySpecs) {
        if (key != spec.name) continue;
        if (in_partition && !spec.per_partition) return fail("{} cannot differ by partition", key);
        return spec.set(policy, value);
    }
    return fail("there is no key '{}'", printable(key));
}

bool gains_over(const Policy& named, const Policy& real) {
    if (real.mode == Mode::enforce &&
        (named.mode != Mode::enforce || (real.fail_closed && !named.fail_closed)))
        return true;
    if (named.mode == Mode::observe || real.mode == Mode::observe) return false;
    const auto is_higher = [&](std::optional<int> Policy::*limit) {
        return real.*limit && (!(named.*limit) || named.*limit > real.*limit);
    };
    return named.keep_free < real.keep_free || named.max_share != real.max_share ||
           named.borrow > real.borrow || named.gres != real.gres ||
           named.verbs_devices != real.verbs_devices || is_higher(&Policy::max_per_job) ||
           is_higher(&Policy::max_per_user) || is_higher(&Policy::qps) ||
           is_higher(&Policy::verbs_objects);
}

}  // namespace

const char* name_of(Mode mode) {
    return std::array{"observe", "manage", "enforce"}[static_cast<size_t>(mode)];
}

SitePolicy::SitePolicy(const std::vector<std::string>& words) {
    for (const std::string& raw : words) {
        const std::string_view word = trim(raw);
        if (word.empty()) continue;
        const std::string_view name = word.substr(0, word.find('='));
        const size_t at = std::min(name.find('@'), name.size());
        Setting setting{lower_case(name.substr(0, at)),
                        std::string(name.substr(std::min(at + 1, name.size()))),
                        std::string(word.substr(std::min(name.size() + 1, word.size())))};
        Policy trial;
        auto checked = set_key(trial, setting.key, at < name.size(), setting.value);
        if (at + 1 == name.size()) checked = fail("expected a partition after '@'");
        if (!checked) {
            errors_.push_back(
                fmt::format("plugstack.conf: {}: {}", printable(word), checked.error().message));
            if (setting.key != "mode") continue;
            errors_.back() += "; using mode=observe";
            setting.value = "observe";
        }
        settings_.push_back(std::move(setting));
    }
    // The bad word may have been meant for the mode, as in `mod=observe`.
    if (!errors_.empty() &&
        std::none_of(settings_.begin(), settings_.end(), [](const Setting& setting) {
            return setting.key == "mode" && setting.partition.empty();
        })) {
        errors_.back() += "; as the line names no mode, using mode=observe";
        settings_.push_back({"mode", "", "observe"});
    }
    // Overrides apply last, wherever they stand on the line.
    std::stable_partition(settings_.begin(), settings_.end(),
                          [](const Setting& setting) { return setting.partition.empty(); });
}

Policy SitePolicy::in(const std::string& partition) const {
    Policy policy;
    for (const Setting& setting : settings_) {
        if (setting.partition.empty() || setting.partition == partition) {
            // The constructor kept only settings that it had tried.
            (void)set_key(policy, setting.key, false, setting.value);
        }
    }
    return policy;
}

bool SitePolicy::depends_on_partition() const {
    return !settings_.empty() && !settings_.back().partition.empty();
}

bool SitePolicy::needs_proof(const std::optional<std::string>& partition) const {
    if (!depends_on_partition()) return false;
    if (!partition) return true;
    const Policy named = in(*partition);
    return gains_over(named, in("")) ||
           std::any_of(settings_.begin(), settings_.end(), [&](const Setting& setting) {
               return !setting.partition.empty() && gains_over(named, in(setting.partition));
           });
}

bool SitePolicy::enforces_anywhere() const {
    return has_mode_anywhere(Mode::enforce);
}

bool SitePolicy::observes_anywhere() const {
    return has_mode_anywhere(Mode::observe);
}

bool SitePolicy::has_mode_anywhere(Mode mode) const {
    return std::any_of(settings_.begin(), settings_.end(),
                       [&](const Setting& setting) { return in(setting.partition).mode == mode; });
}

}  // namespace berth
