// Association rules (Agrawal and Srikant), as row numbers in a table of all the frequent itemsets.
//
// An itemset's key is the sum of random numbers for its items, so moving an item across the arrow
// takes two additions. Only subsets of frequent itemsets are looked up, and those are all in the
// table. Since no two rows are allowed to share a key, every look-up is exact.
#pragma once

#include <stdexcept>

#include "measures.hpp"

namespace dots {

class Rules {
public:
    struct Found {
        std::vector<uint32_t> antecedents, consequents, unions;
    };

    Rules(const int64_t* offsets, const uint32_t* items, const Count* counts, size_t rows,
          Count transactions, double min_lift, bool drop_redundant)
        : offsets_(offsets),
          items_(items),
          counts_(counts),
          rows_(rows),
          transactions_(transactions),
          min_lift_(min_lift),
          drop_redundant_(drop_redundant) {
        while (!index_rows())
            if (++seed_ == 8) throw std::invalid_argument("an itemset is listed twice");
    }

    // Appends the rules whose two sides make up these items.
    void find(const uint32_t* items, size_t size, double min_confidence, Found& found) const {
        Word whole = key(items, size);
        extend({items, size, whole, row_of(whole), min_confidence, found}, 0, 0, 0);
    }

private:
    struct Search {
        const uint32_t* items;
        size_t size;
        Word key;
        uint32_t row;
        double min_confidence;
        Found& found;
    };
    struct Slot {
        Word key;
        uint32_t row;
        Count count;
    };

    Word key(const uint32_t* items, size_t size) const {
        Word sum = 0;
        for (size_t at = 0; at < size; ++at) sum += mix(mix(mix(seed_ << 32 | items[at]) + 1));
        return sum;
    }

    size_t slot_of(Word key) const {
        size_t at = key & (table_.size() - 1);
        while (table_[at].row != NONE && table_[at].key != key) at = (at + 1) & (table_.size() - 1);
        return at;
    }
    uint32_t row_of(Word key) const { return table_[slot_of(key)].row; }

    bool index_rows() {
        table_.assign(power_of_two_above(rows_ + rows_ / 2), {0, NONE, 0});
        for (uint32_t row = 0; row < rows_; ++row) {
            Word own = key(items_ + offsets_[row], offsets_[row + 1] - offsets_[row]);
            Slot& slot = table_[slot_of(own)];
            if (slot.row != NONE) return false;
            slot = {own, row, counts_[row]};
        }
        return true;
    }

    // Confidence only falls as the consequent grows, so one that fails is not extended.
    void extend(const Search& search, Word consequent, size_t size, size_t from) const {
        if (size + 1 >= search.size) return;
        const Count count = counts_[search.row];
        for (size_t at = from; at < search.size; ++at) {
            Word longer = consequent + key(search.items + at, 1);
            const Slot& left = table_[slot_of(search.key - longer)];
            if (double(count) / left.count < search.min_confidence) continue;
            const Slot& right = table_[slot_of(longer)];
            if (double(Word(count) * transactions_) / double(Word(left.count) * right.count) >=
                    min_lift_ &&
                !(drop_redundant_ && has_shorter(left, longer, count))) {
                search.found.antecedents.push_back(left.row);
                search.found.consequents.push_back(right.row);
                search.found.unions.push_back(search.row);
            }
            extend(search, longer, size + 1, at + 1);
        }
    }

    bool has_shorter(const Slot& left, Word right, Count both) const {
        std::vector<Item> items(items_ + offsets_[left.row], items_ + offsets_[left.row + 1]);
        auto with = [&](Word more) {
            return [=](const std::vector<Item>& some) {
                return table_[slot_of(key(some.data(), some.size()) + more)].count;
            };
        };
        return is_redundant(items, left.count, both, with(0), with(right));
    }

    const int64_t* offsets_;
    const uint32_t* items_;
    const Count* counts_;
    size_t rows_;
    Count transactions_;
    double min_lift_;
    bool drop_redundant_;
    Word seed_ = 0;
    std::vector<Slot> table_;
};

}  // namespace dots
