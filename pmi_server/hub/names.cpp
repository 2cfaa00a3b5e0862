#include "pmi_server/hub/names.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "pmi_server/protocol/reports.hpp"

namespace berth::pmi {
namespace {

size_t cost_of(const Name& name) {
    return sizeof name + 2 * name.key.size() + name.value.size() + name.publisher.size();
}

}  // namespace

Names::Names(Scheduler& scheduler, Mailbox& mail, WithPeers with_peers)
    : scheduler_(scheduler), mail_(mail), with_peers_(std::move(with_peers)) {
    mail.on<Publish>([this](const Header& request, const Publish& given) {
        if (given.name.step_only) return publish(request, given.name, {});
        with_peers_(
            [=, this](const std::vector<StepId>& peers) { publish(request, given.name, peers); });
    });
    mail.on<Unpublish>(
        [this](const Header& request, const Unpublish& which) { unpublish(request, which); });
    mail.on<Lookup>(
        [this](const Header& request, const Lookup& lookup) { open_lookup(request, lookup); });
    mail.on<ReadName>([this](const Header& request, const ReadName& wanted) {
        mail_.answer(request, read(wanted, false));
    });
    mail.on<NamePublished>(
        [this](const Header&, const NamePublished& news) { look_again(news.key); });
}

void Names::publish(const Header& request, const Name& name, const std::vector<StepId>& peers) {
    ask_in_turn(peers, {name.key}, [=, this](const Reply& elsewhere) {
        if (elsewhere.ok() || names_.contains(name.key))
            return mail_.answer(request, {Status::exists});
        if (bytes_ + cost_of(name) > kMaxNameBytes) {
            mail_.send(mail_.self(),
                       Notice{fmt::format("rank {}: publishing key '{}' with {} bytes failed: a "
                                          "step may publish {} bytes in all.",
                                          name.rank, printable(name.key), name.value.size(),
                                          kMaxNameBytes)});
            return mail_.answer(request, {Status::too_large});
        }
        bytes_ += cost_of(name);
        names_[name.key] = name;
        mail_.answer(request, {});
        look_again(name.key);
        if (name.step_only) return;
        with_peers_([this, key = name.key](const std::vector<StepId>& present) {
            for (const StepId peer : present) mail_.send({peer, kHub}, NamePublished{key});
        });
    });
}

void Names::unpublish(const Header& request, const Unpublish& which) {
    std::vector<std::string> keys;
    if (which.key) {
        if (!names_.contains(*which.key)) return mail_.answer(request, {Status::not_found});
        keys.push_back(*which.key);
    } else {
        for (const auto& [key, name] : names_) {
            if (name.rank == which.rank) keys.push_back(key);
        }
    }
    for (const std::string& key : keys) erase(key);
    mail_.answer(request, {});
}

void Names::erase(const std::string& key) {
    bytes_ -= cost_of(names_.extract(key).mapped());
}

Reply Names::read(const ReadName& wanted, bool from_own_step) {
    const auto found = names_.find(wanted.key);
    if (found == names_.end() || (found->second.step_only && !from_own_step))
        return {Status::not_found};
    Reply reply{Status::ok, encode(found->second)};
    if (wanted.consume && found->second.read_once) erase(wanted.key);
    return reply;
}

void Names::ask_in_turn(std::vector<StepId> peers, const ReadName& wanted, OnReply done) {
    if (peers.empty()) return done({Status::not_found});
    const Address next{peers.back(), kHub};
    peers.pop_back();
    mail_.ask(next, wanted, [=, this, done = std::move(done)](const Reply& reply) {
        reply.ok() ? done(reply) : ask_in_turn(peers, wanted, done);
    });
}

void Names::open_lookup(const Header& request, const Lookup& lookup) {
    if (lookups_.size() >= kMaxOpenLookups) return mail_.answer(request, {Status::no_room});
    const LookupId id{lookup.key, lookups_opened_++};
    OpenLookup& open = lookups_[id] = {request, lookup};
    if (lookup.wait && lookup.timeout > 0) {
        open.timeout = Alarm(scheduler_, std::chrono::seconds(lookup.timeout),
                             [this, id] { close_lookup(id, {Status::timeout}); });
    }
    if (lookup.wait && settings_.stall_milliseconds > 0) {
        open.stall = Alarm(scheduler_, settings_.stall_time(), [this, key = lookup.key] {
            mail_.send(mail_.self(),
                       Notice{fmt::format("{} the name '{}' to be published.",
                                          stall_headline("a lookup", settings_), printable(key))});
        });
    }
    try_lookup(id);
}

bool Names::keeps_waiting(const Address& agent) const {
    return std::any_of(lookups_.begin(), lookups_.end(),
                       [&](const auto& open) { return open.second.request.from == agent; });
}

void Names::look_again() {
    std::vector<LookupId> ids;
    ids.reserve(lookups_.size());
    for (const auto& [id, open] : lookups_) ids.push_back(id);
    for (const LookupId& id : ids) try_lookup(id);
}

void Names::look_again(const std::string& key) {
    std::vector<LookupId> ids;
    for (auto open = lookups_.lower_bound({key, 0});
         open != lookups_.end() && open->first.first == key; ++open) {
        ids.push_back(open->first);
    }
    for (const LookupId& id : ids) try_lookup(id);
}

void Names::try_lookup(const LookupId& id) {
    const auto found = lookups_.find(id);
    if (found == lookups_.end()) return;
    OpenLookup& open = found->second;
    open.stale = open.asking;
    if (open.asking) return;
    const ReadName wanted{id.first, true};
    if (const Reply own = read(wanted, true); own.ok()) return close_lookup(id, own);

    open.asking = true;
    const auto on_answer = [this, id](const Reply& reply) {
        const auto still = lookups_.find(id);
        if (still == lookups_.end()) return;
        if (reply.ok() || !still->second.lookup.wait) return close_lookup(id, reply);
        still->second.asking = false;
        if (still->second.stale) try_lookup(id);
    };
    with_peers_(
        [=, this](std::vector<StepId> peers) { ask_in_turn(std::move(peers), wanted, on_answer); });
}

void Names::close_lookup(const LookupId& id, const Reply& reply) {
    if (const auto open = lookups_.extract(id)) mail_.answer(open.mapped().request, reply);
}

}  // namespace berth::pmi
