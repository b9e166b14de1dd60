// Tells closed and maximal itemsets from the data alone, for any of the three algorithms.
//
// No list of earlier results is needed, so parts of the search stay independent. As in LCM (Uno,
// Kiyomi and Arimura): if an item that the search has passed over is in all of an itemset's rows,
// then nothing from there down is closed. This follows the search and keeps each level's rows,
// as a list while they are many, and then as a bitmap.
#pragma once

#include "bitmaps.hpp"

namespace dots {

class Closure {
public:
    Closure(const Database& data, const RowIndex& index, Count least, Arena& arena, uint64_t& work)
        : data_(data),
          index_(index),
          least_(least),
          arena_(arena),
          work_(work),
          stamps_(data.item_count),
          supports_(data.item_count),
          bits_of_(data.item_count) {}

    // Moves to the itemset that extends level `depth - 1` by `item`. Says whether it is closed.
    bool enter(size_t depth, Item item, Count support, const std::vector<Item>& itemset) {
        levels_.resize(depth + 1);
        ++stamp_;
        for (Item each : itemset)
            if (each < data_.item_count) stamps_[each] = stamp_;
        return levels_[depth - 1].bits ? enter_by_bits(item) : enter_by_rows(item, support);
    }

    // The support of the itemset with all of `more`, or 0 if that is infrequent or costly to tell.
    // After a support, the level stands for that longer itemset.
    template <class Node>
    Count jump(const Node& more) {
        Level& level = levels_.back();
        if (!level.bits) return 0;
        Column all{{0, 0}, level.bits};
        Word* store = arena_.take<Word>(shape_.words);
        for (size_t index = more.size(); index--;) {
            Column next{{0, 0}, bits_of_[more[index].item]};
            work_ += 4 + shape_.words / 2;
            if (!intersect(all.bits, &next, 1, shape_, least_, &all, store)) return 0;
        }
        for (size_t index = 0; index < more.size(); ++index) stamps_[more[index].item] = stamp_;
        level.bits = store;
        return all.support;
    }

    bool has_frequent_superset(Count support) {
        if (!levels_.back().bits) return !columns_.empty();
        if (support * row_length_ < columns_.size() * (2 + shape_.words / 4))
            return has_frequent_item_in_rows();
        Word* store = arena_.take<Word>(shape_.words);
        Column kept;
        for (const Column& column : columns_)
            if (stamps_[column.item] != stamp_) {
                work_ += 4 + shape_.words / 2;
                if (intersect(levels_.back().bits, &column, 1, shape_, least_, &kept, store))
                    return true;
            }
        return false;
    }

    // Changes to bitmaps if they are small enough. It pays only for an itemset with extensions.
    void prepare_to_extend() {
        Level& level = levels_.back();
        if (level.bits) return;
        Layout layout(level.count, [&](size_t at) { return data_.weights[level.rows[at]]; });
        if (layout.words() * columns_.size() > MOST_WORDS) return;
        shape_ = layout.shape(arena_);
        std::sort(columns_.begin(), columns_.end());
        Word* all = arena_.zeros<Word>(shape_.words * (columns_.size() + 1));
        level.bits = all;
        for (Column& column : columns_) column.bits = bits_of_[column.item] = all += shape_.words;
        row_of_bit_ = arena_.take<uint32_t>(64 * shape_.words);
        for (size_t at = 0; at < level.count; ++at) {
            Path row = data_.row(level.rows[at]);
            layout.place(row.weight, [&](size_t bit) {
                row_of_bit_[bit] = level.rows[at];
                level.bits[bit / 64] |= Word(1) << bit % 64;
                for (Item item : row)
                    if (bits_of_[item]) bits_of_[item][bit / 64] |= Word(1) << bit % 64;
            });
            work_ += 2 * row.length;
        }
    }

private:
    static constexpr size_t MOST_WORDS = 1 << 22;
    struct Level {
        const uint32_t* rows = nullptr;
        size_t count = 0;
        Word* bits = nullptr;
    };

    // For an itemset with few rows, counting their items is quicker than trying each column.
    bool has_frequent_item_in_rows() {
        const Word* bits = levels_.back().bits;
        bool found = false;
        seen_.clear();
        for (size_t word = 0; word < shape_.words && !found; ++word)
            for (Word left = bits[word]; left && !found; left &= left - 1)
                for (Item each : data_.row(row_of_bit_[64 * word + lowest_bit(left)])) {
                    seen_.push_back(each);
                    supports_[each] += Count(1) << shape_.shifts[word];
                    found |= supports_[each] >= least_ && stamps_[each] != stamp_;
                }
        for (Item each : seen_) supports_[each] = 0;
        work_ += shape_.words + 3 * seen_.size();
        return found;
    }

    bool enter_by_rows(Item item, Count support) {
        Level &level = levels_.back(), &parent = levels_[levels_.size() - 2];
        level = {index_.begin(item), size_t(index_.end(item) - index_.begin(item)), nullptr};
        if (parent.rows) {
            uint32_t* rows = arena_.take<uint32_t>(parent.count);
            level = {rows, 0, nullptr};
            for (size_t at = 0; at < parent.count; ++at)
                if (data_.row(parent.rows[at]).has(item)) rows[level.count++] = parent.rows[at];
            work_ += 20 * parent.count;
        }
        for (const Column& column : columns_) bits_of_[column.item] = nullptr;
        columns_.clear();
        seen_.clear();
        size_t length = 0;
        for (size_t at = 0; at < level.count; ++at) {
            if (at + 8 < level.count) __builtin_prefetch(data_.row(level.rows[at + 8]).items);
            Path row = data_.row(level.rows[at]);
            length += row.length;
            for (Item each : row) {
                if (!supports_[each]) seen_.push_back(each);
                supports_[each] += row.weight;
            }
            work_ += 2 * row.length;
        }
        row_length_ = 1 + length / level.count;
        bool closed = true;
        for (Item each : seen_) {
            if (stamps_[each] != stamp_ && supports_[each] >= least_) {
                columns_.push_back({{each, supports_[each]}, nullptr});
                closed &= supports_[each] < support;
            }
            supports_[each] = 0;
        }
        return closed;
    }

    bool enter_by_bits(Item item) {
        const Word *parent = levels_[levels_.size() - 2].bits, *own = bits_of_[item];
        const size_t words = shape_.words;
        Word* bits = levels_.back().bits = arena_.take<Word>(words);
        for (size_t at = 0; at < words; ++at) bits[at] = parent[at] & own[at];
        size_t first = 0;
        while (!bits[first]) ++first;
        // An item that is in all the rows is in the first.
        Path row = data_.row(row_of_bit_[64 * first + lowest_bit(bits[first])]);
        work_ += words + 4 * row.length;
        for (Item each : row)
            if (const Word* other = bits_of_[each]; other && stamps_[each] != stamp_) {
                size_t at = first;
                while (at < words && !(bits[at] & ~other[at])) ++at;
                if (at == words) return false;
            }
        return true;
    }

    const Database& data_;
    const RowIndex& index_;
    const Count least_;
    Arena& arena_;
    uint64_t& work_;
    std::vector<Level> levels_{1};
    uint64_t stamp_ = 0;
    std::vector<uint64_t> stamps_;  // The itemset's items have the latest.
    std::vector<Count> supports_;
    std::vector<Item> seen_;
    // The frequent extensions of the last level that was entered by rows, and their bitmaps.
    std::vector<Column> columns_;
    std::vector<Word*> bits_of_;
    Shape shape_{};
    size_t row_length_ = 0;  // On average, in that level.
    uint32_t* row_of_bit_ = nullptr;
};

}  // namespace dots
