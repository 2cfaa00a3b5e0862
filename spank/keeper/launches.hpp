// The claims of one step on this node, with no I/O and no clock but the storage: requests go in,
// and answers come out.
#pragma once

#include <list>

#include "spank/keeper/launch.hpp"

namespace berth::keeper {

// Past this many at once, or this many ranks in them all, a step's further launches go on under
// their variables. A count of ranks is the user's word, and each takes 300 bytes of root's memory.
inline constexpr size_t kMaxLaunches = 1024;
inline constexpr int kMaxRanksInLaunches = 2 * kMaxClaimRanks;

class Launches {
  public:
    Launches(const Step& step, Storage& storage, Booking& booking)
        : context_{step, storage, booking} {}

    // `hook` is the library for libberth to load, or empty.
    void set_hook(std::string hook) { hook_ = std::move(hook); }

    // Every request but `close` gets an answer, now or later. A connection has one at a time.
    void hear(int connection, const Claimant& claimant, ClaimRequest request, int64_t now_ms);
    void hang_up(int connection, int64_t now_ms);

    std::optional<int64_t> due_ms() const;
    void tick(int64_t now_ms);

    // Those that wait for capacity look again at wake().
    bool any_waits() const;
    void wake(int64_t now_ms);

    struct Effects {
        std::vector<std::pair<int, ClaimAnswer>> answers;
        std::vector<Decision> decisions;
        bool ends_step = false;
    };
    Effects take_effects();

    // An empty claim with the step's next number.
    StepEntry new_entry(int64_t now_ms);

  private:
    struct Client {
        Launch* launch = nullptr;
        LaunchShape shape;
        int endpoints = 0;
        int unclaimed = 0;          // Of those, the ones that were let go on with no claim.
        bool opx_multi_ep = false;  // libpsm2 has this in a variable.
        // The rank's part of a grant, to which an answer to libberth adds the queue pairs.
        std::optional<RankGrant> library;
    };

    // Whether a launch's ranks may each open several endpoints.
    struct MultiEp {
        LaunchShape shape;
        HfiLibrary library;
        bool on;
    };

    std::optional<bool> choose_multi_ep(const Client& client, const Claimant& claimant,
                                        const ClaimRequest& request);
    ClaimAnswer start_psm2(const Client& client, const Claimant& claimant,
                           const ClaimRequest& request);
    ClaimAnswer start_opx(Client& client, const Claimant& claimant, const ClaimRequest& request);
    std::optional<ClaimAnswer> answer_without_claim(const Client& client,
                                                    const ClaimRequest& request);
    RankGrant contexts_for_library(const Client& client, const Claimant& claimant,
                                   const ClaimRequest& request) const;
    bool has_seat_in_grant(const Client& client, const Claimant& claimant) const;
    Launch* launch_for(Client& client, const Claimant& claimant, const ClaimRequest& request,
                       int64_t now_ms);

    void forget_departed_shapes();

    LaunchContext context_;
    std::string hook_;
    std::list<Launch> launches_;
    std::map<int, Client> clients_;
    std::vector<MultiEp> multi_ep_;  // Each for as long as one of its ranks is connected.
    int launch_count_ = 0;
};

}  // namespace berth::keeper
