#include "spank/keeper/gate.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

// After sys/ioctl.h, which it needs.
#include <rdma/hfi/hfi1_user.h>

#include "common/text.hpp"
#include "reservation/ledger/processes.hpp"
#include "spank/keeper/gate_rule.hpp"
#include "spank/keeper/warn.hpp"
#include "spank/say.hpp"

namespace berth::keeper {
namespace {

pid_t process_of_thread(pid_t thread) {
    const std::string status =
        read_file(fmt::format("/proc/{}/status", thread), 65536).value_or("");
    for (const std::string_view line : split(status, "\n")) {
        if (line.starts_with("Tgid:"))
            return parse_number<pid_t>(trim(line.substr(5))).value_or(thread);
    }
    return thread;
}

// The driver puts requests on one context if these agree. Empty for a private context.
std::string sharing_group(const seccomp_notif& request) {
    hfi1_user_info asked{};
    const iovec ours{&asked, sizeof asked};
    const iovec theirs{reinterpret_cast<void*>(request.data.args[2]), sizeof asked};
    if (::process_vm_readv(static_cast<pid_t>(request.pid), &ours, 1, &theirs, 1, 0) !=
            sizeof asked ||
        asked.subctxt_cnt == 0) {
        return "";
    }
    std::string group = fmt::format("{}/{}/", asked.subctxt_id, asked.subctxt_cnt);
    for (const auto byte : asked.uuid) group += fmt::format("{:02x}", byte);
    return group;
}

}  // namespace

bool Gate::is_needed() const {
    const auto& devices = step_.inventory.devices;
    return step_.policy.mode == Mode::enforce && !step_.fault &&
           std::any_of(devices.begin(), devices.end(),
                       [](const Device& device) { return device.hfi; });
}

void Gate::guard(Fd listener) {
    const int fd = listener.get();
    auto watch = Watch::start(loop_, fd, [this, fd] { answer(fd); });
    warn_on_failure(watch, fmt::format("a task of step {} can open no context", step_.name()));
    if (watch) posts_[fd] = {std::move(listener), std::move(*watch)};
}

void Gate::answer(int listener) {
    pollfd state{listener, POLLIN, 0};
    ::poll(&state, 1, 0);
    if ((state.revents & POLLIN) == 0) {
        if (state.revents != 0) posts_.erase(listener);  // Its last process has ended.
        return;
    }
    seccomp_notif request{};
    if (::ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request) != 0) return;
    const pid_t process = process_of_thread(static_cast<pid_t>(request.pid));
    seccomp_notif_resp response{.id = request.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    if (const auto why = objection(request, process)) {
        response = {.id = request.id, .error = -EBUSY};
        const bool still_waits = ::ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &request.id) == 0;
        if (still_waits && !std::exchange(has_explained_, true)) explain(process, *why);
    }
    ::ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

std::optional<std::string> Gate::objection(const seccomp_notif& request, pid_t process) {
    const int fd = static_cast<int>(request.data.args[0]);
    const auto unit = hfi_unit_open_at(process, fd);
    const auto claimant = find_process(process);
    if (!unit || !claimant) return std::nullopt;  // Not an HFI, so no context is at stake.

    if (!claim_) claim_ = launches_.new_entry(spank::now_ms());
    const auto is_still_open = [](const Opening& old) {
        return is_alive(old.process) && hfi_unit_open_at(old.process.pid, old.fd) == old.unit;
    };
    const bool has_grant = !booking_.held().contexts.empty();
    const auto limit = ask_gate(step_, storage_,
                                {{*claimant, fd, *unit, sharing_group(request)},
                                 is_still_open,
                                 has_grant ? 0 : idle_cap(step_).contexts(),
                                 *claim_});
    if (!limit) {
        if (!step_.policy.fail_closed) return std::nullopt;
        return fmt::format("{} refused a context (on_fault=closed): {}.", step_.facts.node,
                           limit.error().message);
    }
    if (limit->first_claim) {
        storage_.record({.outcome = StepOutcome::claimed,
                         .ranks = 1,
                         .quota = booking_.quota(),
                         .grant = *limit->first_claim,
                         .reason = "the gate claims for a program that went round the hook",
                         .launch = claim_->launch});
    }
    if (limit->passes) return std::nullopt;
    return fmt::format(
        "{} hfi1_{} refused a context: job {} has all {} of its quota open (mode=enforce). Leave "
        "PSM2_SHAREDCONTEXTS and PSM2_MULTI_EP as Berth sets them, or ask for more with "
        "--hfi-contexts.",
        step_.facts.node, *unit, step_.facts.job, limit->limit);
}

// The process's stderr can be anything, so it is written to as the user, and not for long.
void Gate::explain(pid_t process, const std::string& objection) {
    const Fd handle(static_cast<int>(::syscall(SYS_pidfd_open, process, 0)));
    const Fd stream(static_cast<int>(::syscall(SYS_pidfd_getfd, handle.get(), STDERR_FILENO, 0)));
    if (stream) {
        cgroup_.run_as(step_.user(), std::chrono::seconds(1),
                       [&] { spank::say({objection}, stream.get()); });
    }
    storage_.record({.outcome = StepOutcome::gate,
                     .quota = booking_.quota(),
                     .limit = name_of(Limit::quota),
                     .reason = objection});
}

}  // namespace berth::keeper
