// The tree of shared prefixes under both the FP-tree and the PPC-tree.
//
// Nodes are numbered as they are made, and 0 is the root. A new branch is a run of numbers, so most
// children follow their parent directly, and only the first node of a branch is in a hash table.
#pragma once

#include "arena.hpp"

namespace dots {

class PrefixTree {
public:
    struct Node {
        Item item;
        uint32_t parent;
    };
    Node* nodes;
    uint32_t size = 1;

    PrefixTree(size_t most_paths, size_t most_entries, Arena& arena)
        : nodes(arena.take<Node>(most_entries + 2)),
          slots_(power_of_two_above(most_paths + most_paths / 2)),
          branches_(arena.zeros<uint32_t>(slots_)) {
        nodes[0] = nodes[1] = {NONE, NONE};
    }

    // Calls `shared(node)` along the part of the path that was there, and returns its length. The
    // rest of the path is then the newest nodes.
    template <class Shared>
    uint32_t insert(const Path& path, Shared shared) {
        uint32_t node = 0, depth = 0;
        for (; depth < path.length; ++depth) {
            uint32_t child = node + 1;
            if (!is_child(child, node, path.items[depth])) {
                uint32_t& branch = find_branch(node, path.items[depth]);
                if (!(child = branch)) {
                    branch = size;
                    break;
                }
            }
            shared(node = child);
        }
        for (uint32_t at = depth; at < path.length; ++at) {
            nodes[size] = {path.items[at], node};
            node = size++;
        }
        nodes[size] = {NONE, NONE};
        return depth;
    }

private:
    bool is_child(uint32_t node, uint32_t parent, Item item) const {
        return nodes[node].parent == parent && nodes[node].item == item;
    }

    uint32_t& find_branch(uint32_t parent, Item item) {
        for (size_t at = mix(Word(parent) << 32 | item) >> 4;; ++at) {
            uint32_t& branch = branches_[at & (slots_ - 1)];
            if (!branch || is_child(branch, parent, item)) return branch;
        }
    }

    size_t slots_;
    uint32_t* branches_;
};

}  // namespace dots
