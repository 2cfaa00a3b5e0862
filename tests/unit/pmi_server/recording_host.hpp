// A WireHost for a step of one rank, which answers at once and remembers what it was told.
#pragma once

#include "pmi_server/wire/session.hpp"

namespace berth::pmi {

struct RecordingHost final : WireHost {
    void write(int, std::string bytes) override { output += bytes; }
    void set_state(int, RankState given) override { state = given; }
    void notify(Notice notice) override { notices.push_back(std::move(notice)); }

    Result<> put(Scope, std::string key, std::string value) override {
        values[key] = std::move(value);
        return {};
    }
    void get(int, const std::string&, const std::string& key, OnReply done) override {
        look_up(key, done);
    }
    void get_node_value(int, const std::string& key, bool wait, OnReply done) override {
        wait ? held.push_back(done) : look_up(key, done);
    }
    void fence(int, OnReply done) override { held.push_back(done); }
    void ring(int, RingPlace own, OnReply done) override { done({Status::ok, encode(own)}); }

    void publish(Name name, OnReply done) override {
        values[name.key] = name.value;
        done({});
    }
    void look_up(const std::string& key, OnReply done) override {
        done(values.contains(key) ? Reply{Status::ok, values[key]} : Reply{Status::not_found});
    }
    void unpublish(int, const std::string& key, OnReply done) override {
        done({values.erase(key) == 1 ? Status::ok : Status::not_found});
    }
    void spawn(int, Spawn request, OnReply done) override {
        int64_t ranks = 0;
        for (const App& app : request.child.apps) ranks += app.count;
        spawned = std::move(request);
        done({ranks < 10 ? Status::ok : Status::no_room, "child"});
    }

    std::string output;
    RankState state = RankState::absent;
    std::vector<Notice> notices;
    Environment values;
    std::vector<OnReply> held;
    Spawn spawned;
};

}  // namespace berth::pmi
