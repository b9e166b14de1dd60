// Transactions as the miners want them: only frequent items, numbered by rank, and no two alike.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

namespace dots {

using Item = uint32_t;  // A rank: 0 is the most frequent.
using Count = uint32_t;
using Word = uint64_t;
constexpr uint32_t NONE = UINT32_MAX;

inline int lowest_bit(Word word) { return __builtin_ctzll(word); }
inline int highest_bit(Word word) { return 63 - __builtin_clzll(word); }
inline Word mix(Word word) {
    word *= 0x9E3779B97F4A7C15ull;
    return word ^ word >> 32;
}
inline size_t power_of_two_above(size_t number) { return size_t(2) << highest_bit(number | 1); }

// Rising items that stand for `weight` transactions.
struct Path {
    const Item* items;
    uint32_t length;
    Count weight;
    const Item* begin() const { return items; }
    const Item* end() const { return items + length; }
    bool has(Item item) const { return std::binary_search(begin(), end(), item); }
};

inline Word hash_of(const Path& path) {
    Word hash = 0;
    for (Item item : path) hash = hash * 0x100000001B3ull + item + 1;
    return mix(mix(hash));
}

// An item that can extend an itemset, and the support of the longer set.
struct Extension {
    Item item;
    Count support;
    bool operator<(const Extension& other) const {
        return support != other.support ? support > other.support : item < other.item;
    }
};

// A view of arrays that Python owns, so that a host's slots can share one mapped copy.
struct Database {
    const int64_t* offsets;
    const Item* items;
    const Count* weights;
    const Count* supports;
    size_t rows;
    uint32_t item_count;

    Path row(size_t index) const {
        auto length = uint32_t(offsets[index + 1] - offsets[index]);
        return {items + offsets[index], length, weights[index]};
    }
};

// For each item, the rows that hold it. It too may be a view of arrays that slots share.
class RowIndex {
public:
    std::vector<int64_t> own_starts;
    std::vector<uint32_t> own_rows;

    RowIndex(const int64_t* starts, const uint32_t* rows) : starts_(starts), rows_(rows) {}
    RowIndex(RowIndex&&) = default;
    explicit RowIndex(const Database& data) : own_starts(data.item_count + 2) {
        int64_t* starts = own_starts.data();
        for (int64_t at = 0; at < data.offsets[data.rows]; ++at) ++starts[data.items[at] + 2];
        for (size_t item = 2; item < own_starts.size(); ++item) starts[item] += starts[item - 1];
        own_rows.resize(own_starts.back());
        for (uint32_t row = 0; row < data.rows; ++row)
            for (Item item : data.row(row)) own_rows[starts[item + 1]++] = row;
        starts_ = starts, rows_ = own_rows.data();
    }
    const uint32_t* begin(Item item) const { return rows_ + starts_[item]; }
    const uint32_t* end(Item item) const { return rows_ + starts_[item + 1]; }

private:
    const int64_t* starts_;
    const uint32_t* rows_;
};

// Renumbers a row's items and sorts them, in linear time, by way of a two-level bitset.
class Renumbering {
public:
    explicit Renumbering(size_t items) : bits_(items / 64 + 1) {}

    // Items whose new number is NONE are dropped, and repeats too. Returns the new length.
    uint32_t apply(const Path& row, const uint32_t* numbers, size_t count, Item* out) {
        uint32_t length = 0;
        if (count <= 64) {
            Word bits = 0;
            for (Item item : row) bits |= Word(numbers[item] != NONE) << (numbers[item] & 63);
            for (; bits; bits &= bits - 1) out[length++] = lowest_bit(bits);
        } else if (count <= 64 * 64) {
            Word used = 0;
            for (Item item : row)
                if (Item number = numbers[item]; number != NONE) {
                    bits_[number / 64] |= Word(1) << number % 64;
                    used |= Word(1) << number / 64;
                }
            for (; used; used &= used - 1)
                for (Word& bits = bits_[lowest_bit(used)]; bits; bits &= bits - 1)
                    out[length++] = 64 * lowest_bit(used) + lowest_bit(bits);
        } else {
            for (Item item : row)
                if (numbers[item] != NONE) out[length++] = numbers[item];
            std::sort(out, out + length);
            length = uint32_t(std::unique(out, out + length) - out);
        }
        return length;
    }

private:
    std::vector<Word> bits_;
};

// Gathers rows, and merges equal ones into one with their total weight.
class DistinctRows {
public:
    std::vector<int64_t> offsets{0};
    std::vector<Item> items;
    std::vector<Count> weights;

    DistinctRows(size_t most_rows, size_t most_items)
        : table_(power_of_two_above(most_rows + most_rows / 2), {NONE, 0}) {
        items.reserve(most_items);
    }

    void add(const Path& row) {
        if (!row.length) return;
        const Word hash = hash_of(row);
        for (size_t at = hash;; ++at) {
            auto& [index, check] = table_[at & (table_.size() - 1)];
            if (index == NONE) {
                index = uint32_t(weights.size());
                check = uint32_t(hash >> 32);
                items.insert(items.end(), row.begin(), row.end());
                offsets.push_back(items.size());
                weights.push_back(row.weight);
                return;
            }
            if (check == hash >> 32 && std::equal(row.begin(), row.end(), &items[offsets[index]],
                                                  items.data() + offsets[index + 1])) {
                weights[index] += row.weight;
                return;
            }
        }
    }

private:
    std::vector<std::pair<uint32_t, uint32_t>> table_;
};

}  // namespace dots
