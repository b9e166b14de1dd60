// Finds the itemsets that a basket holds, to count them or to recommend what their rules conclude.
//
// The itemsets form a trie, and a basket follows only the branches of its own items. To recommend,
// each node knows the best rule below it, so the search goes best first and stops once it has
// enough. It also knows which items those rules conclude, and is skipped if the basket has them
// all.
#pragma once

#include <numeric>

#include "ranking.hpp"

namespace dots {

class SetTrie {
public:
    // Its children, and the sets that end here in rising order, are ranges of `nodes` and `sets`.
    struct Node {
        Item item;
        uint32_t children = 0, children_end = 0, sets = 0, sets_end = 0;
    };
    std::vector<Node> nodes{{NONE}};  // A parent comes before its children.
    std::vector<uint32_t> sets;

    explicit SetTrie(const Baskets& given) : sets(given.count) {
        std::vector<Item> items(given.items, given.items + given.offsets[given.count]);
        const Baskets sorted{given.offsets, items.data(), given.count};
        for (size_t at = 0; at < given.count; ++at)
            std::sort(items.begin() + given.offsets[at], items.begin() + given.offsets[at + 1]);
        std::iota(sets.begin(), sets.end(), 0);
        std::stable_sort(sets.begin(), sets.end(), [&](uint32_t one, uint32_t other) {
            const Path a = sorted[one], b = sorted[other];
            return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end());
        });
        std::vector<uint32_t> depths{0};
        nodes[0].sets_end = uint32_t(given.count);  // At first, of all the sets below it.
        for (size_t at = 0; at < nodes.size(); ++at) {
            const uint32_t depth = depths[at], end = nodes[at].sets_end;
            uint32_t next = nodes[at].sets;
            while (next < end && sorted[sets[next]].length == depth) ++next;
            nodes[at].sets_end = next, nodes[at].children = uint32_t(nodes.size());
            while (next < end) {
                const uint32_t first = next;
                const Item item = sorted[sets[first]].items[depth];
                while (next < end && sorted[sets[next]].items[depth] == item) ++next;
                nodes.push_back({item, 0, 0, first, next}), depths.push_back(depth + 1);
            }
            nodes[at].children_end = uint32_t(nodes.size());
        }
    }

    // Visits the children whose item the basket has. `held` is sorted, and `has` marks the same.
    template <class Visit>
    void each_child(const Node& node, const std::vector<Item>& held, const std::vector<char>& has,
                    Visit visit) const {
        const Node *child = nodes.data() + node.children, *end = nodes.data() + node.children_end;
        if (size_t(end - child) <= 8 * held.size()) {
            for (; child != end; ++child)
                if (has[child->item]) visit(uint32_t(child - nodes.data()));
            return;
        }
        for (Item item : held) {
            child = std::partition_point(child, end, [&](auto& each) { return each.item < item; });
            if (child != end && child->item == item) visit(uint32_t(child - nodes.data()));
        }
    }
};

// Calls `work(held, has)` for each basket, without the items that are NONE or repeated.
template <class Work>
void each_basket(const Baskets& baskets, size_t item_count, Work work) {
    std::vector<char> has(item_count);
    std::vector<Item> held;
    for (size_t at = 0; at < baskets.count; ++at) {
        for (Item item : baskets[at])
            if (item != NONE && !std::exchange(has[item], true)) held.push_back(item);
        std::sort(held.begin(), held.end());
        work(held, has);
        for (; !held.empty(); held.pop_back()) has[held.back()] = false;
    }
}

// How many of the baskets hold each set.
inline std::vector<Count> count_sets(const Baskets& sets, const Baskets& baskets,
                                     size_t item_count) {
    const SetTrie trie(sets);
    std::vector<Count> reached(trie.nodes.size()), counts(sets.count);
    std::vector<uint32_t> waiting;
    each_basket(baskets, item_count, [&](auto& held, auto& has) {
        for (waiting.push_back(0); !waiting.empty();) {
            const uint32_t at = waiting.back();
            waiting.pop_back(), ++reached[at];
            trie.each_child(trie.nodes[at], held, has,
                            [&](uint32_t child) { waiting.push_back(child); });
        }
    });
    for (size_t at = 0; at < trie.nodes.size(); ++at)
        for (uint32_t set = trie.nodes[at].sets; set < trie.nodes[at].sets_end; ++set)
            counts[trie.sets[set]] = reached[at];
    return counts;
}

