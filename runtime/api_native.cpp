// Native handles, counted against the same budget as endpoints.
#include "runtime/api.hpp"

using namespace berth::runtime;

namespace {

// What a caller sees, followed by what owns it.
template <class Public, class Owner>
struct Native : Public {
    Native(const Public& visible, berth_job& job, std::unique_ptr<Owner> opened)
        : Public(visible), use(job), owner(std::move(opened)) {}

    JobUse use;
    std::unique_ptr<Owner> owner;
};
using NativePsm2 = Native<berth_psm2, berth::transport::Psm2Endpoint>;
using NativeVerbs = Native<berth_verbs, berth::transport::NativeVerbs>;

}  // namespace

berth_status berth_psm2_open(berth_job* job, const berth_psm2** psm2) {
    return guarded([&] {
        if (job == nullptr || psm2 == nullptr)
            return report(Code::kInvalid, "berth_psm2_open: an argument is NULL");
        *psm2 = nullptr;
        if (!job->job.allowance.has_fabric)
            return report(Code::kUnavailable, "this node has no active HFI");
        auto opened =
            berth::transport::Psm2Endpoint::open(job->job.allowance.psm2, *job->job.budget);
        if (!opened) return report(opened.error());
        const berth_psm2 visible{(*opened)->handle(), (*opened)->id()};
        *psm2 = new NativePsm2(visible, *job, std::move(*opened));
        return BERTH_OK;
    });
}

berth_status berth_psm2_close(const berth_psm2* psm2) {
    delete static_cast<const NativePsm2*>(psm2);
    return BERTH_OK;
}

berth_status berth_verbs_open(berth_job* job, const berth_verbs** verbs) {
    return guarded([&] {
        if (job == nullptr || verbs == nullptr)
            return report(Code::kInvalid, "berth_verbs_open: an argument is NULL");
        *verbs = nullptr;
        const std::string& device = job->job.allowance.grant.verbs_device;
        if (device.empty())
            return report(Code::kUnavailable, "this node has no active verbs device");
        auto opened = berth::transport::open_native_verbs(device, *job->job.budget);
        if (!opened) return report(opened.error());
        const auto& owner = **opened;
        const berth_verbs visible{owner.context(), owner.protection_domain(), owner.port(),
                                  owner.gid_index()};
        *verbs = new NativeVerbs(visible, *job, std::move(*opened));
        return BERTH_OK;
    });
}

berth_status berth_verbs_close(const berth_verbs* verbs) {
    delete static_cast<const NativeVerbs*>(verbs);
    return BERTH_OK;
}

berth_status berth_verbs_create_qp(const berth_verbs* verbs, ibv_qp_init_attr* attributes,
                                   ibv_qp** qp) {
    return guarded([&] {
        if (verbs == nullptr || attributes == nullptr || qp == nullptr) {
            return report(Code::kInvalid, "berth_verbs_create_qp: an argument is NULL");
        }
        const auto created = static_cast<const NativeVerbs*>(verbs)->owner->create_qp(*attributes);
        *qp = created.value_or(nullptr);
        return created ? BERTH_OK : report(created.error());
    });
}

berth_status berth_verbs_destroy_qp(const berth_verbs* verbs, ibv_qp* qp) {
    return guarded([&] {
        if (verbs == nullptr)
            return report(Code::kInvalid, "berth_verbs_destroy_qp: verbs is NULL");
        return status_of(static_cast<const NativeVerbs*>(verbs)->owner->destroy_qp(qp));
    });
}
