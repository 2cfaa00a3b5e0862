// The site's policy: the plugin's words in plugstack.conf.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

namespace berth {

// The most subcontexts that the hfi1 driver puts on a context.
inline constexpr int kMaxSharers = 8;

enum class Mode { observe, manage, enforce };
const char* name_of(Mode mode);

// When a job may have more than its share, of what is neither open nor promised.
enum class Borrow {
    no,
    need,  // A launch that cannot run on its share takes the least that it can run on.
    yes,   // That, and --hfi-quota may be above the share.
};

struct Policy {
    Mode mode = Mode::manage;
    int keep_free = 0;
    int max_share = 4;  // Debian's libpsm2 11.2.185 can crash at 5 to 8 ranks on a context.
    std::optional<int> max_per_job;
    std::optional<int> max_per_user;
    Borrow borrow = Borrow::need;
    std::string gres;
    std::vector<std::string> verbs_devices;  // Empty: all that are not outclassed.
    std::optional<int> qps;
    std::optional<int> verbs_objects;
    bool bind = true;
    bool pmi_by_default = false;
    int wait = 300;
    int vote_timeout = 20;
    bool fail_closed = false;
    std::string state_dir = "/run/berth";
    std::string log;  // Empty: syslog.
    std::string metrics;

    bool names(const std::string& verbs_device) const {
        return std::count(verbs_devices.begin(), verbs_devices.end(), verbs_device) > 0;
    }

    bool operator==(const Policy&) const = default;
};

class SitePolicy {
  public:
    // A bad word is left out and named in errors(). A bad mode becomes `observe`, so that a slip
    // of the hand never turns Berth on.
    explicit SitePolicy(const std::vector<std::string>& words);

    // With `partition`'s overrides. The empty name gives the policy without any.
    Policy in(const std::string& partition) const;

    bool depends_on_partition() const;
    // Whether a job that says it is in `partition` could gain by lying: a higher quota, or no
    // enforcement. Under `manage` anyone may turn Berth off, so being observed is no gain.
    bool needs_proof(const std::optional<std::string>& partition) const;
    bool enforces_anywhere() const;
    bool observes_anywhere() const;
    const std::vector<std::string>& errors() const { return errors_; }

  private:
    struct Setting {
        std::string key;
        std::string partition;
        std::string value;
    };
    bool has_mode_anywhere(Mode mode) const;

    std::vector<Setting> settings_;
    std::vector<std::string> errors_;
};

}  // namespace berth
