// Rules straight from the rows, for questions that few of very many itemsets answer.
//
// It picks a right side and then a left side, depth first. Adding items can at best make a rule
// certain at its present support, which bounds every measure (as in Webb's OPUS). So for the best k
// it skips what cannot beat the worst so far. It tries each size in turn, so that ties go to short
// rules, and those soon give a high bar.
#pragma once

#include <array>
#include <functional>
#include <queue>

#include "arena.hpp"
#include "measures.hpp"

namespace dots {

struct RuleQuery {
    Count transactions, least;
    double min_confidence, min_lift;
    Measure by;
    size_t top, limit;  // A top of 0 is for all.
    size_t min_size, max_size, max_right;
    bool drop_redundant;
    std::vector<double> log_levels;  // For each size, or empty for no test.
    std::vector<Item> required;
    std::vector<bool> may_be_left, may_be_right;
};

class RuleSearch {
public:
    // Three itemsets for each rule: its two sides, and one of no items with the count of both.
    std::vector<int64_t> offsets{0};
    std::vector<Item> items;
    std::vector<Count> counts;

    // `poll` is called now and then, and may throw.
    RuleSearch(const Database& data, const RuleQuery& query, std::function<void()> poll)
        : data_(data),
          index_(data),
          query_(query),
          poll_(poll),
          sums_(data.item_count),
          places_(data.item_count),
          is_taken_(data.item_count),
          known_(1 << 18) {
        std::vector<uint32_t> rows;
        Count support = 0;
        for (uint32_t row = 0; row < data.rows; ++row)
            if (holds(row, query.required)) rows.push_back(row), support += data.weights[row];
        if (support < query.least) return;
        for (Item item : query.required) is_taken_[item] = true;
        const size_t smallest = std::max({size_t(2), query.min_size, query.required.size()});
        for (size_ = query.top ? smallest : query.max_size; size_ <= query.max_size; ++size_) {
            has_larger_ = false;
            place_required(0, {rows.data(), rows.size(), support});
            if (!has_larger_) break;
        }
        std::vector<Kept> best;
        for (; !best_.empty(); best_.pop()) best.push_back(best_.top());
        for (size_t at = best.size(); at--;) emit(best[at].left, best[at].right, best[at].tallied);
    }

private:
    using Items = std::vector<Item>;
    using Key = std::array<double, 3>;
    struct Rows {
        const uint32_t* rows;
        size_t count;
        Count support;
    };
    struct Branch {
        Item item;
        Rows rows;
    };
    struct Kept {
        Key key;
        size_t serial;
        Items left, right;
        Tallied tallied;
        bool operator<(const Kept& other) const {  // Better.
            return key != other.key ? key > other.key : serial < other.serial;
        }
    };
    struct Known {
        std::array<Item, 7> items;
        Count count = 0;
    };

    size_t size() const { return left_.size() + right_.size(); }
    bool is_full() const { return counts.size() / 3 > query_.limit; }

    Key key(const Tallied& rule) const {
        return {rule[query_.by], rule[Measure::confidence], rule.both};
    }
    bool beats_the_worst(const Tallied& rule) const {
        return !query_.top || best_.size() < query_.top || key(rule) > best_.top().key;
    }

    // Whether a certain rule of this support, with a right side in so many baskets, would be kept.
    bool is_promising(Count support, Count right) const {
        const Tallied best{double(query_.transactions), double(support), double(right), double(support)};
        return best[Measure::lift] >= query_.min_lift && beats_the_worst(best) && !is_full();
    }
    bool may_be_significant(Count support, size_t size) const {
        if (query_.log_levels.empty()) return true;
        const double most = std::min<double>(support, query_.transactions / 2);
        return -Tallied::log_choose(query_.transactions, most) <= log_level(size) + 1e-6;
    }
    double log_level(size_t size) const {
        return query_.log_levels[std::min(size, query_.log_levels.size() - 1)];
    }

    // The same for any larger right side. Each measure peaks at one of these supports, or else lift
    // decides, which the bound for the least support covers.
    bool may_grow_right(Count support) const {
        if (right_.size() >= query_.max_right || is_full()) return false;
        const double all = query_.transactions;
        if (all / query_.least < query_.min_lift) return false;
        for (Count each : {query_.least, support, support - 1, std::min(support, Count(all / 2))})
            if (double both = std::max(each, query_.least); beats_the_worst({all, both, both, both}))
                return true;
        return false;
    }

    void place_required(size_t at, const Rows& rows) {
        if (at == query_.required.size()) return grow_right(rows, data_.item_count);
        const Item item = query_.required[at];
        for (Items* side : {&left_, &right_})
            if (side == &left_ ? query_.may_be_left[item]
                               : query_.may_be_right[item] && right_.size() < query_.max_right) {
                side->push_back(item);
                place_required(at + 1, rows);
                side->pop_back();
            }
    }

    void grow_right(const Rows& rows, Item limit) {
        if (!may_be_significant(rows.support, size() + left_.empty())) return;
        if (!right_.empty())
            grow_left(rows, data_.item_count, left_.empty() ? rows.support : count(right_), 0);
        if (!may_grow_right(rows.support)) return;
        if (size() + left_.empty() >= size_) return void(has_larger_ = true);
        branch(rows, limit, query_.may_be_right, right_, true,
               [&](const Branch& each) { grow_right(each.rows, each.item); });
    }

