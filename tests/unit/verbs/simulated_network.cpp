#include "tests/unit/verbs/simulated_network.hpp"

#include <algorithm>

namespace berth::transport::verbs::simulation {

class Network::Card final : public Fabric {
  public:
    struct News {
        enum { kPacket, kWritten, kBroken } kind;
        int end = -1;
        uint32_t slot = 0;
        Packet packet;
    };

    Card(Network& network, int rank, size_t most_links)
        : net_(network), rank_(rank), most_links_(most_links) {}

    bool poll(Listener& listener) override {
        const size_t count = std::min<size_t>(news.size(), 1 + net_.dice_.below(6));
        for (size_t taken = 0; taken < count; ++taken) {
            const News item = news.front();
            news.pop_front();
            if (item.kind == News::kPacket) {
                receiving_ = true;
                listener.on_packet({item.packet.bytes.data(), item.packet.size});
                receiving_ = false;
            } else if (const End& end = net_.ends_[item.end]; end.destroyed) {
                continue;
            } else if (item.kind == News::kWritten) {
                listener.on_written(end.peer, item.slot);
            } else {
                listener.on_broken(end.peer);
            }
        }
        if (!failure.empty()) listener.on_failure(failure);
        return count != 0;
    }

    bool receive(Listener& listener) override {
        const auto packet = std::ranges::find(news, News::kPacket, &News::kind);
        if (packet == news.end()) return false;
        const Packet taken = packet->packet;
        news.erase(packet);
        listener.on_packet({taken.bytes.data(), taken.size});
        return true;
    }

    bool down() const override { return port_down; }

    bool send_datagram(const Address& to, Bytes packet) override {
        if (refuses()) return false;
        if (port_down) return true;
        net_.datagrams_.push_back({static_cast<int>(to.queue_pair), copy(packet)});
        return true;
    }

    bool send_connected(int link, Bytes packet) override { return post(link, {copy(packet)}); }

    std::optional<Link> create_link(int rank) override {
        net_.complain(links_ >= most_links_, "a queue pair beyond the budget");
        if (refuses()) {
            ++net_.tally_.refused_links;
            return std::nullopt;
        }
        ++links_;
        const auto number = static_cast<int>(net_.ends_.size());
        net_.ends_.push_back({.owner = rank_, .peer = rank, .answers = receiving_});
        return Link{number, {static_cast<uint32_t>(number), 0}};
    }

    bool join(int link, const Address& to, QueuePairName remote) override {
        End& end = net_.ends_.at(link);
        const End& other = net_.ends_.at(remote.number);
        net_.complain(end.remote >= 0 || end.destroyed || other.peer != rank_ ||
                          other.owner != static_cast<int>(to.queue_pair) ||
                          (other.remote >= 0 && other.remote != link),
                      "the wrong queue pairs joined");
        if (refuses()) return false;
        end.remote = static_cast<int>(remote.number);
        net_.tally_.simultaneous_connects += !end.answers && !other.answers && other.remote >= 0;
        return true;
    }

    void destroy_link(int link) override {
        End& end = net_.ends_.at(link);
        net_.complain(end.destroyed, "a queue pair destroyed twice");
        net_.tally_.closed_with_traffic_in_flight += !end.work.empty();
        end.destroyed = true;
        end.work.clear();
        --links_;
    }

    void probe(int link) override { post(link, {}); }

    std::optional<Region> expose(std::span<std::byte> memory) override {
        if (refuses()) return std::nullopt;
        regions[++last_key_] = memory;
        return Region{
            last_key_,
            {reinterpret_cast<uintptr_t>(memory.data()), static_cast<uint64_t>(last_key_)}};
    }

    void revoke(int region) override {
        net_.complain(regions.erase(region) == 0, "a region concealed twice");
    }

    bool write(int link, Bytes source, Target target, uint32_t slot) override {
        return post(link, {{}, source, target, slot});
    }

    std::deque<News> news;
    std::map<int, std::span<std::byte>> regions;
    bool unplugged = false;
    bool port_down = false;
    std::string failure;

  private:
    bool refuses() { return net_.dice_.percent(net_.weather_.refusal); }

    Packet copy(Bytes bytes) {
        Packet packet;
        net_.complain(bytes.size() > kSimulatedMtu, "a packet beyond the MTU");
        packet.size = std::min(bytes.size(), kSimulatedMtu);
        std::memcpy(packet.bytes.data(), bytes.data(), packet.size);
        return packet;
    }

