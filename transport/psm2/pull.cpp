// Taking messages out of libpsm2 in the order that they came, for the inbox to match.
#include "transport/psm2/fast_path.hpp"

namespace berth::transport {

bool Psm2::pull() {
    const bool midway = pulled_ || inspected_ != nullptr;
    pulling_ = always_pulls_ || midway || !inbox_.posted().empty();
    return pulling_ && pull_next();
}

bool Psm2::pull_next() {
    if (inspected_ != nullptr) {
        if (inspector_.code == Code::kPending) return false;
        finish_inspecting();
    } else if (!pulled_) {
        psm2_mq_tag_t tag = psm2_tag::make(0, 0);
        psm2_mq_tag_t mask = psm2_tag::make(0, 0, psm2_tag::kHidden);
        psm2_mq_req_t handle = nullptr;
        psm2_mq_status2_t status;
        if (calls_.mq_improbe2(queue_, PSM2_MQ_ANY_ADDR, &tag, &mask, &handle, &status) != PSM2_OK)
            return false;
        auto source = static_cast<int>(status.msg_tag.tag2 & psm2_tag::kSource);
        if (alone()) {
            const auto known = greeters_.find(status.msg_peer);
            const bool greets = psm2_tag::extras_in(status.msg_tag).lane == lanes::kGreeting;
            source = greets || known == greeters_.end() ? kAnySource : known->second.rank;
        }
        // No later receive may pass it by going straight to libpsm2.
        pulling_ = true;
        if (source == kAnySource || (status.msg_tag.tag2 & psm2_tag::kStandIn) != 0) {
            inspect(handle, status, source);
        } else {
            pulled_ = {{source, psm2_tag::own_bits(status.msg_tag), status.msg_length,
                        alone() ? psm2_tag::extras_in(status.msg_tag) : Extras{}},
                       reinterpret_cast<uint64_t>(handle)};
        }
    }
    active_ = true;
    if (!pulled_) return true;
    if (!inbox_.announce(pulled_->envelope, *this, pulled_->cookie, Inbox::WhenFull::kKeep))
        return false;
    pulled_.reset();
    return true;
}

// What comes from an unknown address is read as a greeting. A stand-in goes the way of any matched
// one, so that descriptors are taken in the same order.
void Psm2::inspect(psm2_mq_req_t handle, const psm2_mq_status2_t& status, int source) {
    inspected_ = status.msg_peer;
    const bool in_lane = !alone() && (status.msg_tag.tag2 & psm2_tag::kInLane) != 0;
    inspector_ = {.peer = source,
                  .data = buffers_->greeting.data(),
                  .size = buffers_->greeting.size(),
                  .extras = {in_lane ? 1U : 0U}};
    fetch(inspector_, reinterpret_cast<uint64_t>(handle));
}

void Psm2::finish_inspecting() {
    psm2_epaddr_t sender = std::exchange(inspected_, nullptr);
    const auto large = large_.extract(&inspector_);
    if (inspector_.code != Code::kOk) return;
    if (large) {
        const Descriptor& descriptor = large.mapped().descriptor;
        pulled_ = {{inspector_.peer, inspector_.tag, descriptor.length, descriptor.extras},
                   descriptor.id << 1 | 1};
    } else {
        take_greeting(sender);
    }
}

// libpsm2 frees the address of a peer that has closed, and may give the same pointer to the next.
// A greeting's tag is its sender's id, which tells the two apart.
void Psm2::take_greeting(psm2_epaddr_t sender) {
    const auto known = greeters_.find(sender);
    if (known != greeters_.end() && known->second.id != inspector_.tag) greeters_.erase(known);
    const auto rank =
        wiring_.introductions->admit({inspector_.data, inspector_.length}, Kind::kPsm2);
    if (!rank) return;
    greeters_[sender] = {*rank, inspector_.tag};
    sources_[static_cast<size_t>(*rank)] = sender;
}

void Psm2::look_for_lanes() {
    psm2_mq_tag_t in_lane = psm2_tag::make(0, psm2_tag::kInLane);
    psm2_mq_status2_t status;
    if (!always_pulls_ && !busy_ &&
        calls_.mq_iprobe2(queue_, PSM2_MQ_ANY_ADDR, &in_lane, &in_lane, &status) == PSM2_OK) {
        always_pull();
    }
}

}  // namespace berth::transport
