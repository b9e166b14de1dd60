// One item's conditional pattern base: its paths, and which items are frequent on them.
#pragma once

#include "walk.hpp"

namespace dots {

// What every node has: its extensions, in a place that outlives it.
template <class Entry>
struct Extensions {
    Entry* entries;
    size_t count;
    size_t size() const { return count; }
    const Entry& operator[](size_t index) const { return entries[index]; }
};

inline std::vector<Extension> root_extensions(const Database& data) {
    std::vector<Extension> extensions;
    for (Item item = 0; item < data.item_count; ++item)
        extensions.push_back({item, data.supports[item]});
    return extensions;
}

struct Projection {
    Extensions<Extension> frequent;
    uint32_t* path_counts;  // For each frequent item, how many paths hold it.
    size_t entries = 0;     // The sum of those.
    // For each item on the paths, its place in `frequent`, or NONE. The next projection reuses it.
    uint32_t* numbers;

    // `each_path` calls its argument with every path. Their items index `parents`, below `limit`.
    template <class EachPath>
    Projection(const Extension* parents, size_t limit, Walk& walk, EachPath each_path)
        : numbers(walk.numbers.data()), sums_(walk.sums.data()), parents_(parents) {
        size_t paths = 0, length = 0;
        each_path([&, sums = sums_](const Path& path) {
            for (Item item : path) sums[item] += Word(1) << 32 | path.weight;
            ++paths, length += path.length;
        });
        // Most items are infrequent, and which ones is unpredictable, so this has no branch.
        Extension *first = walk.arena.take<Extension>(std::min(limit, length) + 1), *last = first;
        auto sift = [&, least = walk.least](Item item) {
            Word sum = std::exchange(sums_[item], 0);
            numbers[item] = NONE;
            *last = {item, Count(sum)};
            found_[last - first] = sum;
            last += Count(sum) >= least;
        };
        found_ = walk.arena.take<Word>(std::min(limit, length) + 1);
        in_order_ = limit < 2 * length;
        if (in_order_)
            for (Item item = 0; item < limit; ++item) sift(item);
        else
            each_path([&](const Path& path) { std::for_each(path.begin(), path.end(), sift); });
        walk.work += 40 + 20 * paths + 3 * length + std::min(limit, 2 * length);
        frequent = {first, 0};
        for (Extension* each = first; each != last; ++each)
            if (each->support == walk.support()) {
                walk.add_perfect(parents[each->item].item);
            } else {
                entries += numbers[each->item] = uint32_t(found_[each - first] >> 32);
                first[frequent.count++] = *each;
            }
        path_counts = walk.arena.take<uint32_t>(frequent.count);
    }

    // Call this once. Falling support gives the smallest search, and the parent's order keeps the
    // paths sorted.
    void number(bool by_support) {
        Extension *first = frequent.entries, *last = first + frequent.count;
        if (by_support)
            std::sort(first, last);
        else if (!in_order_)
            std::sort(first, last, [](auto one, auto other) { return one.item < other.item; });
        for (uint32_t index = 0; index < frequent.count; ++index) {
            Item& item = first[index].item;
            path_counts[index] = std::exchange(numbers[item], index);
            item = parents_[item].item;
        }
    }

private:
    Word *sums_, *found_;  // Paths in the high half, and support in the low.
    const Extension* parents_;
    bool in_order_;
};

}  // namespace dots
