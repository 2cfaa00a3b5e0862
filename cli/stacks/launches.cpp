#include "cli/stacks/launches.hpp"

#include <algorithm>
#include <cstring>
#include <set>

namespace berth::stacks {
namespace {

// A launch, before the ranks that it lacks are added.
struct Found {
    std::vector<const Step*> components;  // Of a launch of Slurm's.
    std::set<std::string> steps;          // Where its ranks run.
    int size = 0;
    bool only_launchers = true;
    std::vector<Group> groups;
};

bool comes_first(const std::string& step, const std::string& other) {
    return ::strverscmp(step.c_str(), other.c_str()) < 0;
}

class Sorting {
  public:
    Sorting(const Job& job, const Gathered& gathered) : job_(job), silent_(gathered.silent) {
        std::vector<const Part*> parts;
        for (const auto& [node, report] : gathered.reports) {
            for (const Part& part : report) parts.push_back(&part);
        }
        for (const Part* part : parts) {
            const Step* step = step_of(part->source);
            if (step != nullptr && part->source.size == step->tasks) whole_.insert(step);
        }
        for (const Part* part : parts) {
            if (part->source.role == Role::launched) {
                add(worlds_[part->source.world], *part, 0);
            } else {
                add_tasks(*part);
            }
        }
        std::erase_if(worlds_, [](const auto& world) { return world.second.steps.empty(); });
        adopt_unnumbered();
    }

    std::vector<LaunchStacks> launches(const std::string& step,
                                       const AskForLayout& layout_of) const {
        std::vector<const Found*> chosen;
        for (const auto* kind : {&steps_, &worlds_}) {
            for (const auto& [key, found] : *kind) {
                if (step.empty() || found.steps.contains(step)) chosen.push_back(&found);
            }
        }
        const auto only_launchers = [](const Found* found) { return found->only_launchers; };
        if (!std::all_of(chosen.begin(), chosen.end(), only_launchers))
            std::erase_if(chosen, only_launchers);

        std::vector<LaunchStacks> launches;
        for (const Found* found : chosen) {
            const uint32_t job =
                found->components.empty() ? job_.components[0].id : found->components[0]->job;
            const auto first =
                std::min_element(found->steps.begin(), found->steps.end(), comes_first);
            launches.push_back({fmt::format("{}.{}", job, *first), groups_of(*found, layout_of)});
        }
        std::stable_sort(launches.begin(), launches.end(),
                         [](const LaunchStacks& a, const LaunchStacks& b) {
                             return comes_first(a.step, b.step);
                         });
        return launches;
    }

  private:
    // Null for a step that has begun since the controller was asked, and for another reader's.
    const Step* step_of(const Source& source) const {
        if (source.role == Role::launched) return nullptr;
        const Step* found = nullptr;
        for (const Step& step : job_.steps) {
            if (step.job == source.job && step.id == source.step) return &step;
            // A task's own variables do not say which component it is in, nor does 26.05's squeue.
            const bool is_whole_of = whole_step(step.id) == source.step ||
                                     (step.job == source.job && step.id == whole_step(source.step));
            if (found == nullptr && is_whole_of) found = &step;
        }
        return found;
    }

    static void add(Found& found, const Part& part, int first_rank) {
        if (part.source.job != 0) found.steps.insert(whole_step(part.source.step));
        found.size = std::max(found.size, part.source.size);
        found.only_launchers &= part.source.role == Role::launcher;
        for (Group group : part.groups) {
            for (int& rank : group.ranks) rank += first_rank;
            found.groups.push_back(std::move(group));
        }
    }

