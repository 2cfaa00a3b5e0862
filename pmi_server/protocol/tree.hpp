// The shape of the tree. Its nodes are numbered level by level from the root, 0. The same shape
// serves for the links between a step's members and for each collective among its participants.
#pragma once

#include <map>
#include <vector>

namespace berth::pmi {

// Four levels below the root reach 4,681 nodes, and a parent sends each result only eight times.
inline constexpr int kRadix = 8;

inline int parent_of(int node) {
    return (node - 1) / kRadix;
}

inline std::vector<int> children_of(int node, int size) {
    std::vector<int> children;
    for (int child = node * kRadix + 1; child <= node * kRadix + kRadix && child < size; ++child) {
        children.push_back(child);
    }
    return children;
}

// The neighbour of `from` that lies on the way to `to`, which is another node.
inline int next_hop(int from, int to) {
    for (; to > from; to = parent_of(to)) {
        if (parent_of(to) == from) return to;
    }
    return parent_of(from);
}

// Sorts what belongs to the descendants of `node` by the child that leads to each.
template <class T>
std::map<int, std::map<int, T>> by_branch(int node, const std::map<int, T>& descendants) {
    std::map<int, std::map<int, T>> branches;
    for (const auto& entry : descendants) {
        if (entry.first != node) branches[next_hop(node, entry.first)].insert(entry);
    }
    return branches;
}

}  // namespace berth::pmi
