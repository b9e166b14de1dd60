// Expands a part's nodes into itemsets, straight into the arrays of an Arrow list.
#pragma once

#include "database.hpp"

namespace dots {

// `Label` numbers the items in the order of their names, and each itemset comes out sorted by it.
template <class Label>
class Listing {
public:
    static constexpr size_t SLACK = 32 / sizeof(Label);  // Copies may overrun by this many labels.

    struct Batch {
        int32_t* offsets;
        int32_t* counts;
        Label* labels;
        size_t most_rows, most_labels, rows = 0, used = 0;
    };

    Listing(const uint32_t* nodes, size_t words, const uint32_t* labels, bool all_fixed,
            size_t min_size, size_t max_size, const std::vector<Label>& required)
        : next_(nodes),
          end_(nodes + words),
          labels_(labels),
          all_fixed_(all_fixed),
          min_size_(min_size),
          max_size_(max_size),
          levels_(1) {
        levels_[0].fixed = required;
        levels_[0].fixed.resize((levels_[0].fixed_count = required.size()) + SLACK);
    }

    // Stops when the batch is full, even within a node. The next call carries on.
    void fill(Batch& batch) {
        batch.offsets[0] = 0;
        while ((!within_node_ || subsets(batch)) && next_node()) {
        }
    }

private:
    struct Level {
        std::vector<Label> fixed, optional;  // Both sorted, and longer than their counts.
        size_t fixed_count = 0, optional_count = 0;
    };

    static void copy(Label* to, const Label* from, size_t count) {
        for (size_t at = 0; at < count; at += SLACK) std::memcpy(to + at, from + at, 32);
    }

    static void inherit(std::vector<Label>& own, const std::vector<Label>& parents, size_t count,
                        size_t more) {
        if (own.size() < count + more + SLACK) own.resize(2 * (count + more + SLACK));
        copy(own.data(), parents.data(), count);
    }

    static void insert(Label* sorted, size_t count, Label label) {
        for (; count && sorted[count - 1] > label; --count) sorted[count] = sorted[count - 1];
        sorted[count] = label;
    }

    bool next_node() {
        if (next_ == end_) return false;
        const size_t depth = next_[0], added = next_[2];
        support_ = int32_t(next_[1]);
        if (levels_.size() < depth + 2) levels_.resize(depth + 2);
        Level &level = *(level_ = &levels_[depth + 1]), &parent = levels_[depth];
        inherit(level.fixed, parent.fixed, level.fixed_count = parent.fixed_count, added);
        inherit(level.optional, parent.optional, level.optional_count = parent.optional_count,
                added);
        for (size_t at = 0; at < added; ++at)
            if (auto label = Label(labels_[next_[3 + at]]); all_fixed_ || (depth && !at))
                insert(level.fixed.data(), level.fixed_count++, label);
            else
                insert(level.optional.data(), level.optional_count++, label);
        next_ += 3 + added;
        if (!(within_node_ = support_)) return true;

        const size_t size = level.fixed_count + level.optional_count;
        if (chosen_.size() < size + 1) chosen_.resize(size + 1), places_.resize(size + 1);
        for (size_t at = 0, place = 0; at < level.optional_count; places_[at++] = place)
            while (place < level.fixed_count && level.fixed[place] < level.optional[at]) ++place;
        stride_ = std::min(size, max_size_) + SLACK;
        if (size_t room = stride_ * (std::min(level.optional_count, max_size_) + 1);
            sets_.size() < room)
            sets_.resize(room);
        copy(sets_.data(), level.fixed.data(), level.fixed_count);
        taken_ = 0;
        return true;
    }

    // Lists the subsets of the optional items depth first. Returns false if the batch is full.
    bool subsets(Batch& batch) {
        const Label *fixed = level_->fixed.data(), *optional = level_->optional.data();
        const size_t base = level_->fixed_count, count = level_->optional_count;
        const size_t stride = stride_, min_size = min_size_, max_size = max_size_;
        const size_t* places = places_.data();
        size_t *chosen = chosen_.data(), taken = taken_;
        Label* sets = sets_.data();
        const int32_t support = support_;
        Batch out = batch;  // Local copies, since a store of a one-byte label might alias a member.
        while (true) {
            if (size_t size = base + taken; size >= min_size) {
                if (out.rows == out.most_rows || out.used + size > out.most_labels) break;
                copy(out.labels + out.used, sets + taken * stride, size);
                out.counts[out.rows++] = support;
                out.offsets[out.rows] = int32_t(out.used += size);
            }
            size_t next = base + taken == max_size ? count : taken ? chosen[taken - 1] + 1 : 0;
            while (next == count || base + taken + count - next < min_size) {
                if (!taken) return batch = out, within_node_ = false, true;
                next = chosen[--taken] + 1;
            }
            Label *shorter = sets + taken * stride, *longer = shorter + stride;
            const size_t place = places[next];
            copy(longer, shorter, place + taken);
            longer[place + taken] = optional[next];
            copy(longer + place + taken + 1, fixed + place, base - place);
            chosen[taken++] = next;
        }
        batch = out, taken_ = taken;
        return false;
    }

    const uint32_t *next_, *const end_, *const labels_;
    const bool all_fixed_;
    const size_t min_size_, max_size_;
    std::vector<Level> levels_;
    Level* level_ = nullptr;
    int32_t support_ = 0;
    bool within_node_ = false;
    std::vector<size_t> chosen_,
        places_;               // A place is how many fixed items come before an optional.
    std::vector<Label> sets_;  // The sorted itemset after each number of chosen items.
    size_t stride_ = 0, taken_ = 0;
};

}  // namespace dots
