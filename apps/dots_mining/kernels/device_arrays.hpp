// What the host makes of the results of the kernels in device/, and checks their N-lists against.
#pragma once

#include "prepost.hpp"

namespace dots::device {

// A list for each item, one after another. An element is three words.
struct Lists {
    std::vector<uint32_t> starts, words;

    explicit Lists(const std::vector<uint32_t>& lengths) : starts(1) {
        for (uint32_t length : lengths) starts.push_back(starts.back() + length);
        words.resize(3 * size_t(starts.back()));
    }

    void set(size_t at, uint32_t a, uint32_t b, uint32_t c) {
        words[3 * at] = a, words[3 * at + 1] = b, words[3 * at + 2] = c;
    }
};

// Each item's nodes in the PPC-tree, as pre-order, post-order and count.
inline Lists n_lists(const Database& data) {
    const prepost::Root tree(data);
    std::vector<uint32_t> lengths(data.item_count);
    for (size_t pre = 1; pre < tree.nodes.size(); ++pre) ++lengths[tree.items[pre]];
    Lists lists(lengths);
    std::vector<uint32_t> ends = lists.starts;
    for (uint32_t pre = 1; pre < tree.nodes.size(); ++pre)
        lists.set(ends[tree.items[pre]]++, pre, tree.nodes[pre].post, tree.nodes[pre].count);
    return lists;
}

// One depth's records, in order. Each is its parent's number, its own, and then a node of
// `Outcome::nodes` without the depth.
struct Records {
    const uint32_t *next, *end;
};

inline std::vector<uint32_t> depth_first(std::vector<Records> depths) {
    std::vector<uint32_t> nodes, path;
    while (true) {
        const size_t depth = path.size();
        if (Records* records = depth < depths.size() ? &depths[depth] : nullptr;
            records && records->next != records->end && (!depth || *records->next == path.back())) {
            const uint32_t* record = records->next;
            records->next += 4 + record[3];
            nodes.push_back(uint32_t(depth));
            nodes.insert(nodes.end(), record + 2, records->next);
            path.push_back(record[1]);
        } else if (depth) {
            path.pop_back();
        } else {
            return nodes;
        }
    }
}

}  // namespace dots::device
