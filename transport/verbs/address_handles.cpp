#include "transport/verbs/address_handles.hpp"

namespace berth::transport::verbs {

FaultOr<ibv_ah*> AddressHandles::use(const Address& peer, uint64_t posted, uint64_t completed) {
    const Key key{peer.lid, peer.gid};
    if (entries_.empty() || entries_.front().key != key) {
        if (const auto found = by_key_.find(key); found != by_key_.end()) {
            entries_.splice(entries_.begin(), entries_, found->second);
        } else {
            const auto added = add(key, peer, completed);
            if (!added) return pass_on(added);
            if (!*added) return nullptr;
        }
    }
    entries_.front().needed_until = posted + 1;
    return entries_.front().handle.get();
}

// False if the handle that has to make way is still in use.
FaultOr<bool> AddressHandles::add(const Key& key, const Address& peer, uint64_t completed) {
    while (true) {
        if (entries_.size() < most_) {
            auto handle = device_.create_ah(peer);
            if (handle) {
                entries_.push_front({key, std::move(*handle)});
                by_key_.emplace(key, entries_.begin());
                return true;
            }
            const Code code = handle.error().code;
            const bool shortage = code == Code::kExhausted || code == Code::kOverGrant;
            if (!shortage || entries_.empty()) return pass_on(handle);
        }
        if (entries_.back().needed_until > completed) return false;
        by_key_.erase(entries_.back().key);
        entries_.pop_back();
    }
}

}  // namespace berth::transport::verbs
