// How the processes of a test learn each other's addresses with no PMIx: from files.
#pragma once

#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/programs/runtime/world.hpp"

namespace berth::testing {

inline void publish(const std::string& path, const berth_address& address) {
    std::ofstream(path + ".new").write(reinterpret_cast<const char*>(&address), sizeof address);
    std::filesystem::rename(path + ".new", path);
}

inline void await_path(const std::string& path) {
    while (!std::filesystem::exists(path))
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

inline berth_address look_up(const std::string& path) {
    await_path(path);
    berth_address address{};
    EXPECT(std::ifstream(path).read(reinterpret_cast<char*>(&address), sizeof address).good());
    return address;
}

}  // namespace berth::testing
