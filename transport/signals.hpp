// Holds back this thread's asynchronous signals for a scope. They are delivered at its end.
#pragma once

#include <csignal>
#include <initializer_list>

namespace berth::transport {

class SignalsHeld {
  public:
    SignalsHeld() {
        sigset_t held;
        ::sigfillset(&held);
        for (const int raised_by_code :
             {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGSYS, SIGTRAP}) {
            ::sigdelset(&held, raised_by_code);
        }
        ::pthread_sigmask(SIG_BLOCK, &held, &before_);
    }
    SignalsHeld(const SignalsHeld&) = delete;
    SignalsHeld& operator=(const SignalsHeld&) = delete;
    ~SignalsHeld() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

  private:
    sigset_t before_{};
};

}  // namespace berth::transport
