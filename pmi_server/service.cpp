#include "pmi_server/service.hpp"

namespace berth::pmi {

Result<std::unique_ptr<Service>> Service::start(Loop&, LinkPtr, ServiceSetup) {
    return fail("this build has no PMI server");
}

}  // namespace berth::pmi
