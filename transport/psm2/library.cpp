#include "transport/psm2/library.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <mutex>
#include <optional>
#include <vector>

#include "common/text.hpp"
#include "transport/signals.hpp"

namespace berth::transport {
namespace {

// Peers have all agreed to close by then, so this only bounds the wait for one that died since.
constexpr int64_t kPsm2CloseNanoseconds = 2'000'000'000;

// Sets variables, and puts the old values back. libpsm2 has no other way to be configured.
class ScopedVariables {
  public:
    explicit ScopedVariables(const Environment& variables) {
        for (const auto& [name, value] : variables) {
            const char* old = std::getenv(name.c_str());
            before_.emplace_back(name,
                                 old == nullptr ? std::nullopt : std::optional<std::string>(old));
            ::setenv(name.c_str(), value.c_str(), 1);
        }
    }
    ScopedVariables(const ScopedVariables&) = delete;
    ScopedVariables& operator=(const ScopedVariables&) = delete;
    ~ScopedVariables() {
        for (const auto& [name, value] : before_) {
            if (value) {
                ::setenv(name.c_str(), value->c_str(), 1);
            } else {
                ::unsetenv(name.c_str());
            }
        }
    }

  private:
    std::vector<std::pair<std::string, std::optional<std::string>>> before_;
};

thread_local std::string psm2_error_text;

// In place of libpsm2's own handler, which aborts the process.
psm2_error_t note_psm2_error(psm2_ep_t, const psm2_error_t error, const char* text,
                             psm2_error_token_t) {
    psm2_error_text = trim(text);
    return error;
}

// libpsm2 cannot be initialized again once it is finalized, so it stays until the process ends.
struct Psm2Library {
    std::mutex mutex;
    Psm2Calls calls;
    pid_t initialized_by = 0;
    int64_t open_endpoints = 0;

    Psm2Library() = default;
    Psm2Library(const Psm2Library&) = delete;
    Psm2Library& operator=(const Psm2Library&) = delete;
    ~Psm2Library() {
        if (initialized_by == ::getpid() && open_endpoints == 0) calls.finalize();
    }

    FaultOr<> initialize(const std::string& path) {
        if (initialized_by != 0) return {};
        void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_NODELETE);
        if (library == nullptr)
            return fault(Code::kUnavailable, "cannot load libpsm2: {}", ::dlerror());
#define BERTH_PSM2_LOAD(name)                                                             \
    calls.name = reinterpret_cast<decltype(calls.name)>(::dlsym(library, "psm2_" #name)); \
    if (calls.name == nullptr)                                                            \
        return fault(Code::kUnavailable, "libpsm2 is too old: it has no psm2_" #name);
        BERTH_PSM2_CALLS(BERTH_PSM2_LOAD)
#undef BERTH_PSM2_LOAD
        calls.error_register_handler(nullptr, note_psm2_error);
        int major = PSM2_VERNO_MAJOR;
        int minor = PSM2_VERNO_MINOR;
        const psm2_error_t error = calls.init(&major, &minor);
        if (error != PSM2_OK)
            return fault(Code::kSystem, "cannot start libpsm2: {}", describe(error));
        initialized_by = ::getpid();
        return {};
    }

    int64_t foreign_endpoints() const {
        // libpsm2 fills no more than are open, and a chip has 160 contexts.
        std::vector<psm2_epinfo_t> found(1024);
        int count = static_cast<int>(found.size());
        if (initialized_by == 0 || calls.ep_query(&count, found.data()) != PSM2_OK) return 0;
        return count - open_endpoints;
    }

    std::string describe(psm2_error_t error) const {
        const std::string text = std::exchange(psm2_error_text, {});
        return text.empty() ? calls.error_get_string(error) : text;
    }
};

Psm2Library& psm2_library() {
    static Psm2Library library;
    return library;
}

}  // namespace

int64_t Psm2Endpoint::foreign_endpoints() {
    const std::lock_guard lock(psm2_library().mutex);
    return psm2_library().foreign_endpoints();
}

FaultOr<std::unique_ptr<Psm2Endpoint>> Psm2Endpoint::open(const Psm2Options& options,
                                                          Budget& budget) {
    Psm2Library& library = psm2_library();
    const std::lock_guard lock(library.mutex);
    if (budget.left(Resource::kPsm2Endpoints) == 0)
        return pass_on(budget.take(Resource::kPsm2Endpoints));

    // A signal, such as a profiler's, makes the driver fail with EINTR, which libpsm2 reports as
    // if no context were free.
    const SignalsHeld quiet;
    Environment wanted = options.variables;
    // libpsm2's own shared memory leaves files behind when a rank is killed.
    if (!options.serves_own_node) wanted["PSM2_DEVICES"] = "self,hfi";
    const ScopedVariables variables(wanted);
    if (auto ready = library.initialize(options.library); !ready) return pass_on(ready);

    const int64_t foreign = library.foreign_endpoints();
    const auto theirs = budget.take(Resource::kPsm2Endpoints,
                                    std::min(foreign, budget.left(Resource::kPsm2Endpoints)));
    auto hold = budget.take(Resource::kPsm2Endpoints);
    if (!hold) {
        hold.error().message =
            fmt::format("another library in this process, such as MPI, holds {}: {}",
                        count_of(foreign, "PSM2 endpoint"), hold.error().message);
        return pass_on(hold);
    }

    psm2_ep_open_opts settings{};
    library.calls.ep_open_opts_get_defaults(&settings);
    settings.affinity = PSM2_EP_OPEN_AFFINITY_SKIP;
    psm2_ep_t handle = nullptr;
    psm2_epid_t id = 0;
    psm2_error_text.clear();
    const psm2_error_t error =
        library.calls.ep_open(options.job_key.data(), &settings, &handle, &id);
    if (error != PSM2_OK) {
        const bool refused = error == PSM2_EP_DEVICE_FAILURE || error == PSM2_EP_NO_PORTS_AVAIL ||
                             error == PSM2_TOO_MANY_ENDPOINTS || error == PSM2_NO_MEMORY;
        return fault(refused ? Code::kExhausted : Code::kSystem,
                     "cannot open a PSM2 endpoint: {}; `berth status` shows who holds the contexts",
                     library.describe(error));
    }
    library.calls.error_register_handler(handle, note_psm2_error);
    ++library.open_endpoints;
    return std::unique_ptr<Psm2Endpoint>(
        new Psm2Endpoint(library.calls, handle, id, std::move(*hold)));
}

Psm2Endpoint::~Psm2Endpoint() {
    const std::lock_guard lock(psm2_library().mutex);
    calls_.ep_close(handle_, close_mode_, kPsm2CloseNanoseconds);
    --psm2_library().open_endpoints;
}

}  // namespace berth::transport
