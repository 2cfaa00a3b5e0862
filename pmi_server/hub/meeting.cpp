#include "pmi_server/hub/meeting.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "common/file.hpp"
#include "common/text.hpp"

namespace berth::pmi {
namespace {

constexpr uint32_t kCardVersion = 1;
constexpr size_t kMaxCardBytes = 4096;
constexpr const char* kLoopback = "127.0.0.1";

struct Card {
    uint32_t version = kCardVersion;
    std::string host;
    uint16_t port = 0;
    std::string secret;
    BERTH_FIELDS(version, host, port, secret)
};

std::string own_host_name() {
    std::array<char, HOST_NAME_MAX + 1> name{};
    gethostname(name.data(), name.size() - 1);
    return name.data();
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

// Clusters that share a login node count their jobs separately.
std::string meeting_folder(const Environment& environment, uint32_t job) {
    const std::string base = lookup(environment, "BERTH_MEETING_DIR").value_or("");
    const std::string cluster =
        encode(lookup(environment, "SLURM_CLUSTER_NAME"), lookup(environment, "SLURM_CONF"));
    return fmt::format("{}/berth-meeting-{}-{}-{:x}", base.empty() ? "/tmp" : base, geteuid(), job,
                       static_cast<uint32_t>(digest(cluster)));
}

Meeting::Meeting(Loop& loop, Address self, Setup setup)
    : loop_(loop), self_(self), setup_(std::move(setup)) {}

void Meeting::join(const Layout& own, Task done) {
    joining_.push_back(std::move(done));
    if (introduction_.empty()) {
        introduction_ = encode(Header{self_}, Introduce{own});
        if (const auto left = leave_card()) {
            call_everyone();
        } else {
            listener_.reset();
            setup_.say(
                fmt::format("this step cannot reach the job's other steps: {}. BERTH_MEETING_DIR "
                            "can name another place.",
                            left.error().message));
        }
    }
    settle();
}

Result<> Meeting::leave_card() {
    const auto secret = Secret::generate();
    if (!secret) return pass_on(secret);
    auto listener = Listener::open(
        loop_, *secret, setup_.ports, [this](const LinkPtr& link) { adopt(link, false); },
        setup_.other_hosts ? "" : kLoopback);
    if (!listener) return pass_on(listener);
    listener_ = std::move(*listener);

    card_path_ = fmt::format("{}/{:016x}.card", setup_.folder, self_.step);
    const std::string card = encode(Card{.host = setup_.other_hosts ? own_host_name() : kLoopback,
                                         .port = listener_->port(),
                                         .secret = secret->hex()});
    // The last step to leave removes the folder, and may do so between these two calls.
    constexpr int kAttempts = 5;
    for (int attempt = 1;; ++attempt) {
        auto written = make_private_folder(setup_.folder).and_then([&] {
            return replace_file(card_path_, card, S_IRUSR | S_IWUSR);
        });
        if (written || written.error().code != ENOENT || attempt == kAttempts) return written;
    }
}

void Meeting::withdraw_card() {
    if (!is_open()) return;
    listener_.reset();
    ::unlink(card_path_.c_str());
    ::rmdir(setup_.folder.c_str());
}

// The card of an srun that was killed leads nowhere, and its link is simply lost.
void Meeting::call_everyone() {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(setup_.folder, ignored)) {
        if (entry.path().extension() != ".card" || entry.path() == card_path_) continue;
        const auto card = read_file(entry.path(), kMaxCardBytes).and_then(decode<Card>);
        if (!card || card->version != kCardVersion) continue;
        if (const auto secret = Secret::from_hex(card->secret)) {
            adopt(Link::connect(loop_, card->host, card->port, *secret), true);
        }
    }
}

void Meeting::adopt(const LinkPtr& link, bool called) {
    const auto guest = guests_.insert(guests_.end(), {link, std::nullopt, called});
    link->on_message([this, guest](const Message& message) { hear(guest, message); });
    link->on_lost([this, guest](const Error&) { drop(guest); });
    link->send(Introduce::kType, introduction_);
}

void Meeting::hear(Guests::iterator guest, const Message& message) {
    if (guest->step) return setup_.on_message(message);
    Reader reader(message.body);
    const StepId step = reader.get<Header>().from.step;
    auto introduction = decode<Introduce>(reader.rest());
    if (message.type != Introduce::kType || !introduction || !introduction->layout.index_ranks()) {
        return drop(guest);
    }
    guest->step = step;
    if (layouts_.emplace(step, std::move(introduction->layout)).second) setup_.on_met(step);
    settle();
}

void Meeting::drop(Guests::iterator guest) {
    const auto step = guest->step;
    guests_.erase(guest);
    if (step && link_to(*step) == nullptr && !on_left_) setup_.on_gone(*step);
    settle();
    if (guests_.empty() && on_left_) std::exchange(on_left_, nullptr)();
}

void Meeting::settle() {
    const auto awaited = [](const Guest& guest) { return guest.called && !guest.step; };
    if (std::any_of(guests_.begin(), guests_.end(), awaited)) return;
    for (const Task& done : std::exchange(joining_, {})) done();
}

void Meeting::leave(Task done) {
    withdraw_card();
    if (guests_.empty()) return done();
    on_left_ = std::move(done);
    for (auto guest = guests_.begin(); guest != guests_.end(); ++guest) {
        guest->link->close([this, guest] { drop(guest); }, std::chrono::seconds(2));
    }
}

const Layout* Meeting::layout_of(StepId step) const {
    return layouts_.contains(step) ? &layouts_.at(step) : nullptr;
}

// Two hubs that called each other at once have two links, and each keeps to its first.
Link* Meeting::link_to(StepId step) const {
    const auto guest = std::find_if(guests_.begin(), guests_.end(),
                                    [step](const Guest& other) { return other.step == step; });
    return guest == guests_.end() ? nullptr : guest->link.get();
}

std::vector<StepId> Meeting::present() const {
    std::vector<StepId> steps;
    for (const auto& [step, layout] : layouts_) {
        if (link_to(step) != nullptr) steps.push_back(step);
    }
    return steps;
}

}  // namespace berth::pmi
