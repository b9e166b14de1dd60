// FP-growth+ (Han, Pei and Yin's FP-growth, on an FP-array in place of linked nodes).
//
// The item array holds each branch of the FP-tree as one run, from the root. The node array lists,
// for each item, its nodes: where the branch begins, the node's depth, and its count. Both are
// filled as the tree is built, and then the tree is dropped.
#pragma once

#include <atomic>
#include <future>

#include "prefix_tree.hpp"
#include "projection.hpp"

namespace dots::fpgrowth {

struct FpArray {
    struct Node {
        uint32_t begin, depth;
        Count count;
    };
    Item* items;
    Node* nodes;
    uint32_t *starts, *ends;  // Of each item's list.

    // `each_path` calls its first argument with every path, written at the place that the second
    // gives. `path_counts` says how many paths hold each item.
    template <class EachPath>
    void build(const uint32_t* path_counts, size_t item_count, size_t paths, Arena& arena,
               EachPath each_path) {
        starts = arena.take<uint32_t>(item_count);
        ends = arena.take<uint32_t>(item_count);
        uint32_t entries = 0, used = 0;
        for (size_t item = 0; item < item_count; entries += path_counts[item++])
            starts[item] = ends[item] = entries;
        items = arena.take<Item>(entries);
        nodes = arena.take<Node>(entries);
        Arena::Scope scope(arena);
        PrefixTree tree(paths, entries, arena);
        uint32_t* listed_at = arena.take<uint32_t>(entries + 1);
        auto insert = [&](const Path& path) {
            uint32_t next = tree.size;
            uint32_t depth = tree.insert(
                path, [&](uint32_t node) { nodes[listed_at[node]].count += path.weight; });
            if (depth == path.length) return;
            for (; depth < path.length; ++depth)
                nodes[listed_at[next++] = ends[path.items[depth]]++] = {used, depth, path.weight};
            used += path.length;
        };
        each_path(insert, [&] { return items + used; });
    }

    template <class Visit>
    void each_prefix(size_t item, Visit visit) const {
        for (const Node *node = nodes + starts[item], *end = nodes + ends[item]; node != end;
             ++node) {
            if (end - node > 8) __builtin_prefetch(items + node[8].begin);
            visit(Path{items + node->begin, node->depth, node->count});
        }
    }
};

// An FP-tree of up to 16 items, where a node's whole prefix fits in 16 bits. Those bits address a
// table, so nodes are merged without any search (the idea is from LCM 3).
constexpr size_t PACKED_ITEMS = 16;

struct PackedNode {
    uint32_t prefix;
    Count count;
};

class Packer {
public:
    void add(uint32_t mask, Count count) {
        int item = highest_bit(mask << 1 | 1);  // Counted from 1. The root is in list 0.
        list(item)[sizes_[item]] = uint16_t(mask);
        sizes_[item] += !counts_[mask];
        counts_[mask] += count;
    }

    // Lists the nodes of `item`, adds each to its parent, and returns the support. Take the last
    // item first.
    Count take(size_t item, PackedNode*& out) {
        Count support = 0;
        const uint16_t* masks = list(item + 1);
        for (uint32_t at = 0, size = std::exchange(sizes_[item + 1], 0); at < size; ++at) {
            Count count = std::exchange(counts_[masks[at]], 0);
            uint32_t prefix = masks[at] ^ 1u << item;
            support += count;
            *out++ = {prefix, count};
            add(prefix, count);
        }
        return support;
    }

    uint32_t size(size_t item) const { return sizes_[item + 1]; }
    void clear_root() { sizes_[0] = counts_[0] = 0; }

private:
    // Each list has a spare place, since `add` writes before it knows whether the node is new.
    uint16_t* list(size_t item) { return &masks_[(1 << item) + item]; }

    std::vector<Count> counts_ = std::vector<Count>(1 << PACKED_ITEMS);
    std::vector<uint16_t> masks_ = std::vector<uint16_t>(2 << PACKED_ITEMS);
    uint32_t sizes_[PACKED_ITEMS + 1] = {};
};

struct Scratch {
    Packer packer;
    Renumbering renumbering;
};

struct PackedList : Extension {
    const PackedNode *begin, *end;
    uint32_t bit;
};

struct PackedTree : Extensions<PackedList> {
    const Extension* by_bit;
    uint32_t frequent_bits;
    Packer& packer;

