// The socket on which a step's processes claim. Only the job's user can connect, and only a process
// of the step is heard. Nothing that it sends names a path, an address or another process.
#pragma once

#include "common/fd.hpp"
#include "rendezvous/net/loop.hpp"
#include "spank/keeper/capacity_watch.hpp"
#include "spank/keeper/launches.hpp"
#include "spank/keeper/provider_use.hpp"

namespace berth::keeper {

class ClaimServer {
  public:
    ClaimServer(Loop& loop, const Step& step, IoThread& state, Storage& storage,
                CapacityWatch& capacity, Launches& launches)
        : loop_(loop),
          step_(step),
          state_(state),
          storage_(storage),
          capacity_(capacity),
          launches_(launches),
          provider_use_(step.provider_notes) {}
    ClaimServer(const ClaimServer&) = delete;
    ClaimServer& operator=(const ClaimServer&) = delete;
    ~ClaimServer() { close(); }

    // `tasks` is by local index, and is filled in as they arrive. Returns the socket's folder.
    Result<std::string> listen(pid_t stepd, const std::vector<pid_t>& tasks);
    void set_exported(Environment exported) { exported_ = std::move(exported); }

    // Ends every claim.
    void close();

  private:
    struct Connection {
        Fd socket;
        Watch watch;
        Claimant claimant;
        bool awaits_answer = false;
    };

    void accept();
    void hear(int id);
    void hang_up(int id);
    bool note_provider_use(Connection& connection, const ClaimRequest& request);
    void carry_out();

    Loop& loop_;
    const Step& step_;
    IoThread& state_;
    Storage& storage_;
    CapacityWatch& capacity_;
    Launches& launches_;
    ProviderUse provider_use_;
    pid_t stepd_ = 0;
    const std::vector<pid_t>* tasks_ = nullptr;
    Environment exported_;
    std::string path_;
    Fd listener_;
    Watch watch_;
    Timer timer_;
    std::map<int, Connection> connections_;
    int next_id_ = 0;
};

// Removes the sockets that killed keepers have left, and returns the users whose they were.
std::set<uid_t> remove_dead_claim_sockets(const std::string& state_dir);

}  // namespace berth::keeper
