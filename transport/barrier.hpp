// A barrier across the job. A node's ranks meet in shared memory, and the nodes' first ranks then
// pass tokens in log2(nodes) rounds. Without shared memory, every rank passes tokens.
//
// A rank that finds a peer dead sends that news in place of each token, so every rank's barrier
// fails and none hangs. All later barriers fail too.
#pragma once

#include <optional>
#include <vector>

#include "transport/endpoint.hpp"

namespace berth::transport {

struct TokenRound {
    int to;
    int from;
};

// After these rounds, `rank` has heard from all `members`, at first hand or not. None if it is not
// one of them.
std::vector<TokenRound> token_rounds(const std::vector<int>& members, int rank);

class Barrier final : private Goal {
  public:
    // `by_node` is the same in every rank: whether the job uses shared memory.
    Barrier(RankEndpoint& endpoint, bool by_node);

    // After kTimeout, the next call goes on with the same barrier.
    FaultOr<> run(Timeout timeout);

  private:
    enum class Stage { kOutside, kGathering, kPassing, kAwaitingRelease, kSpreadingNews };
    static constexpr int32_t kNobody = -1;

    bool reached() override;
    std::vector<int> missing() const override;
    std::string stall_text(const std::string& names) const override;

    void enter();
    bool passes_in_turns();
    void gather();
    void pass_tokens();
    void await_release();
    bool finish_requests();
    void keep(MessageRequest* request);
    std::optional<int> local_loss();
    void break_off(int dead_rank);

    RankEndpoint& endpoint_;
    Shm* shm_;
    bool several_nodes_ = false;
    std::vector<TokenRound> rounds_;  // Empty in a rank that passes no tokens.
    Stage stage_ = Stage::kOutside;
    size_t round_ = 0;
    std::vector<MessageRequest*> requests_;
    int32_t heard_ = kNobody;
    int32_t dead_rank_ = kNobody;
    size_t losses_seen_ = 0;
};

}  // namespace berth::transport
