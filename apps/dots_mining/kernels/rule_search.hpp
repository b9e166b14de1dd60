// Rules straight from the rows, for questions that few of very many itemsets answer.
//
// It picks one side and then the other, depth first: the right one first, unless the left has fewer
// items to choose from. More items can at best keep the support, and rid a side of all the baskets
// that lack the other. That bounds every measure (as in Webb's OPUS), so for the best k it skips
// what cannot beat the worst so far. It tries each size in turn, so that ties go to short rules,
// and those soon give a high bar.
//
// A part does a fixed amount of counted work, as in walk.hpp. A higher bar leaves out branches, so
// a branch is named by its support and its item, and not by its place among its siblings.
#pragma once

#include <array>
#include <queue>

#include "arena.hpp"
#include "counter.hpp"
#include "measures.hpp"

namespace dots {

struct RuleQuery {
    Count transactions, least;
    double min_confidence, min_lift;
    Measure by;
    size_t top;  // A top of 0 is for all.
    size_t min_size, max_right;
    bool drop_redundant;
    std::vector<double> log_levels;  // For each size, or empty for no test.
    std::vector<Item> required;
    std::vector<bool> may_be_left, may_be_right;
};

using Steps = std::vector<Word>;  // The branch that is taken at each depth.

// The rules of one size from `start` on and before `end`, in depth-first order.
struct RulePart {
    size_t size;       // Without a top, the largest.
    Steps start, end;  // An empty end is none.
    uint64_t budget;
    std::vector<double> bar;  // The key that a rule must beat, or empty.
};

struct FoundRules {
    // Three itemsets for each rule: its two sides, and one of no items with the count of both.
    std::vector<int64_t> offsets{0};
    std::vector<Item> items;
    std::vector<Count> counts;
    bool has_larger = false;  // Whether the next size could give more.
    std::vector<Steps> rest;  // If it stopped early, where each piece of what is left starts.
};

class RuleSearch {
public:
    RuleSearch(const Database& data, RowIndex index, const RuleQuery& query)
        : data_(data),
          index_(std::move(index)),
          count_(data_, index_, work_),
          query_(query),
          sums_(data.item_count),
          places_(data.item_count),
          is_taken_(data.item_count),
          left_first_(choices(query.may_be_left) < choices(query.may_be_right)),
          first_(left_first_ ? left_ : right_),
          second_(left_first_ ? right_ : left_) {
        for (uint32_t row = 0; row < data.rows; ++row)
            if (holds(row, query.required)) rows_.push_back(row), support_ += data.weights[row];
        for (Item item : query.required) is_taken_[item] = true;
    }