    // `before` is the count of the left side without its last item, if that is known.
    void grow_left(const Rows& rows, Item limit, Count right, Count before) {
        if (!is_promising(rows.support, right) || !may_be_significant(rows.support, size())) return;
        Count left = 0;
        const bool is_due = !query_.top || size() == size_;
        if (!left_.empty() && (is_due || query_.drop_redundant)) {
            left = count(left_);
            if (query_.drop_redundant && left == before) return;
            if (is_due && size() >= query_.min_size) consider(left, right, rows.support);
            if (query_.drop_redundant && left == rows.support) return;
        }
        if (size() >= size_) return void(has_larger_ = true);
        branch(rows, limit, query_.may_be_left, left_, size() + 1 < size_,
               [&](const Branch& each) { grow_left(each.rows, each.item, right, left); });
    }

    // Visits each frequent extension below `limit`, with its rows if those are wanted.
    template <class Visit>
    void branch(const Rows& rows, Item limit, const std::vector<bool>& allowed, Items& side,
                bool with_rows, Visit visit) {
        Arena::Scope scope(arena_);
        auto each_entry = [&](auto act) {
            for (const uint32_t* row = rows.rows; row != rows.rows + rows.count; ++row)
                for (Item item : data_.row(*row)) {
                    if (item >= limit) break;
                    act(*row, item);
                }
        };
        seen_.clear();
        each_entry([&](uint32_t row, Item item) {
            if (!sums_[item]) seen_.push_back(item);
            sums_[item] += Word(1) << 32 | data_.weights[row];
        });
        work(rows.count + seen_.size());
        Branch *first = arena_.take<Branch>(seen_.size()), *last = first;
        for (Item item : seen_) {
            const Word sum = std::exchange(sums_[item], 0);
            places_[item] = nullptr;
            if (Count(sum) < query_.least || !allowed[item] || is_taken_[item]) continue;
            if (with_rows) places_[item] = arena_.take<uint32_t>(sum >> 32);
            *last++ = {item, {places_[item], sum >> 32, Count(sum)}};
        }
        if (with_rows && first != last)
            each_entry([&](uint32_t row, Item item) {
                if (places_[item]) *places_[item]++ = row;
            });
        std::sort(first, last, [](const Branch& one, const Branch& other) {
            return Extension{one.item, one.rows.support} < Extension{other.item, other.rows.support};
        });
        for (; first != last; ++first) {
            side.push_back(first->item), is_taken_[first->item] = true;
            visit(*first);
            side.pop_back(), is_taken_[first->item] = false;
        }
    }

    void consider(Count left, Count right, Count both) {
        const Tallied rule{double(query_.transactions), double(left), double(right), double(both)};
        if (rule[Measure::confidence] < query_.min_confidence ||
            rule[Measure::lift] < query_.min_lift || !beats_the_worst(rule) ||
            (!query_.log_levels.empty() && !rule.is_significant(log_level(size()))))
            return;
        auto alone = [&](const Items& some) { return count(some); };
        auto with_right = [&](Items some) {
            some.insert(some.end(), right_.begin(), right_.end());
            return count(some);
        };
        if (query_.drop_redundant && is_redundant(left_, left, both, alone, with_right)) return;
        if (!query_.top) return emit(left_, right_, rule);
        best_.push({key(rule), serial_++, left_, right_, rule});
        if (best_.size() > query_.top) best_.pop();
    }

    void emit(const Items& left, const Items& right, const Tallied& rule) {
        for (const Items* side : {&left, &right}) {
            items.insert(items.end(), side->begin(), side->end());
            offsets.push_back(items.size());
        }
        offsets.push_back(items.size());
        counts.insert(counts.end(), {Count(rule.left), Count(rule.right), Count(rule.both)});
    }

    // How many baskets hold these items. Short sets are remembered.
    Count count(const Items& some) {
        if (some.size() == 1) return data_.supports[some[0]];
        sorted_.assign(some.begin(), some.end());
        std::sort(sorted_.rbegin(), sorted_.rend());
        Known wanted, *known = &wanted;
        if (sorted_.size() <= wanted.items.size()) {
            wanted.items.fill(NONE);
            std::copy(sorted_.begin(), sorted_.end(), wanted.items.begin());
            Word hash = 0;
            for (Item item : sorted_) hash = mix(hash + item + 1);
            known = &known_[hash & (known_.size() - 1)];
            if (known->count && known->items == wanted.items) return known->count;
        }
        const Item rarest = sorted_.front();
        sorted_.erase(sorted_.begin());
        for (const uint32_t* row = index_.begin(rarest); row != index_.end(rarest); ++row)
            if (holds(*row, sorted_)) wanted.count += data_.weights[*row];
        work(index_.end(rarest) - index_.begin(rarest));
        return (*known = wanted).count;
    }

    bool holds(uint32_t index, const Items& some) const {
        const Path row = data_.row(index);
        return std::all_of(some.begin(), some.end(), [&](Item item) {
            return std::binary_search(row.begin(), row.end(), item);
        });
    }

    void work(size_t steps) {
        if ((steps_ += steps + 1) > 1 << 20) steps_ = 0, poll_();
    }

    const Database& data_;
    const RowIndex index_;
    const RuleQuery& query_;
    std::function<void()> poll_;
    Arena arena_;
    std::vector<Word> sums_;  // Rows in the high half, and support in the low.
    std::vector<uint32_t*> places_;
    std::vector<bool> is_taken_;
    std::vector<Known> known_;
    Items left_, right_, seen_, sorted_;
    std::priority_queue<Kept> best_;  // The worst is on top.
    size_t size_ = 0, serial_ = 0, steps_ = 0;
    bool has_larger_ = false;
};

}  // namespace dots
