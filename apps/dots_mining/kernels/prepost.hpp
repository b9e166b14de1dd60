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

// In pre-order a first child follows its parent, so a path is a few runs of neighbours.
struct Node {
    uint32_t top, above;  // The first node of its run, and that one's parent.
    uint32_t post;
    Count count;
};

struct Tree {
    std::vector<Node> nodes;
    std::vector<Item> items;  // Apart from the nodes, since climbing reads little else.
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

// Itemsets that differ only in their first item, in the order of those.
struct Class : Extensions<NList> {
    const Tree* tree;

    // The N-lists of `candidates` with an itemset, by climbing the tree from the nodes of its own.
    template <class Candidate>
    static Class above(const Code* begin, const Code* end, const Candidate* candidates,
                       size_t count, const Tree* tree, Walk& walk) {
        const Node* nodes = tree->nodes.data();
        const Item* items = tree->items.data();
        auto climb = [&](auto step) {
            for (const Code* own = begin; own != end; ++own) {
                if (own + 8 < end) {
                    __builtin_prefetch(&nodes[own[8].pre]);
                    __builtin_prefetch(&items[own[8].pre]);
                    __builtin_prefetch(&items[own[8].pre - std::min(own[8].pre, 16u)]);
                }
                const Count weight = own->count;
                for (uint32_t last = own->pre, past = last; last;
                     last = nodes[last].above, past = last + 1)
                    for (uint32_t pre = nodes[last].top; pre < past; ++pre)
                        step(items[pre], pre, weight);
            }
        };
        Word* sums = walk.sums.data();  // Steps in the high half, and support in the low.
        size_t steps = 0;
        climb([&](Item item, uint32_t, Count weight) {
            sums[item] += Word(1) << 32 | weight, ++steps;
        });
        walk.work += count + 30 * (end - begin) + 4 * steps;
        Class found{{walk.arena.take<NList>(std::min(count, steps)), 0}, tree};
        Code* store = walk.arena.take<Code>(steps);
        uint32_t* numbers = walk.numbers.data();
        for (const Candidate* each = candidates; each != candidates + count; ++each) {
            const Word sum = sums[each->item];
            if (Count(sum) < walk.least) continue;
            if (Count(sum) == walk.support()) {
                walk.add_perfect(each->item);
            } else {
                numbers[each->item] = uint32_t(found.count);
                found.entries[found.count++] = {{each->item, Count(sum)}, store, store};
                store += sum >> 32;
            }
        }
        if (Item own = items[begin->pre]; !found.count && own < 8 * steps) {
            std::fill(sums, sums + own, 0);
            return found;
        }
        climb([&](Item item, uint32_t pre, Count weight) {
            sums[item] = 0;
            const uint32_t number = numbers[item];  // It may be left from another class.
            if (number >= found.count || found.entries[number].item != item) return;
            NList& list = found.entries[number];
            Code* last = const_cast<Code*>(list.end);
            if (last != list.begin && last[-1].pre == pre)
                last[-1].count += weight;
            else
                *last = {pre, nodes[pre].post, weight}, ++list.end;
        });
        return found;
    }

    void descend(size_t index, Walk& walk) const {
        const NList& lower = entries[index];
        const size_t length = lower.end - lower.begin;
        if (length == 1 && index < 8) return descend_single_path(index, walk);
        // On sparse data most merges find nothing, so climbing is cheaper.
        size_t merging = 0;
        const size_t climbing = 40 * length + index;
        for (size_t at = 0; at < index && merging <= climbing; ++at)
            merging += 6 + length + (entries[at].end - entries[at].begin);
        if (merging > climbing)
            return walk.arrive(above(lower.begin, lower.end, entries, index, tree, walk));
        Class child{{walk.arena.take<NList>(index), 0}, tree};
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
class Root : public Tree {
public:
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
        items.resize(tree.size, NONE);
        nodes[0] = {1, 0, tree.size - 1, 0};
        for (uint32_t node = 1; node < tree.size; ++node) {
            auto [item, parent] = tree.nodes[node];
            Numbers& above = numbers[parent];
            numbers[node] = {above.next_pre, above.next_pre + 1, above.next_post};
            above.next_pre += sizes[node], above.next_post += sizes[node];
            const uint32_t pre = numbers[node].pre;
            const Node run = pre == above.pre + 1 ? nodes[above.pre] : Node{pre, above.pre, 0, 0};
            nodes[pre] = {run.top, run.above, above.next_post - 1, counts[node]};
            items[pre] = item;
            ++starts_[item + 2];
        }
        for (size_t item = 2; item < starts_.size(); ++item) starts_[item] += starts_[item - 1];
        by_item_.resize(tree.size - 1);
        for (uint32_t pre = 1; pre < tree.size; ++pre)
            by_item_[starts_[items[pre] + 1]++] = pre;
    }

    size_t size() const { return extensions_.size(); }
    const Extension& operator[](size_t item) const { return extensions_[item]; }

    void descend(size_t item, Walk& walk) const {
        const size_t count = starts_[item + 1] - starts_[item];
        Code* own = walk.arena.take<Code>(count);
        for (size_t at = 0; at < count; ++at) {
            const uint32_t pre = by_item_[starts_[item] + at];
            own[at] = {pre, nodes[pre].post, nodes[pre].count};
        }
        walk.arrive(Class::above(own, own + count, extensions_.data(), item, this, walk));
    }

private:
    std::vector<Extension> extensions_;
    std::vector<uint32_t> starts_, by_item_;
};

}  // namespace dots::prepost
