// How many baskets hold some items, for itemsets that come in no useful order.
#pragma once

#include <array>

#include "database.hpp"

namespace dots {

class Counter {
public:
    Counter(const Database& data, const RowIndex& index, uint64_t& work)
        : data_(data),
          index_(index),
          work_(work),
          words_(data.rows / 64 + 1),
          bitmaps_(std::min<size_t>(data.item_count, MOST_WORDS / words_)),
          heavy_(words_),
          known_(1 << 18) {
        for (size_t row = 0; row < data.rows; ++row)
            heavy_[row / 64] |= Word(data.weights[row] > 1) << row % 64;
    }

    // Short itemsets are remembered. The work that is counted must not depend on that.
    Count operator()(const std::vector<Item>& items) {
        if (items.size() == 1) return data_.supports[items[0]];
        sorted_.assign(items.begin(), items.end());
        std::sort(sorted_.rbegin(), sorted_.rend());
        work_ += 40 + std::min<size_t>(index_.end(sorted_[0]) - index_.begin(sorted_[0]), words_);
        Known wanted;
        if (sorted_.size() > wanted.items.size()) return count();
        wanted.items.fill(NONE);
        std::copy(sorted_.begin(), sorted_.end(), wanted.items.begin());
        Word hash = 0;
        for (Item item : sorted_) hash = mix(hash + item + 1);
        Known& known = known_[hash & (known_.size() - 1)];
        if (!known.count || known.items != wanted.items) known = {wanted.items, count()};
        return known.count;
    }

private:
    static constexpr size_t MOST_WORDS = 1 << 22;  // Of bitmaps, for the most frequent items.
    struct Known {
        std::array<Item, 7> items;
        Count count = 0;
    };

    Count count() {
        const uint32_t *first = index_.begin(sorted_[0]), *last = index_.end(sorted_[0]);
        Count total = 0;
        if (sorted_[0] < bitmaps_.size() && size_t(last - first) > words_) {
            both_ = bitmap(sorted_[0]);
            for (size_t at = 1; at < sorted_.size(); ++at) {
                const Word* bits = bitmap(sorted_[at]).data();
                for (size_t word = 0; word < words_; ++word) both_[word] &= bits[word];
            }
            for (size_t word = 0; word < words_; ++word) {
                if (both_[word]) total += __builtin_popcountll(both_[word]);
                for (Word bits = both_[word] & heavy_[word]; bits; bits &= bits - 1)
                    total += data_.weights[64 * word + lowest_bit(bits)] - 1;
            }
            return total;
        }
        rows_.assign(first, last);
        size_t count = rows_.size();
        for (size_t at = 1; at < sorted_.size(); ++at) {
            const Item item = sorted_[at];
            const Word* bits = item < bitmaps_.size() ? bitmap(item).data() : nullptr;
            for (size_t end = std::exchange(count, 0), each = 0; each < end; ++each) {
                const uint32_t row = rows_[count] = rows_[each];
                count += bits ? bits[row / 64] >> row % 64 & 1 : data_.row(row).has(item);
            }
        }
        for (size_t at = 0; at < count; ++at) total += data_.weights[rows_[at]];
        return total;
    }

    const std::vector<Word>& bitmap(Item item) {
        std::vector<Word>& bits = bitmaps_[item];
        if (bits.empty()) {
            bits.resize(words_);
            for (const uint32_t* row = index_.begin(item); row != index_.end(item); ++row)
                bits[*row / 64] |= Word(1) << *row % 64;
        }
        return bits;
    }

    const Database& data_;
    const RowIndex& index_;
    uint64_t& work_;
    const size_t words_;
    std::vector<std::vector<Word>> bitmaps_;
    std::vector<Word> heavy_, both_;  // A heavy row stands for several baskets.
    std::vector<Known> known_;
    std::vector<Item> sorted_;  // The rarest first.
    std::vector<uint32_t> rows_;
};

}  // namespace dots