class Recommender {
public:
    struct Found {
        std::vector<int64_t> offsets{0};
        std::vector<Item> items;
        std::vector<uint32_t> rules;
    };

    // The two sides of each rule, the best rule first. A basket gets no item of a kind that it has.
    Recommender(const Baskets& lefts, const Baskets& rights, std::vector<Item> kinds)
        : trie_(lefts),
          kinds_(kinds),
          offsets_(rights.offsets, rights.offsets + rights.count + 1),
          items_(rights.items, rights.items + offsets_.back()),
          bits_(kinds.size(), OTHERS),
          best_(trie_.nodes.size(), NONE),
          concluded_(trie_.nodes.size()) {
        std::vector<Extension> uses;
        for (Item item = 0; item < kinds.size(); ++item) uses.push_back({item, 0});
        for (Item item : items_) ++uses[item].support;
        std::sort(uses.begin(), uses.end());
        for (size_t at = 0; at < std::min<size_t>(63, kinds.size()); ++at)
            bits_[uses[at].item] = Word(1) << at;
        for (size_t at = trie_.nodes.size(); at--;) {
            const auto& node = trie_.nodes[at];
            for (uint32_t set = node.sets; set < node.sets_end; ++set) {
                best_[at] = std::min(best_[at], trie_.sets[set]);
                for (Item item : right(trie_.sets[set])) concluded_[at] |= bits_[item];
            }
            for (uint32_t child = node.children; child < node.children_end; ++child)
                best_[at] = std::min(best_[at], best_[child]), concluded_[at] |= concluded_[child];
        }
    }

    Found recommend(const Baskets& baskets, size_t top) const {
        Found found;
        std::vector<char> is_given(bits_.size()), has_kind(bits_.size());
        auto is_new = [&](Item item) { return !has_kind[kinds_[item]] && !is_given[item]; };
        std::vector<Step> heap;
        each_basket(baskets, bits_.size(), [&](auto& held, auto& has) {
            const size_t start = found.items.size();
            Word wanted = ~Word(0);
            for (Item item : held) wanted &= ~bits_[item] | OTHERS, has_kind[kinds_[item]] = true;
            auto push = [&](Step step) {
                heap.push_back(step), std::push_heap(heap.begin(), heap.end());
            };
            for (heap.assign(1, {0, 0, NONE}); !heap.empty() && found.items.size() - start < top;) {
                std::pop_heap(heap.begin(), heap.end());
                auto [rule, at, set] = heap.back();
                heap.pop_back();
                const auto& node = trie_.nodes[at];
                if (!(concluded_[at] & wanted)) continue;
                if (set == NONE) {
                    trie_.each_child(node, held, has, [&](uint32_t child) {
                        if (concluded_[child] & wanted) push({best_[child], child, NONE});
                    });
                } else {
                    for (Item item : right(rule))
                        if (is_new(item) && found.items.size() - start < top) {
                            is_given[item] = true, wanted &= ~bits_[item] | OTHERS;
                            found.items.push_back(item), found.rules.push_back(rule);
                        }
                }

                for (set = set == NONE ? node.sets : set + 1; set < node.sets_end; ++set)
                    if (Path own = right(trie_.sets[set]);
                        std::any_of(own.begin(), own.end(), is_new)) {
                        push({trie_.sets[set], at, set});
                        break;
                    }
            }
            for (size_t at = start; at < found.items.size(); ++at)
                is_given[found.items[at]] = false;
            for (Item item : held) has_kind[kinds_[item]] = false;
            found.offsets.push_back(found.items.size());
        });
        return found;
    }

private:
    static constexpr Word OTHERS = Word(1) << 63;  // The most often concluded items have own bits.
    // A node that is yet to be opened, with the best rule below it, or else one of its own rules.
    struct Step {
        uint32_t rule, node, set;
        bool operator<(const Step& other) const { return rule > other.rule; }
    };

    Path right(uint32_t rule) const { return Baskets{offsets_.data(), items_.data(), 0}[rule]; }

    const SetTrie trie_;
    const std::vector<Item> kinds_;
    const std::vector<int64_t> offsets_;
    const std::vector<Item> items_;
    std::vector<Word> bits_;
    std::vector<uint32_t> best_;
    std::vector<Word> concluded_;
};

}  // namespace dots
