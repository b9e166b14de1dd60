// PrePost (Deng, Wang and Jiang).
//
// Each node of the prefix tree gets its pre-order and post-order number, so that ancestry takes two
// comparisons. An itemset's N-list is the nodes of its most frequent item that lie above the rest
// of it, in pre-order. Two itemsets with one suffix are joined by merging their N-lists.
#pragma once

#include "prefix_tree.hpp"
#include "projection.hpp"

namespace dots::prepost {

struct Code {
    uint32_t pre, post;
    Count count;
};

struct NList : Extension {
    const Code *begin, *end;
};

// The nodes of `upper` that lie above nodes of `lower`, with those nodes' counts. It gives up, and
// returns a support below `least`, as soon as too much of `lower` has found no ancestor.
inline NList intersect(const NList& upper, const NList& lower, Count least, Code* out) {
    NList both{{upper.item, 0}, out, out};
    const Code *above = upper.begin, *below = lower.begin;
    Count spare = lower.support - least;
    while (below != lower.end) {
        while (above->pre < below->pre && above->post < below->post)
            if (++above == upper.end) return both;
        if (above->pre < below->pre) {
            Count count = 0;
            do count += below++->count;
            while (below != lower.end && below->post < above->post);
            *out++ = {above->pre, above->post, count};
            both.support += count;
            both.end = out;
            if (++above == upper.end) break;
        } else {
            if (below->count > spare) break;
            spare -= below++->count;
        }
    }
    return both;
}

// Itemsets that differ only in their first item.
struct Class : Extensions<NList> {
    void descend(size_t index, Walk& walk) const {
        const NList& lower = entries[index];
        const size_t length = lower.end - lower.begin;
        if (length == 1) return descend_single_path(index, walk);
        Class child{{walk.arena.take<NList>(index), 0}};
        size_t room = 0;
        for (const NList* upper = entries; upper != &lower; ++upper)
            room += std::min<size_t>(length, upper->end - upper->begin);
        Code* store = walk.arena.take<Code>(room);
        for (const NList* upper = entries; upper != &lower; ++upper) {
            NList both = intersect(*upper, lower, walk.least, store);
            walk.work += 6 + length + (upper->end - upper->begin);
            if (both.support == lower.support) {
                walk.add_perfect(both.item);
            } else if (both.support >= walk.least) {
                child.entries[child.count++] = both;
                store += both.end - both.begin;
            }
        }
        walk.arrive(child);
    }

private:
    // With one node there is one path, so every extension that occurs at all is perfect.
    void descend_single_path(size_t index, Walk& walk) const {
        const Code node = *entries[index].begin;
        for (const NList* upper = entries; upper != entries + index; ++upper) {
            const Code* after = std::partition_point(
                upper->begin, upper->end, [&](const Code& code) { return code.pre < node.pre; });
            if (after != upper->begin && after[-1].post > node.post) walk.add_perfect(upper->item);
        }
        walk.work += 6 * index;
        walk.arrive(Leaf{});
    }
};

// The PPC-tree, in pre-order. Siblings keep the order in which they first occurred.
class Root {
public:
    struct Node {
        Item item;
        uint32_t parent, post;
        Count count;
    };
    std::vector<Node> nodes;

    explicit Root(const Database& data)
        : extensions_(root_extensions(data)), starts_(data.item_count + 2) {
        Arena arena;
        PrefixTree tree(data.rows, data.offsets[data.rows], arena);
        Count* counts = arena.take<Count>(data.offsets[data.rows] + 1);
        for (size_t index = 0; index < data.rows; ++index) {
            Path row = data.row(index);
            uint32_t first_new = tree.size;
            tree.insert(row, [&](uint32_t node) { counts[node] += row.weight; });
            std::fill(counts + first_new, counts + tree.size, row.weight);
        }
        // A child is made after its parent, so passes over the numbers take the place of a
        // traversal.
        std::vector<uint32_t> sizes(tree.size, 1);
        for (uint32_t node = tree.size - 1; node; --node)
            sizes[tree.nodes[node].parent] += sizes[node];
        struct Numbers {
            uint32_t pre, next_pre, next_post;
        }* numbers = arena.take<Numbers>(tree.size);
        numbers[0] = {0, 1, 0};
        nodes.resize(tree.size);
        nodes[0] = {NONE, 0, tree.size - 1, 0};
        for (uint32_t node = 1; node < tree.size; ++node) {
            auto [item, parent] = tree.nodes[node];
            Numbers& above = numbers[parent];
            numbers[node] = {above.next_pre, above.next_pre + 1, above.next_post};
            above.next_pre += sizes[node], above.next_post += sizes[node];
            nodes[numbers[node].pre] = {item, above.pre, above.next_post - 1, counts[node]};
            ++starts_[item + 2];
        }
        for (size_t item = 2; item < starts_.size(); ++item) starts_[item] += starts_[item - 1];
        by_item_.resize(tree.size - 1);
        for (uint32_t pre = 1; pre < tree.size; ++pre)
            by_item_[starts_[nodes[pre].item + 1]++] = pre;
    }

    size_t size() const { return extensions_.size(); }
    const Extension& operator[](size_t item) const { return extensions_[item]; }

    // The N-lists of pairs come from climbing the tree, which is cheaper than merging single
    // items'.
    void descend(size_t item, Walk& walk) const {
        struct Step {
            Item item;
            Code code;
        };
        std::vector<Step> steps;
        Word* sums =
            walk.arena.zeros<Word>(item);  // Steps in the high half, and support in the low.
        for (size_t at = starts_[item]; at < starts_[item + 1]; ++at) {
            if (at + 8 < starts_[item + 1]) __builtin_prefetch(&nodes[by_item_[at + 8]]);
            const Node& own = nodes[by_item_[at]];
            for (uint32_t pre = own.parent; pre; pre = nodes[pre].parent) {
                steps.push_back({nodes[pre].item, {pre, nodes[pre].post, own.count}});
                sums[nodes[pre].item] += Word(1) << 32 | own.count;
            }
        }
        walk.work += 2 * item + 12 * steps.size();
        Class pairs{{walk.arena.take<NList>(item), 0}};
        Code **ends = walk.arena.zeros<Code*>(item),
             *store = walk.arena.take<Code>(steps.size() + item);
        for (Item other = 0; other < item; ++other) {
            Count support = Count(sums[other]);
            if (support == walk.support()) {
                walk.add_perfect(other);
            } else if (support >= walk.least) {
                *(ends[other] = store) = {0, 0, 0};  // Stands before the list, and matches no step.
                pairs.entries[pairs.count++] = {{other, support}, store + 1, nullptr};
                store += 1 + (sums[other] >> 32);
            }
        }
        for (const Step& step : steps)
            if (Code*& last = ends[step.item]) {
                if (last->pre == step.code.pre)
                    last->count += step.code.count;
                else
                    *++last = step.code;
            }
        for (size_t at = 0; at < pairs.count; ++at)
            pairs.entries[at].end = ends[pairs[at].item] + 1;
        walk.arrive(pairs);
    }

private:
    std::vector<Extension> extensions_;
    std::vector<uint32_t> starts_, by_item_;
};

}  // namespace dots::prepost
