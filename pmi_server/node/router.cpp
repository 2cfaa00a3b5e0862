#include "pmi_server/node/router.hpp"

#include "pmi_server/protocol/tree.hpp"

namespace berth::pmi {

Router::Router(Loop& loop, LinkPtr srun, Address self, const Secret& secret)
    : loop_(loop),
      srun_(std::move(srun)),
      secret_(secret),
      mail_(self, [this](const Header& header, Message message) {
          transmit(header, std::move(message));
      }) {
    mail_.on<Bye>([this](const Header& header, Bye) { close_link_to(header.from.member); });
}

Result<HostPort> Router::listen(PortRange ports) {
    if (mail_.self().member == 0) return HostPort{};
    const std::string address = srun_->local_address();
    const auto on_link = [this](const LinkPtr& link) {
        listener_.reset();
        adopt(parent_of(mail_.self().member), link);
    };
    auto listener = Listener::open(loop_, secret_, ports, on_link, address);
    if (!listener) return pass_on(listener);
    listener_ = std::move(*listener);
    return HostPort{address, listener_->port()};
}

void Router::tolerate_silence(std::chrono::seconds limit) {
    silence_limit_ = limit;
    srun_->tolerate_silence(limit);
}

void Router::call_children(const Start& start) {
    for (auto& [child, contacts] : by_branch(mail_.self().member, start.contacts)) {
        const HostPort& contact = contacts[child];
        adopt(child, Link::connect(loop_, contact.address, contact.port, secret_));
        mail_.send({mail_.self().step, child},
                   Start{start.layout, start.spawn_context, std::move(contacts)});
    }
}

void Router::adopt(int member, const LinkPtr& link) {
    neighbours_[member] = link;
    link->tolerate_silence(silence_limit_);
    link->on_message([this](const Message& message) { route(message); });
    link->on_lost([this, member](const Error& why) {
        if (!leaving_ || why.code != 0) mail_.send(mail_.hub(), LinkBroke{member, why.message});
        forget(member);
    });
}

void Router::route(const Message& message) {
    const auto routed = header_of(message).and_then([&](const Header& header) -> Result<> {
        if (header.to == mail_.self()) return mail_.deliver(message);
        transmit(header, message);
        return {};
    });
    if (!routed) mail_.send(mail_.hub(), Notice{"an agent got " + routed.error().message + ".", 1});
}

void Router::transmit(const Header& header, Message message) {
    if (header.to == mail_.self()) {
        to_self_.push_back(std::move(message));
        if (self_delivery_.pending()) return;
        self_delivery_ = Timer(loop_, {}, [this] {
            for (const Message& own : std::exchange(to_self_, {})) route(own);
        });
        return;
    }
    if (header.to.step == mail_.self().step && header.to.member >= 0 && !leaving_) {
        const auto hop = neighbours_.find(next_hop(mail_.self().member, header.to.member));
        if (hop != neighbours_.end() && hop->second->is_open()) {
            return hop->second->send(message.type, message.body);
        }
    }
    srun_->send(message.type, message.body);
}

void Router::leave_tree(Task done) {
    for (const auto& [member, link] : neighbours_) {
        if (link->is_open()) mail_.send({mail_.self().step, member}, Bye{});
    }
    leaving_ = true;
    if (neighbours_.empty()) return done();
    on_alone_ = std::move(done);
}

void Router::close_link_to(int member) {
    const auto neighbour = neighbours_.find(member);
    if (neighbour != neighbours_.end())
        neighbour->second->close([this, member] { forget(member); });
}

void Router::forget(int member) {
    neighbours_.erase(member);
    if (neighbours_.empty() && on_alone_) std::exchange(on_alone_, nullptr)();
}

}  // namespace berth::pmi
