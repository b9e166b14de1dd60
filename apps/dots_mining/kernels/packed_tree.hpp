// An FP-tree as bytes, so that it can be checkpointed, sent and merged without being rebuilt.
//
// The nodes are in pre-order, with siblings by rank. They are cut into branches, each ending at a
// node where transactions end. A branch is the depth at which it leaves the one before, its number
// of new nodes, the count of those transactions, and each new node's rank less its parent's. All
// numbers are in 7-bit groups.
#pragma once

#include <queue>

#include "database.hpp"

namespace dots::packed {

using Bytes = std::vector<uint8_t>;

// Takes paths in sorted order, no two alike.
class Writer {
public:
    void add(const Path& path) {
        if (bytes_.size() < used_ + 5 * (path.length + 3))
            bytes_.resize(used_ + used_ / 8 + 5 * (path.length + 3));
        uint8_t* out = bytes_.data() + used_;
        auto put = [&](uint32_t number) {
            for (; number >= 128; number >>= 7) *out++ = uint8_t(number | 128);
            *out++ = uint8_t(number);
        };
        const Item* item =
            std::mismatch(path.begin(), path.end(), last_.begin(), last_.end()).first;
        put(uint32_t(item - path.items)), put(uint32_t(path.end() - item)), put(path.weight);
        for (Item parent = item == path.items ? 0 : item[-1]; item != path.end(); parent = *item++)
            put(*item - parent);
        used_ = out - bytes_.data();
        last_.assign(path.begin(), path.end());
    }

    Bytes finish() {
        bytes_.resize(used_);
        return std::move(bytes_);
    }

private:
    Bytes bytes_;
    size_t used_ = 0;
    std::vector<Item> last_;
};

class Reader {
public:
    std::vector<Item> items;
    Count weight = 0;

    Reader(const uint8_t* bytes, size_t size) : next_(bytes), end_(bytes + size) {}

    bool advance() {
        if (next_ == end_) return false;
        const uint8_t* in = next_;
        auto get = [&] {
            uint32_t number = *in & 127;
            for (int shift = 7; *in++ & 128; shift += 7) number |= uint32_t(*in & 127) << shift;
            return number;
        };
        uint32_t depth = get(), added = get();
        weight = get();
        items.resize(depth + added);
        for (Item item = depth ? items[depth - 1] : 0; added--;) items[depth++] = item += get();
        next_ = in;
        return true;
    }

private:
    const uint8_t *next_, *end_;
};

// A path's first ranks in one word, which orders most paths without a look at the rest.
inline Word head(const Item* items, size_t length, int bits) {
    Word word = 0;
    for (size_t at = 0; at < size_t(64 / bits); ++at)
        word = word << bits | (at < length ? items[at] + 1 : 0);
    return word;
}

inline Bytes build(const Database& data) {
    const int bits = highest_bit(data.item_count | 1) + 1;
    auto row = [&](uint32_t at) { return data.row(at); };
    std::vector<std::pair<Word, uint32_t>> order;
    for (uint32_t at = 0; at < data.rows; ++at)
        order.emplace_back(head(row(at).items, row(at).length, bits), at);
    std::sort(order.begin(), order.end(), [&](auto one, auto other) {
        if (one.first != other.first) return one.first < other.first;
        Path a = row(one.second), b = row(other.second);
        return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end());
    });
    Writer writer;
    for (auto [_, at] : order) writer.add(row(at));
    return writer.finish();
}

// Gives `sink` the paths of the trees' sum, in sorted order.
template <class Sink>
void merge(std::vector<Reader>& trees, size_t rank_count, Sink sink) {
    const int bits = highest_bit(rank_count | 1) + 1;
    using Entry = std::pair<Word, Reader*>;
    auto later = [](const Entry& one, const Entry& other) {
        if (one.first != other.first) return one.first > other.first;
        return one.second->items > other.second->items;
    };
    std::priority_queue<Entry, std::vector<Entry>, decltype(later)> heap(later);
    auto advance = [&](Reader* tree) {
        if (tree->advance()) heap.emplace(head(tree->items.data(), tree->items.size(), bits), tree);
    };
    for (Reader& tree : trees) advance(&tree);
    while (!heap.empty()) {
        auto [word, first] = heap.top();
        heap.pop();
        while (!heap.empty() && heap.top().first == word &&
               heap.top().second->items == first->items) {
            Reader* equal = heap.top().second;
            heap.pop();
            first->weight += equal->weight;
            advance(equal);
        }
        sink(Path{first->items.data(), uint32_t(first->items.size()), first->weight});
        advance(first);
    }
}

}  // namespace dots::packed
