#include "pmi_server/agent/agent.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <filesystem>

#include "common/local_socket.hpp"
#include "pmi_server/hub.hpp"

namespace berth::agent {

Result<> Agent::run() {
    auto watch = Watch::start(loop_, keeper_.get(), [this] { hear_keeper(); });
    if (!watch) return pass_on(watch);
    watch_ = std::move(*watch);
    auto ran = loop_.run();
    service_ = fail("the PMI server has stopped");
    std::error_code ignored;
    if (!scratch_.empty()) std::filesystem::remove_all(scratch_, ignored);
    return ran;
}

void Agent::hear_keeper() {
    auto packet = receive_packet(keeper_.get());
    if (!packet) return shut_down();
    if (const auto done = obey(std::move(*packet)); !done) lose_srun(done.error());
}

Result<> Agent::obey(Packet packet) {
    switch (packet.type) {
        case kCall:
            return decode<Call>(packet.body).and_then([&](const Call& c) { return call(c); });
        case kServe:
            service_ = decode<Serve>(packet.body).and_then([&](Serve serve) {
                return start_service(std::move(serve));
            });
            if (!service_) {
                srun_.reset();  // Which makes srun end the step.
                return {};
            }
            for (Message& message : std::exchange(early_, {})) hear_srun(std::move(message));
            if (srun_lost_) (*service_)->srun_lost(*srun_lost_);
            return {};
        case kAttach:
            return decode<Attach>(packet.body).map([&](const Attach& task) {
                attach(task, std::move(packet.fd));
            });
        case kTaskExited:
            return decode<TaskExit>(packet.body).map([&](const TaskExit& exit) {
                if (service_) (*service_)->task_exited(exit.local_index, exit.wait_status);
            });
        default:
            if (srun_) srun_->send(packet.type, packet.body);
            return {};
    }
}

Result<> Agent::call(const Call& call) {
    const auto secret = Secret::from_hex(call.secret);
    if (!secret) return pass_on(secret);
    secret_ = *secret;
    srun_ = Link::connect(loop_, call.host, call.port, secret_);
    srun_->on_message([this](Message message) { hear_srun(std::move(message)); });
    srun_->on_lost([this](const Error& why) { lose_srun(why); });
    // While Slurm forks the tasks. It may take seconds, so the handshake must not wait for it.
    if (call.pmi) srun_->on_ready(pmi::Service::preload);
    return {};
}

void Agent::hear_srun(Message message) {
    if (message.type < pmi::kFirstMessageType) {
        // A keeper that has gone is noticed where its socket is read.
        if (message.type == vote::kOrder)
            (void)send_packet(keeper_.get(), message.type, message.body);
    } else if (service_) {
        (*service_)->receive(std::move(message));
    } else {
        early_.push_back(std::move(message));
    }
}

void Agent::lose_srun(const Error& why) {
    srun_lost_ = why;
    (void)send_packet(keeper_.get(), kUnreachable, why.message);  // As in hear_srun().
    if (service_) (*service_)->srun_lost(why);
}

Result<std::unique_ptr<pmi::Service>> Agent::start_service(Serve serve) {
    if (::mkdir(serve.scratch.c_str(), 0700) != 0)
        return fail_errno("cannot make {}", serve.scratch);
    scratch_ = serve.scratch;
    return pmi::Service::start(loop_, srun_,
                               {.job = serve.job,
                                .step = serve.step,
                                .step_name = serve.step_name,
                                .member = serve.member,
                                .members = serve.members,
                                .node = serve.node,
                                .appnum = serve.appnum,
                                .world_size = serve.world_size,
                                .universe_size = serve.universe_size,
                                .ranks = {serve.ranks.begin(), serve.ranks.end()},
                                .grant_path = serve.grant_path,
                                .secret = secret_,
                                .ports = {serve.first_port, serve.last_port},
                                .scratch = serve.scratch,
                                .topology_path = serve.topology_path,
                                .environment = std::move(serve.environment),
                                .arguments = std::move(serve.arguments),
                                .folder = std::move(serve.folder)});
}

void Agent::attach(const Attach& task, Fd reply) {
    const auto sockets = std::make_shared<std::pair<Fd, Fd>>(std::move(reply), Fd());
    const auto answer = [sockets](Result<pmi::TaskVariables> variables) {
        const PmiReply message = variables ? PmiReply{"", variables->set, variables->unset}
                                           : PmiReply{variables.error().message};
        // A task that gets no reply finds its socket closed.
        (void)send_packet(sockets->first.get(), kPmiReply, encode(message), sockets->second.get());
        *sockets = {};
    };
    if (!service_) return answer(pass_on(service_));
    auto ends = socket_pair(SOCK_STREAM);
    if (!ends) return answer(pass_on(ends));
    sockets->second = std::move(ends->second);
    (*service_)->attach(task.local_index, std::move(ends->first), task.pid, answer);
}

void Agent::shut_down() {
    watch_.cancel();
    const auto hang_up = [this] {
        if (!srun_ || !srun_->is_open()) return loop_.stop();
        srun_->close([this] { loop_.stop(); }, std::chrono::seconds(2));
    };
    if (!service_) return hang_up();
    (*service_)->shut_down(hang_up);
}

}  // namespace berth::agent