    // The components of a heterogeneous step have one number. So may two steps, each in its own
    // component of the job, but then a task counts no more tasks than its component has.
    void add_tasks(const Part& part) {
        const Step* own = step_of(part.source);
        if (own == nullptr) return;
        std::vector<const Step*> components;
        int before = 0;
        int tasks = 0;
        for (const Step& step : job_.steps) {
            const bool together = whole_step(step.id) == whole_step(own->id) &&
                                  !whole_.contains(&step) && !whole_.contains(own);
            if (&step != own && !together) continue;
            if (&step == own) before = tasks;
            components.push_back(&step);
            tasks += step.tasks;
        }
        Found& found = steps_[fmt::format("{}.{}", components[0]->job, components[0]->id)];
        found.components = std::move(components);
        found.size = std::max(found.size, tasks);
        add(found, part, part.source.relative ? before : 0);
    }

    // A rank that hides its variables hides its launch too, unless there is only one.
    void adopt_unnumbered() {
        if (worlds_.size() != 2 || !worlds_.contains("")) return;
        const Found strays = std::move(worlds_.extract("").mapped());
        Found& world = worlds_.begin()->second;
        world.steps.insert(strays.steps.begin(), strays.steps.end());
        world.groups.insert(world.groups.end(), strays.groups.begin(), strays.groups.end());
    }

    static std::vector<int> missing_from(const std::vector<Group>& groups, int size) {
        std::vector<bool> seen(size);
        for (const Group& group : groups) {
            for (const int rank : group.ranks) {
                if (rank < size) seen[rank] = true;
            }
        }
        std::vector<int> missing;
        for (int rank = 0; rank < size; ++rank) {
            if (!seen[rank]) missing.push_back(rank);
        }
        return missing;
    }

    // Only Slurm can say where a rank was, and only while all components of its step run.
    static Layout layout_of_launch(const Found& found, const AskForLayout& layout_of) {
        Layout layout;
        int before = 0;
        for (const Step* step : found.components) {
            for (auto& [task, node] : layout_of(*step)) layout[before + task] = std::move(node);
            before += step->tasks;
        }
        return before == found.size ? layout : Layout{};
    }

    std::vector<Group> groups_of(const Found& found, const AskForLayout& layout_of) const {
        std::vector<Group> groups = merged(found.groups);
        const std::vector<int> missing = missing_from(groups, found.size);
        if (missing.empty()) return groups;

        // If just these are missing, they are the ones whose numbers could not be read.
        const auto hides = [](const Group& group) { return group.unnumbered > 0; };
        const auto hiding = std::find_if(groups.begin(), groups.end(), hides);
        if (silent_.empty() && std::count_if(groups.begin(), groups.end(), hides) == 1 &&
            static_cast<size_t>(hiding->unnumbered) == missing.size()) {
            hiding->ranks.insert(hiding->ranks.end(), missing.begin(), missing.end());
            hiding->unnumbered = 0;
            return merged(std::move(groups));
        }
        const bool may_hide =
            hiding != groups.end() || (found.components.empty() && worlds_.contains(""));
        const Layout layout = layout_of_launch(found, layout_of);
        const std::set<std::string_view> silent(silent_.begin(), silent_.end());
        Group exited{.state = State::exited};
        Group unknown{.state = State::unknown};
        for (const int rank : missing) {
            const auto node = layout.find(rank);
            const bool placed = node != layout.end();
            const bool sure = placed ? !silent.contains(node->second) : silent.empty() && !may_hide;
            Group& group = sure ? exited : unknown;
            group.ranks.push_back(rank);
            if (placed) group.nodes.push_back(node->second);
        }
        for (Group* group : {&exited, &unknown}) {
            if (!group->ranks.empty()) groups.push_back(std::move(*group));
        }
        return merged(std::move(groups));
    }

    const Job& job_;
    const std::vector<std::string>& silent_;
    std::set<const Step*> whole_;          // Those that are no component of a larger step.
    std::map<std::string, Found> steps_;   // Slurm's launches.
    std::map<std::string, Found> worlds_;  // Other launchers'. Unnumbered ranks are under "".
};

}  // namespace

std::vector<LaunchStacks> find_launches(const Job& job, const Gathered& gathered,
                                        const std::string& step, const AskForLayout& layout_of) {
    return Sorting(job, gathered).launches(step, layout_of);
}

}  // namespace berth::stacks