    bool post(int link, const Work& work) {
        End& end = net_.ends_.at(link);
        net_.complain(end.remote < 0 || end.destroyed, "work posted with no connection");
        if (end.remote < 0 || end.broken || refuses()) return false;
        net_.complain(net_.ends_[end.remote].remote != link, "work posted before the peer joined");
        if (end.work.empty()) net_.busy_ends_.push_back(link);
        end.work.push_back(work);
        return true;
    }

    Network& net_;
    const int rank_;
    const size_t most_links_;
    size_t links_ = 0;
    int last_key_ = 0;
    bool receiving_ = false;
};

Network::Network(Dice& dice, const Weather& weather, Tally& tally)
    : dice_(dice), weather_(weather), tally_(tally) {}

Network::~Network() = default;

Fabric& Network::add_device(size_t most_links) {
    const auto rank = static_cast<int>(cards_.size());
    return *cards_.emplace_back(std::make_unique<Card>(*this, rank, most_links));
}

Address Network::address_of(int rank) {
    return {.queue_pair = static_cast<uint32_t>(rank), .mtu = kSimulatedMtu};
}

bool Network::has_news(int rank) const {
    return !cards_[rank]->news.empty();
}

size_t Network::exposed_regions(int rank) const {
    return cards_[rank]->regions.size();
}

void Network::unplug(int rank) {
    cards_[rank]->unplugged = true;
    for (End& end : ends_) {
        if (end.owner != rank) continue;
        end.destroyed = true;
        end.work.clear();
    }
}

void Network::set_down(int rank, bool down) {
    cards_[rank]->port_down = down;
}

void Network::fail_port(int rank, std::string reason) {
    cards_[rank]->failure = std::move(reason);
}

void Network::complain(bool wrong, const char* what) {
    if (wrong && misuse_.empty()) misuse_ = what;
}

bool Network::step() {
    std::erase_if(busy_ends_, [&](int number) { return ends_[number].work.empty(); });
    if (datagrams_.empty() && busy_ends_.empty()) return false;
    if (datagrams_.empty() || (!busy_ends_.empty() && dice_.percent(50))) {
        step_connection(busy_ends_[dice_.below(busy_ends_.size())]);
    } else {
        step_datagram();
    }
    return true;
}

void Network::step_datagram() {
    const size_t place = dice_.percent(weather_.reordering) ? dice_.below(datagrams_.size()) : 0;
    tally_.reordered += place != 0;
    std::swap(datagrams_.front(), datagrams_[place]);
    const Datagram datagram = datagrams_.front();
    datagrams_.pop_front();
    if (dice_.percent(weather_.loss)) {
        ++tally_.lost;
        return;
    }
    if (dice_.percent(weather_.duplication)) {
        ++tally_.duplicated;
        datagrams_.push_back(datagram);
    }
    Card& card = *cards_.at(datagram.to);
    if (card.unplugged || card.port_down) return;
    card.news.push_back({Card::News::kPacket, -1, 0, datagram.packet});
}

void Network::step_connection(int number) {
    End& end = ends_[number];
    const End& other = ends_[end.remote];
    if (cards_[end.owner]->port_down || cards_[other.owner]->port_down) return break_end(number);
    const bool breaks = dice_.percent(weather_.breakage);
    // Half of the breaks come after the work has taken effect, with only its answer lost.
    if (other.destroyed || other.broken || (breaks && dice_.percent(50))) return break_end(number);

    const Work work = end.work.front();
    end.work.pop_front();
    Card& receiver = *cards_[other.owner];
    if (work.packet.size != 0) receiver.news.push_back({Card::News::kPacket, -1, 0, work.packet});
    if (!work.source.empty()) {
        const auto region = receiver.regions.find(static_cast<int>(work.target.key));
        const bool allowed =
            region != receiver.regions.end() && region->second.size() == work.source.size() &&
            reinterpret_cast<uintptr_t>(region->second.data()) == work.target.address;
        complain(!allowed, "a write outside registered memory");
        if (allowed) std::ranges::copy(work.source, region->second.begin());
        ++tally_.rdma_writes;
        if (!breaks) cards_[end.owner]->news.push_back({Card::News::kWritten, number, work.slot});
    }
    if (breaks) break_end(number);
}

void Network::break_end(int number) {
    End& end = ends_[number];
    end.broken = true;
    end.work.clear();
    cards_[end.owner]->news.push_back({Card::News::kBroken, number});
    ++tally_.broken_links;
}

}  // namespace berth::transport::verbs::simulation
