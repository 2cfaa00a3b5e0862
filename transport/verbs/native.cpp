// A device for a user's own protocol, with its queue pairs counted against the rank's budget.
#include <mutex>
#include <unordered_map>

#include "transport/verbs.hpp"
#include "transport/verbs/device.hpp"

namespace berth::transport {
namespace {

class NativeDevice final : public NativeVerbs {
  public:
    explicit NativeDevice(verbs::Device device) : device_(std::move(device)) {}

    ibv_context* context() const override { return device_.context(); }
    ibv_pd* protection_domain() const override { return device_.protection_domain(); }
    int port() const override { return device_.settings().port; }
    int gid_index() const override { return device_.settings().gid_index; }

    FaultOr<ibv_qp*> create_qp(ibv_qp_init_attr& attributes) override {
        if (attributes.send_cq == nullptr || attributes.recv_cq == nullptr) {
            return fault(Code::kInvalid, "a queue pair needs its send_cq and recv_cq");
        }
        auto created = device_.create_qp(attributes);
        if (!created) return pass_on(created);
        ibv_qp* qp = created->get();
        const std::lock_guard lock(mutex_);
        queue_pairs_.emplace(qp, std::move(*created));
        return qp;
    }

    FaultOr<> destroy_qp(ibv_qp* qp) override {
        const std::lock_guard lock(mutex_);
        const auto found = queue_pairs_.find(qp);
        if (found == queue_pairs_.end()) {
            return fault(Code::kInvalid, "that queue pair is not one of this handle's");
        }
        // It stays counted if the device keeps it, as it does while a multicast group is attached.
        errno = device_.calls().destroy_qp(qp);
        if (errno != 0) return fault_errno("{}: cannot destroy a queue pair", device_.name());
        std::ignore = found->second.release();
        queue_pairs_.erase(found);
        return {};
    }

  private:
    verbs::Device device_;
    std::mutex mutex_;
    std::unordered_map<ibv_qp*, verbs::Owned<ibv_qp>> queue_pairs_;
};

}  // namespace

FaultOr<std::unique_ptr<NativeVerbs>> open_native_verbs(const std::string& device, Budget& budget) {
    auto opened = verbs::Device::open(device, budget);
    if (!opened) return pass_on(opened);
    return std::make_unique<NativeDevice>(std::move(*opened));
}

}  // namespace berth::transport
