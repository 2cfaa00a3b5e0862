#include "pmi_server/hub.hpp"

namespace berth::pmi {
namespace {

class IdleHub final : public Hub {
    void receive(int, Message) override {}
    void member_lost(int, const Error&) override {}
    void finish(Task done) override { done(); }
};

}  // namespace

std::unique_ptr<Hub> Hub::start(Loop&, std::vector<LinkPtr>, HubSetup) {
    return std::make_unique<IdleHub>();
}

}  // namespace berth::pmi
