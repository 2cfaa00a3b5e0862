#include "pmi_server/hub/peer_hubs.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "common/environment.hpp"
#include "common/file.hpp"
#include "common/text.hpp"

namespace berth::pmi {
namespace {

constexpr uint32_t kContactVersion = 1;
constexpr size_t kMaxContactBytes = 4096;
constexpr const char* kLoopback = "127.0.0.1";

struct ContactFile {
    uint32_t version = kContactVersion;
    std::string host;
    uint16_t port = 0;
    std::string secret;
    BERTH_FIELDS(version, host, port, secret)
};

// From a name such as "00000000000000ff.v3.card".
std::optional<uint32_t> version_in_name(const std::filesystem::path& contact) {
    const std::string tag = contact.stem().extension();
    return tag.starts_with(".v") ? parse_number<uint32_t>(tag.substr(2)) : std::nullopt;
}

Result<> make_private_folder(const std::string& folder) {
    struct stat status {};
    if ((::mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
        ::lstat(folder.c_str(), &status) != 0) {
        return fail_errno("cannot make {}", printable(folder));
    }
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
        (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
        return fail("{} is not a folder that only you can use", printable(folder));
    }
    return {};
}

}  // namespace

// Clusters that share a login node count their jobs separately. Steps of different releases find
// each other here, so the names of the folder and the variable are fixed.
std::string contact_folder(const Environment& environment, uint32_t job) {
    const std::string base = lookup(environment, "BERTH_MEETING_DIR").value_or("");
    const std::string cluster =
        encode(lookup(environment, "SLURM_CLUSTER_NAME"), lookup(environment, "SLURM_CONF"));
    return fmt::format("{}/berth-meeting-{}-{}-{:x}", base.empty() ? "/tmp" : base, geteuid(), job,
                       static_cast<uint32_t>(digest(cluster)));
}

PeerHubs::PeerHubs(Loop& loop, Address self, Setup setup)
    : loop_(loop), self_(self), setup_(std::move(setup)) {}

void PeerHubs::join(const Layout& own, Task done) {
    joining_.push_back(std::move(done));
    if (!own_) {
        own_ = own;
        if (const auto left = write_contact()) {
            connect_to_all();
        } else {
            listener_.reset();
            setup_.say(
                fmt::format("this step cannot reach the job's other steps: {}. BERTH_MEETING_DIR "
                            "can name another place.",
                            left.error().message));
        }
    }
    complete_joins();
}

Result<> PeerHubs::write_contact() {
    const auto secret = Secret::generate();
    if (!secret) return pass_on(secret);
    auto listener = Listener::open(
        loop_, *secret, setup_.ports, [this](const LinkPtr& link) { adopt(link, false); },
        setup_.other_hosts ? "" : kLoopback);
    if (!listener) return pass_on(listener);
    listener_ = std::move(*listener);

    contact_path_ = fmt::format("{}/{:016x}.v{}.card", setup_.folder, self_.step, kPeerVersion);
    const std::string contact =
        encode(ContactFile{.host = setup_.other_hosts ? host_name() : kLoopback,
                           .port = listener_->port(),
                           .secret = secret->hex()});
    // The last step to leave removes the folder, and may do so between these two calls.
    constexpr int kAttempts = 5;
    for (int attempt = 1;; ++attempt) {
        auto written = make_private_folder(setup_.folder).and_then([&] {
            return replace_file(contact_path_, contact, S_IRUSR | S_IWUSR);
        });
        if (written || written.error().code != ENOENT || attempt == kAttempts) return written;
    }
}

void PeerHubs::remove_contact() {
    if (!is_open()) return;
    listener_.reset();
    ::unlink(contact_path_.c_str());
    ::rmdir(setup_.folder.c_str());
}

// The contact file of an srun that was killed leads nowhere, and its link is simply lost.
void PeerHubs::connect_to_all() {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(setup_.folder, ignored)) {
        if (entry.path().extension() != ".card" || entry.path() == contact_path_) continue;
        const auto contact =
            read_file(entry.path(), kMaxContactBytes).and_then(decode<ContactFile>);
        if (!contact || contact->version != kContactVersion) continue;
        const auto secret = Secret::from_hex(contact->secret);
        if (!secret) continue;
        const auto peer = adopt(Link::connect(loop_, contact->host, contact->port, *secret), true);
        if (const auto version = version_in_name(entry.path()))
            greet(*peer, std::min(*version, kPeerVersion));
    }
}

PeerHubs::Peers::iterator PeerHubs::adopt(const LinkPtr& link, bool called) {
    const auto peer = peers_.insert(peers_.end(), {link, std::nullopt, called});
    link->on_message([this, peer](const Message& message) { hear(peer, message); });
    link->on_lost([this, peer](const Error&) { drop(peer); });
    return peer;
}

void PeerHubs::greet(Peer& peer, uint32_t version) {
    if (std::exchange(peer.greeted, true)) return;
    const Message hello = write_hello({version, self_.step, own_.value()});
    peer.link->send(hello.type, hello.body);
}

void PeerHubs::hear(Peers::iterator peer, const Message& message) {
    if (peer->step) {
        const auto translated = known_.at(*peer->step).translator.translate(message);
        return setup_.on_message(translated ? *translated : message);
    }
    auto hello = read_hello(message);
    if (!hello) return drop(peer);
    greet(*peer, hello->version);
    peer->step = hello->step;
    KnownPeer met{std::move(hello->layout), Translator(hello->version)};
    if (known_.emplace(hello->step, std::move(met)).second) setup_.on_joined(hello->step);
    complete_joins();
}

void PeerHubs::drop(Peers::iterator peer) {
    const auto step = peer->step;
    peers_.erase(peer);
    if (step && link_to(*step) == nullptr && !on_left_) setup_.on_gone(*step);
    complete_joins();
    if (peers_.empty() && on_left_) std::exchange(on_left_, nullptr)();
}

void PeerHubs::complete_joins() {
    const auto awaited = [](const Peer& peer) { return peer.called && !peer.step; };
    if (std::any_of(peers_.begin(), peers_.end(), awaited)) return;
    for (const Task& done : std::exchange(joining_, {})) done();
}

void PeerHubs::leave(Task done) {
    remove_contact();
    if (peers_.empty()) return done();
    on_left_ = std::move(done);
    for (auto peer = peers_.begin(); peer != peers_.end(); ++peer) {
        peer->link->close([this, peer] { drop(peer); }, std::chrono::seconds(2));
    }
}

const Layout* PeerHubs::layout_of(StepId step) const {
    return known_.contains(step) ? &known_.at(step).layout : nullptr;
}

bool PeerHubs::send(StepId step, const Message& message) {
    Link* link = link_to(step);
    if (link == nullptr || !known_.at(step).translator.may_send(message)) return false;
    link->send(message.type, message.body);
    return true;
}

// Two hubs that called each other at once have two links, and each keeps to its first.
Link* PeerHubs::link_to(StepId step) const {
    const auto peer = std::find_if(peers_.begin(), peers_.end(),
                                   [step](const Peer& other) { return other.step == step; });
    return peer == peers_.end() ? nullptr : peer->link.get();
}

std::vector<StepId> PeerHubs::present() const {
    std::vector<StepId> steps;
    for (const auto& [step, known] : known_) {
        if (link_to(step) != nullptr) steps.push_back(step);
    }
    return steps;
}

}  // namespace berth::pmi