    FoundRules search(const RulePart& part) {
        part_ = part, found_ = {}, work_ = 0, has_started_ = part.start.empty();
        least_ = least_support();
        if (support_ >= least_) place_required(0, {rows_.data(), rows_.size(), support_});
        std::vector<Kept> best;
        for (; !best_.empty(); best_.pop()) best.push_back(best_.top());
        for (size_t at = best.size(); at--;) emit(best[at].left, best[at].right, best[at].tallied);
        return std::move(found_);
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

    static size_t choices(const std::vector<bool>& allowed) {
        return std::count(allowed.begin(), allowed.end(), true);
    }
    bool has_room(const Items& side) const {
        return &side == &left_ || right_.size() < query_.max_right;
    }
    size_t size() const { return left_.size() + right_.size(); }

    // No rule of fewer baskets is significant, even if its sides never part.
    Count least_support() const {
        const double all = query_.transactions;
        Count least = query_.least;
        if (!query_.log_levels.empty())
            while (!is_significant({all, double(least), double(least), double(least)}, 2))
                if (2.0 * least++ >= all) return NONE;
        return least;
    }

    // Takes each branch that is within the part, and stops when the work is done. `step_of` rises.
    template <class StepOf, class Visit>
    void each_branch(size_t count, StepOf step_of, Visit visit) {
        auto is_past_the_end = [&] { return !part_.end.empty() && !(steps_ < part_.end); };
        size_t at = 0;
        for (steps_.emplace_back(); at < count && found_.rest.empty(); ++at) {
            steps_.back() = step_of(at);
            if (is_past_the_end()) break;
            if (has_started_ && work_ > part_.budget) {
                found_.rest.push_back(steps_);
            } else if (has_started_ || !(steps_ < part_.start)) {
                if (!std::exchange(has_started_, true))  // Make the way here pay.
                    part_.budget = std::max(part_.budget, 8 * std::exchange(work_, 0));
                visit(at);
            } else if (steps_.size() < part_.start.size() &&
                       std::equal(steps_.begin(), steps_.end(), part_.start.begin())) {
                visit(at);
            }
        }
        // The siblings that are nearest the root make the largest pieces, so theirs are the cuts.
        size_t end = at;
        while (!found_.rest.empty() && end < count &&
               (steps_.back() = step_of(end), !is_past_the_end()))
            ++end;
        if (end > at) {
            found_.rest.resize(1);
            for (size_t cut : {at + (end - at) / 3, at + 2 * (end - at) / 3})
                if (steps_.back() = step_of(cut); steps_ != found_.rest.back())
                    found_.rest.push_back(steps_);
        }
        steps_.pop_back();
    }

    Key key(const Tallied& rule) const {
        return {rule[query_.by], rule[Measure::confidence], rule.both};
    }
    bool beats_the_worst(const Tallied& rule) const {
        if (!query_.top) return true;
        if (best_.size() == query_.top) return key(rule) > best_.top().key;
        return part_.bar.empty() || key(rule) > Key{part_.bar[0], part_.bar[1], part_.bar[2]};
    }

    Tallied tallied(Count first, Count second, Count both) const {
        if (!left_first_) std::swap(first, second);
        return {double(query_.transactions), double(first), double(second), double(both)};
    }
    bool passes(const Tallied& rule) const {
        return rule[Measure::confidence] >= query_.min_confidence &&
               rule[Measure::lift] >= query_.min_lift && beats_the_worst(rule);
    }
    bool is_significant(const Tallied& rule, size_t size) const {
        return query_.log_levels.empty() || rule.is_significant(log_level(size));
    }
    double log_level(size_t size) const {
        if (query_.top) size = std::max(size, part_.size);  // Smaller rules have had their turn.
        return query_.log_levels[std::min(size, query_.log_levels.size() - 1)];
    }

    // Whether this first side, or a larger one, could give a rule of at least this size. Each
    // measure peaks at one of these supports.
    bool is_promising_first(Count support, size_t size) const {
        const double all = query_.transactions, most = std::min<double>(support, Count(all / 2));
        if (all / least_ < query_.min_lift || !is_significant({all, most, most, most}, size))
            return false;
        for (Count each : {least_, support, support - 1, Count(most)})
            if (double both = std::max(each, least_); beats_the_worst({all, both, both, both}))
                return true;
        return false;
    }
    bool is_promising_second(Count first, Count both, size_t size) const {
        const Tallied best = tallied(first, both, both);
        return passes(best) && is_significant(best, size);
    }

    void place_required(size_t at, const Rows& rows) {
        if (at == query_.required.size()) return grow_first(rows, data_.item_count);
        const Item item = query_.required[at];
        each_branch(
            2, [](size_t step) { return step; },
            [&](size_t step) {
                Items& side = step ? right_ : left_;
                if (!allowed_in(side)[item] || !has_room(side)) return;
                side.push_back(item);
                place_required(at + 1, rows);
                side.pop_back();
            });
    }

    const std::vector<bool>& allowed_in(const Items& side) const {
        return &side == &left_ ? query_.may_be_left : query_.may_be_right;
    }

    void grow_first(const Rows& rows, Item limit) {
        const size_t least_size = size() + second_.empty();
        if (!is_promising_first(rows.support, least_size)) return;
        each_branch(
            2, [](size_t step) { return step; },
            [&](size_t is_longer) {
                if (!is_longer && !first_.empty())
                    grow_second(rows, data_.item_count,
                                second_.empty() ? rows.support : count_(first_), 0);
                if (!is_longer || !has_room(first_)) return;
                if (least_size >= part_.size) return void(found_.has_larger = true);
                branch(
                    rows, limit, first_, true,
                    [&](Count support) { return is_promising_first(support, least_size + 1); },
                    [&](const Branch& each) { grow_first(each.rows, each.item); });
            });
    }

    // `before` is the count of the second side without its last item, if that is known.
    void grow_second(const Rows& rows, Item limit, Count first, Count before) {
        const Count both = rows.support;
        if (!is_promising_second(first, both, size())) return;
        Count second = 0;
        const bool is_due = !query_.top || size() == part_.size;
        const bool stops_if_redundant = query_.drop_redundant && !left_first_;
        if (!second_.empty() && (is_due || stops_if_redundant)) {
            second = count_(second_);
            if (stops_if_redundant && second == before) return;
            if (is_due && has_started_ && size() >= query_.min_size)
                consider(tallied(first, second, both));
            if (stops_if_redundant && second == both) return;
        }
        if (!has_room(second_)) return;
        if (size() >= part_.size) return void(found_.has_larger = true);
        branch(
            rows, limit, second_, size() + 1 < part_.size,
            [&](Count support) { return is_promising_second(first, support, size() + 1); },
            [&](const Branch& each) { grow_second(each.rows, each.item, first, second); });
    }

    // Visits each promising extension below `limit`, with its rows if those are wanted.
    template <class Test, class Visit>
    void branch(const Rows& rows, Item limit, Items& side, bool with_rows, Test is_promising,
                Visit visit) {
        const std::vector<bool>& allowed = allowed_in(side);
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
            work_ += 3;
        });
        work_ += 50 + 10 * (rows.count + seen_.size());
        Branch *first = arena_.take<Branch>(seen_.size()), *last = first;
        Count hopeless = least_ - 1;  // Less support is never more promising.
        for (Item item : seen_) {
            const Word sum = std::exchange(sums_[item], 0);
            places_[item] = nullptr;
            if (Count(sum) <= hopeless || !allowed[item] || is_taken_[item]) continue;
            if (!is_promising(Count(sum))) {
                hopeless = Count(sum);
                continue;
            }
            if (with_rows) places_[item] = arena_.take<uint32_t>(sum >> 32);
            *last++ = {item, {places_[item], sum >> 32, Count(sum)}};
        }
        if (with_rows && first != last)
            each_entry([&](uint32_t row, Item item) {
                if (places_[item]) *places_[item]++ = row;
            });
        std::sort(first, last, [](const Branch& one, const Branch& other) {
            return Extension{one.item, one.rows.support} <
                   Extension{other.item, other.rows.support};
        });
        const bool rarest_first = query_.by == Measure::lift && &side == &first_;
        if (rarest_first) std::reverse(first, last);
        auto step_of = [&](size_t at) {
            const Word step = Word(~first[at].rows.support) << 32 | first[at].item;
            return rarest_first ? ~step : step;
        };
        each_branch(last - first, step_of, [&](size_t at) {
            side.push_back(first[at].item), is_taken_[first[at].item] = true;
            work_ += query_.log_levels.empty() ? 40 : 200;
            visit(first[at]);
            side.pop_back(), is_taken_[first[at].item] = false;
        });
    }

