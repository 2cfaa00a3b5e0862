// The only file that sees Asio. Handlers hold weak pointers, so a handler that was already queued
// when its owner went away does nothing.
#include "rendezvous/net/loop.hpp"

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>

namespace berth {

struct Loop::State {
    asio::io_context context{1};
    asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
    // Makes Asio open its descriptors now, where a failure can be returned.
    asio::steady_timer first_user{context};
};

Result<std::unique_ptr<Loop>> Loop::create() {
    try {
        return std::unique_ptr<Loop>(new Loop(std::make_unique<State>()));
    } catch (const std::exception& error) {
        return fail("cannot make an event loop: {}", error.what());
    }
}

Loop::Loop(std::unique_ptr<State> state) : state_(std::move(state)) {}
Loop::~Loop() = default;

Result<> Loop::run() {
    try {
        state_->context.run();
        state_->context.restart();
        return {};
    } catch (const std::exception& error) {
        return fail("the event loop failed: {}", error.what());
    }
}

void Loop::stop() {
    state_->context.stop();
}

void Loop::post(Task task) {
    asio::post(state_->context, std::move(task));
}

struct Timer::State {
    State(asio::io_context& context, std::chrono::milliseconds delay, Task due)
        : timer(context, delay), task(std::move(due)) {}
    asio::steady_timer timer;
    Task task;
};

Timer::Timer(Loop& loop, std::chrono::milliseconds delay, Task task)
    : state_(std::make_shared<State>(loop.state_->context, delay, std::move(task))) {
    state_->timer.async_wait([weak = std::weak_ptr(state_)](std::error_code) {
        if (const auto state = weak.lock()) std::exchange(state->task, nullptr)();
    });
}

bool Timer::pending() const {
    return state_ && state_->task;
}

struct Watch::State {
    explicit State(asio::io_context& context) : descriptor(context) {}
    ~State() { descriptor.release(); }

    // The state is never held across a callback, which may end the watch and close the descriptor.
    static void await_input(const std::shared_ptr<State>& state) {
        state->descriptor.async_wait(
            asio::posix::descriptor_base::wait_read,
            [weak = std::weak_ptr(state), task = state->on_readable](std::error_code) {
                if (!weak.expired()) (*task)();
                if (const auto alive = weak.lock()) await_input(alive);
            });
    }

    asio::posix::stream_descriptor descriptor;
    std::shared_ptr<Task> on_readable;
    Task on_writable;
};

Result<Watch> Watch::start(Loop& loop, int fd, Task on_readable) {
    Watch watch;
    watch.state_ = std::make_shared<State>(loop.state_->context);
    std::error_code error;
    // NOLINTNEXTLINE(bugprone-unused-return-value): it returns `error`.
    watch.state_->descriptor.assign(fd, error);
    if (error) return fail("cannot watch descriptor {}: {}", fd, error.message());
    watch.state_->on_readable = std::make_shared<Task>(std::move(on_readable));
    State::await_input(watch.state_);
    return watch;
}

void Watch::when_writable(Task task) {
    if (!state_ || std::exchange(state_->on_writable, std::move(task))) return;
    state_->descriptor.async_wait(
        asio::posix::descriptor_base::wait_write, [weak = std::weak_ptr(state_)](std::error_code) {
            if (weak.expired()) return;
            const Task due = std::exchange(weak.lock()->on_writable, nullptr);
            due();
        });
}

}  // namespace berth
