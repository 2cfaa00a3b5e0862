#include "spank/session.hpp"

#include <csignal>
#include <random>

#include "spank/say.hpp"

namespace berth::spank {

Result<std::unique_ptr<Session>> Session::open(PortRange ports) {
    auto loop = Loop::create();
    if (!loop) return pass_on(loop);
    const auto secret = Secret::generate();
    if (!secret) return pass_on(secret);
    std::unique_ptr<Session> session(new Session(std::move(*loop), *secret));
    auto listener =
        Listener::open(*session->loop_, *secret, ports,
                       [self = session.get()](LinkPtr link) { self->greet(std::move(link)); });
    if (!listener) return pass_on(listener);
    session->listener_ = std::move(*listener);
    return session;
}

void Session::start(vote::TallySetup tally, pmi::HubSetup hub) {
    tally.seconds_waited = [start = std::chrono::steady_clock::now()] {
        const auto waited = std::chrono::steady_clock::now() - start;
        return std::max(1, static_cast<int>(waited / std::chrono::seconds(1)));
    };
    tally_.emplace(std::move(tally));
    hub_setup_ = std::move(hub);
    hub_setup_.secret = secret_;
    hub_setup_.say = [](const std::string& text) { say({text}); };
    hub_setup_.kill_step = [this](int exit_code) { kill_step(exit_code); };
    thread_ = std::thread([this] {
        const auto ran = loop_->run();
        if (ran) return;
        // The agents see their links close, and each node then decides for itself.
        say({"srun's part has failed: " + ran.error().message});
        if (hub_) kill_step(vote::kExitBusy);
        hub_.reset();
        callers_.clear();
        members_.clear();
        listener_.reset();
    });
}

Session::Ending Session::finish() {
    // srun can exit from any of its threads, this one's included.
    if (thread_.joinable() && thread_.get_id() == std::this_thread::get_id()) thread_.detach();
    if (thread_.joinable()) {
        loop_->post([this] {
            finishing_ = true;
            if (!hub_) return loop_->stop();
            hub_->finish([this] { loop_->stop(); });
        });
        thread_.join();
    }
    return {tally_ && tally_->heard_anyone(), exit_code_};
}

void Session::greet(LinkPtr link) {
    Link* key = link.get();
    link->on_message([this, key](Message message) { hear(key, std::move(message)); });
    link->on_lost([this, key](const Error& why) { lose(key, why); });
    callers_[key] = {std::move(link)};
}

void Session::hear(Link* link, Message message) {
    Caller& caller = callers_.at(link);
    if (message.type == vote::kBallot) return hear_ballot(caller, message.body);
    if (message.type == vote::kOffers) {
        // A node whose offers cannot be read counts as one that has made none.
        auto offers = decode<Offers>(message.body);
        if (offers && offers->size() <= kMaxOffers) caller.offers = std::move(*offers);
        return;
    }
    if (!caller.member) return;
    if (message.type == vote::kReady) {
        apply(tally_->ready(*caller.member, decode<int>(message.body).value_or(-1)));
    } else if (hub_ && message.type >= pmi::kFirstMessageType) {
        hub_->receive(*caller.member, std::move(message));
    }
}

void Session::hear_ballot(Caller& caller, std::string_view body) {
    auto ballot = decode<vote::Ballot>(body);
    const int member = ballot ? ballot->member : -1;
    if (ballot) ballot->offers = caller.offers;
    const bool is_first = !caller.member;
    if (ballot && (is_first ? members_.contains(member) : member != caller.member)) {
        ballot = fail("two nodes vote as member {}", member);
    }
    const auto effects =
        ballot.and_then([&](vote::Ballot& b) { return tally_->ballot(std::move(b)); });
    if (!effects) return lose(caller.link.get(), effects.error());
    caller.member = member;
    members_[member] = caller.link;
    if (is_first && !effects->order && tally_->standing_order()) {
        caller.link->send(vote::kOrder, vote::encode_order(*tally_->standing_order()));
    }
    apply(*effects);
}

void Session::lose(Link* link, const Error& why) {
    const std::optional<int> member = callers_.at(link).member;
    callers_.erase(link);
    if (!member) return;
    if (hub_) return hub_->member_lost(*member, why);
    members_[*member].reset();
    apply(tally_->lost(*member, why.message));
}

void Session::apply(const vote::Effects& effects) {
    if (finishing_) return;
    say(effects.say);
    for (auto [alarm, delay] : effects.alarms) {
        if (alarm == vote::Alarm::retry) {
            delay = std::chrono::milliseconds(std::random_device()() % (delay.count() + 1));
        }
        alarms_[alarm] =
            Timer(*loop_, delay, [this, which = alarm] { apply(tally_->alarm(which)); });
    }
    if (!effects.order) return;
    const std::string order = vote::encode_order(*effects.order);
    for (const auto& [member, link] : members_) {
        if (link) link->send(vote::kOrder, order);
    }
    if (!tally_->decided()) return;
    alarms_.clear();
    // A step that was cancelled keeps the code that Slurm gives it.
    if (effects.order->exit_code > 1) exit_code_ = effects.order->exit_code;
    if (effects.kill_step) kill_step(effects.order->exit_code);
    if (effects.order->step_name.empty()) return;
    listener_.reset();
    if (tally_->uses_pmi()) start_hub();
}

void Session::start_hub() {
    std::vector<LinkPtr> links;
    links.reserve(members_.size());
    for (const auto& [member, link] : members_) links.push_back(link);
    hub_ = pmi::Hub::start(*loop_, std::move(links), hub_setup_);
}

// srun answers SIGTERM by killing its step, with all its components, in every release.
void Session::kill_step(int exit_code) {
    exit_code_ = exit_code;
    if (!finishing_) ::kill(::getpid(), SIGTERM);
}

}  // namespace berth::spank
