#include "pmi_server/node/wire_server.hpp"

#include "common/text.hpp"
#include "pmi_server/node/grant_keys.hpp"
#include "pmi_server/node/network_info.hpp"

namespace berth::pmi {
namespace {

// MPICH 4.0 reads a whole reply, with its other fields, into 1,024 bytes.
constexpr size_t kMaxMappingLength = 960;
// What the store spends on an entry, beside its text.
constexpr size_t kEntryOverhead = 128;

}  // namespace

WireServer::WireServer(Node& node, const KnownStep& step, WireIdentity self, Environment given,
                       NodeValues& node_values, Write write)
    : node_(node),
      step_(step),
      self_(std::move(self)),
      values_(std::move(given)),
      node_values_(node_values),
      write_(std::move(write)) {
    values_["universeSize"] = std::to_string(self_.universe);
    if (auto mapping = process_mapping(step.member_of, kMaxMappingLength)) {
        values_["PMI_process_mapping"] = std::move(*mapping);
    }
}

bool WireServer::receive(int rank, std::string_view bytes) {
    auto& session = clients_[rank].session;
    if (!session) {
        WireIdentity identity = self_;
        identity.rank = rank;
        identity.app = step_.layout.app_of(rank);
        session = std::make_unique<WireSession>(*this, identity);
    }
    const auto received = session->receive(bytes);
    if (received) return true;
    notify({fmt::format("rank {} on {} sent a malformed PMI message: {}.", rank, self_.node,
                        received.error().message),
            1});
    return false;
}

void WireServer::closed(int rank) {
    if (clients_[rank].running) set_state(rank, RankState::dropped);
}

void WireServer::write(int rank, std::string bytes) {
    write_(rank, std::move(bytes));
}

void WireServer::set_state(int rank, RankState state) {
    clients_[rank].running = state == RankState::running;
    node_.set_state(rank, state);
}

void WireServer::notify(Notice notice) {
    node_.mail().send(node_.mail().hub(), notice);
}

Result<> WireServer::put(Scope scope, std::string key, std::string value) {
    const size_t cost = key.size() + value.size() + kEntryOverhead;
    if (put_bytes_ + cost > kMaxWirePutBytes) {
        return fail("a node's ranks may put {} bytes in all", kMaxWirePutBytes);
    }
    put_bytes_ += cost;
    if (scope == Scope::step) {
        arrivals_[Operation::barrier].share += encode(key, value);
        values_[key] = std::move(value);
        return {};
    }
    node_values_.put(key, std::move(value));
    return {};
}

Reply WireServer::value_of(const std::string& key) const {
    const auto value = lookup(values_, key);
    return value ? Reply{Status::ok, *value} : Reply{Status::not_found};
}

void WireServer::get(int rank, const std::string& name, const std::string& key, OnReply done) {
    const StepId own = node_.mail().self().step;
    const StepId step = step_of_namespace(name).value_or(own);
    if (key.starts_with(kNetworkInfoKey))
        return done({Status::ok, network_info(kMaxMappingLength)});
    if (is_grant_key(key)) return get_grant_key(step, rank, key, std::move(done));
    // "berth.cpuset" is the asker's own, and "berth.cpuset.7" is rank 7's.
    const std::string stem = key.substr(0, key.rfind('.'));
    if (is_grant_key(stem)) {
        const int owner = parse_number<int>(key.substr(stem.size() + 1)).value_or(-1);
        return get_grant_key(step, owner, stem, std::move(done));
    }
    if (step == own) return done(value_of(key));
    node_.query(step, {Query::Subject::key, 0, key}, 0, std::move(done));
}

// MPICH cannot read an empty value, so an empty grant key counts as absent.
void WireServer::get_grant_key(StepId step, int rank, const std::string& key, OnReply done) {
    node_.query(step, {Query::Subject::grant_keys, rank}, 0,
                [key, done = std::move(done)](const Reply& reply) {
                    const std::string value =
                        decode<Environment>(reply.bytes).value_or(Environment())[key];
                    done({value.empty() ? Status::not_found : Status::ok, value});
                });
}

void WireServer::get_node_value(int rank, const std::string& key, bool wait, OnReply done) {
    node_values_.get(rank, key, wait, std::move(done));
}

void WireServer::enter(Operation operation, int rank, OnReply done, Release release) {
    const Group group{operation, "", {{node_.mail().self().step, RankSet::all()}}};
    arrivals_[operation].waiting[rank] = std::move(done);
    const auto on_abandoned = [this, operation, release] {
        release(std::exchange(arrivals_[operation].waiting, {}), {Status::peer_ended});
    };
    if (!node_.arrive(group, rank, 0, on_abandoned)) return;
    Arrivals all = std::exchange(arrivals_[operation], {});
    node_.collect(group, {Status::ok, std::move(all.share)}, 0,
                  [waiting = std::move(all.waiting),
                   release = std::move(release)](const Reply& reply) { release(waiting, reply); });
}

void WireServer::fence(int rank, OnReply done) {
    enter(Operation::barrier, rank, std::move(done), [this](const auto& waiting, const Reply& all) {
        for (Reader reader(all.bytes); reader.ok() && !reader.rest().empty();) {
            reader.get(values_[reader.get<std::string>()]);
        }
        for (const auto& [waiter, release] : waiting) release({all.status});
    });
}

void WireServer::ring(int rank, RingPlace own, OnReply done) {
    arrivals_[Operation::ring].share += encode(rank, own);
    enter(Operation::ring, rank, std::move(done), [this](const auto& waiting, const Reply& all) {
        std::map<int, RingPlace> places;
        for (Reader reader(all.bytes); reader.ok() && !reader.rest().empty();) {
            reader.get(places[reader.get<int>()]);
        }
        for (const auto& [waiter, release] : waiting) {
            const RingPlace neighbours{places[(waiter + self_.size - 1) % self_.size].right,
                                       places[(waiter + 1) % self_.size].left};
            release({all.status, all.ok() ? encode(neighbours) : ""});
        }
    });
}

void WireServer::publish(Name name, OnReply done) {
    node_.mail().ask(node_.mail().hub(), Publish{std::move(name)}, std::move(done));
}

void WireServer::look_up(const std::string& key, OnReply done) {
    node_.mail().ask(node_.mail().hub(), Lookup{key}, [done = std::move(done)](const Reply& reply) {
        const auto name = decode<Name>(reply.bytes);
        if (!reply.ok()) return done(reply);
        done(name && !name->packed ? Reply{Status::ok, name->value} : Reply{Status::invalid});
    });
}

void WireServer::unpublish(int rank, const std::string& key, OnReply done) {
    node_.mail().ask(node_.mail().hub(), Unpublish{key, rank}, std::move(done));
}

void WireServer::spawn(int rank, Spawn request, OnReply done) {
    request.by_mpi = true;
    node_.spawn(rank, std::move(request), std::move(done));
}

}  // namespace berth::pmi
