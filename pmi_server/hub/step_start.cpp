#include "pmi_server/hub/step_start.hpp"

namespace berth::pmi {

Result<Start> make_start(const std::vector<Hello>& hellos) {
    Start start;
    Layout& layout = start.layout;
    for (size_t member = 0; member < hellos.size(); ++member) {
        const Hello& hello = hellos[member];
        if (member == 0 || hello.app != hellos[member - 1].app) layout.app_sizes.push_back(0);
        int64_t size = layout.app_sizes.back();
        for (const Run& run : hello.member.runs) size += run.count;
        if (size < 0 || size > kMaxRanks) return fail("a step may have {} ranks", kMaxRanks);
        layout.app_sizes.back() = static_cast<int>(size);
        layout.name = hello.name;
        layout.members.push_back(hello.member);
        layout.universe = std::max(layout.universe, hello.universe);
        start.contacts[static_cast<int>(member)] = hello.contact;
    }
    if (auto indexed = layout.index_ranks(); !indexed) return pass_on(indexed);
    layout.universe = std::max(layout.universe, layout.size());
    return start;
}

Result<> inherit(Start& start, SpawnContext spawn_context) {
    Layout& layout = start.layout;
    layout.app_sizes.clear();
    for (const App& app : spawn_context.apps) layout.app_sizes.push_back(app.count);
    layout.universe = spawn_context.universe;
    start.spawn_context = std::move(spawn_context);
    return layout.index_ranks().map([](const auto&) {});
}

}  // namespace berth::pmi