    void consider(const Tallied& rule) {
        if (!passes(rule) || !is_significant(rule, size())) return;
        auto alone = [&](const Items& some) { return count_(some); };
        auto with_right = [&](Items some) {
            some.insert(some.end(), right_.begin(), right_.end());
            return count_(some);
        };
        if (query_.drop_redundant &&
            is_redundant(left_, Count(rule.left), Count(rule.both), alone, with_right))
            return;
        if (!query_.top) return emit(left_, right_, rule);
        best_.push({key(rule), serial_++, left_, right_, rule});
        if (best_.size() > query_.top) best_.pop();
    }

    void emit(const Items& left, const Items& right, const Tallied& rule) {
        auto& [offsets, items, counts, has_larger, rest] = found_;
        work_ += 20 * (left.size() + right.size());  // This also bounds the size of a result.
        for (const Items* side : {&left, &right}) {
            items.insert(items.end(), side->begin(), side->end());
            offsets.push_back(items.size());
        }
        offsets.push_back(items.size());
        counts.insert(counts.end(), {Count(rule.left), Count(rule.right), Count(rule.both)});
    }

    bool holds(uint32_t index, const Items& some) const {
        const Path row = data_.row(index);
        return std::all_of(some.begin(), some.end(), [&](Item item) { return row.has(item); });
    }

    const Database data_;
    const RowIndex index_;
    uint64_t work_ = 0;
    Counter count_;
    const RuleQuery query_;
    std::vector<uint32_t> rows_;  // Those that hold the required items.
    Count support_ = 0, least_ = 0;
    RulePart part_;
    FoundRules found_;
    Steps steps_;
    bool has_started_ = false;  // Until then, the search is on its way down to the part's start.
    Arena arena_;
    std::vector<Word> sums_;  // Rows in the high half, and support in the low.
    std::vector<uint32_t*> places_;
    std::vector<bool> is_taken_;
    Items left_, right_, seen_;
    const bool left_first_;
    Items &first_, &second_;
    std::priority_queue<Kept> best_;  // The worst is on top.
    size_t serial_ = 0;
};

}  // namespace dots