    // Builds the tree of what the packer was given, which has only the bits `given`.
    PackedTree(const Extension* by_bit, uint32_t given, Packer& packer, Walk& walk)
        : by_bit(by_bit), frequent_bits(0), packer(packer) {
        entries = walk.arena.take<PackedList>(PACKED_ITEMS) + PACKED_ITEMS;
        count = 0;
        while (given) {
            uint32_t bit = highest_bit(given);
            given ^= 1u << bit;
            PackedNode *begin = walk.arena.take<PackedNode>(packer.size(bit)), *end = begin;
            Count support = packer.take(bit, end);
            walk.work += 8 + 4 * (end - begin);
            if (support == walk.support()) {
                walk.add_perfect(by_bit[bit].item);
            } else if (support >= walk.least) {
                *--entries = {{by_bit[bit].item, support}, begin, end, bit};
                ++count;
                frequent_bits |= 1u << bit;
            }
        }
        packer.clear_root();
    }

    void descend(size_t index, Walk& walk) const {
        const PackedList& list = entries[index];
        const uint32_t given = frequent_bits & ((1u << list.bit) - 1);
        for (const PackedNode* node = list.begin; node != list.end; ++node)
            packer.add(node->prefix & given, node->count);
        walk.arrive(PackedTree(by_bit, given, packer, walk));
    }
};

// One tree, or at the root several that together hold the rows.
struct Forest : Extensions<const Extension> {
    const FpArray* trees;
    size_t tree_count;
    Scratch& scratch;

    void descend(size_t index, Walk& walk) const {
        auto each_path = [&](auto visit) {
            for (size_t at = 0; at < tree_count; ++at) trees[at].each_prefix(index, visit);
        };
        Projection base(entries, index, walk, each_path);
        base.number(true);
        const size_t items = base.frequent.count;
        const uint32_t* numbers = base.numbers;
        if (!items) return walk.arrive(Leaf{});
        if (items <= PACKED_ITEMS) {
            each_path([&](const Path& path) {
                uint32_t mask = 0;
                for (Item item : path)
                    mask |= uint32_t(numbers[item] != NONE) << (numbers[item] & 31);
                scratch.packer.add(mask, path.weight);
            });
            uint32_t all = (1u << items) - 1;
            return walk.arrive(PackedTree(base.frequent.entries, all, scratch.packer, walk));
        }
        size_t paths = 0;
        for (size_t at = 0; at < tree_count; ++at)
            paths += trees[at].ends[index] - trees[at].starts[index];
        FpArray tree;
        tree.build(base.path_counts, items, paths, walk.arena, [&](auto insert, auto place) {
            each_path([&](const Path& path) {
                uint32_t length = scratch.renumbering.apply(path, numbers, items, place());
                insert(Path{place(), length, path.weight});
            });
        });
        walk.work += 8 * base.entries;
        walk.arrive(Forest{{base.frequent.entries, items}, &tree, 1, scratch});
    }
};

// Rows that begin alike go to the same tree, so the trees share few prefixes and need no lock.
class Root {
public:
    Root(const Database& data, size_t cores)
        : extensions_(root_extensions(data)),
          trees_(std::clamp<size_t>(
              data.offsets[data.rows] / (ENTRIES_PER_TREE + 16 * data.item_count), 1, MOST_TREES)),
          arenas_(trees_.size()) {
        std::vector<std::vector<uint32_t>> shares(trees_.size());
        for (uint32_t index = 0; index < data.rows; ++index) {
            Path row = data.row(index);
            Word hash = 0;
            for (uint32_t at = 0; at < 1 + row.length / 4; ++at)
                hash = mix(hash + row.items[at] + 1);
            shares[hash % shares.size()].push_back(index);
        }
        std::atomic<size_t> next{0};
        auto build_some = [&] {
            for (size_t at; (at = next++) < trees_.size();) build(data, shares[at], at);
        };
        std::vector<std::future<void>> others;
        while (others.size() + 1 < std::min(cores, trees_.size()))
            others.push_back(std::async(std::launch::async, build_some));
        build_some();
        for (auto& other : others) other.get();
    }

    Outcome mine(Walk& walk) const {
        Scratch scratch{{}, Renumbering(extensions_.size())};
        return walk.run(Forest{
            {extensions_.data(), extensions_.size()}, trees_.data(), trees_.size(), scratch});
    }

private:
    static constexpr size_t ENTRIES_PER_TREE = 1 << 17, MOST_TREES = 16;

    void build(const Database& data, const std::vector<uint32_t>& rows, size_t index) {
        std::vector<uint32_t> path_counts(data.item_count);
        for (uint32_t row : rows)
            for (Item item : data.row(row)) ++path_counts[item];
        trees_[index].build(path_counts.data(), data.item_count, rows.size(), arenas_[index],
                            [&](auto insert, auto place) {
                                for (uint32_t each : rows) {
                                    Path row = data.row(each);
                                    std::copy(row.begin(), row.end(), place());
                                    insert(row);
                                }
                            });
        arenas_[index].release_unused();
    }

    std::vector<Extension> extensions_;
    std::vector<FpArray> trees_;
    std::vector<Arena> arenas_;
};

}  // namespace dots::fpgrowth
