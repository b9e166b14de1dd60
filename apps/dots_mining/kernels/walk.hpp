// The depth-first walk over itemsets that all three algorithms share: which part of the tree to
// visit, when to stop, and what to report.
//
// An algorithm supplies nodes. A node has `size()` frequent extensions, `node[index]`, and
// `node.descend(index, walk)` finds which of those before `index` can join that one. It passes
// perfect extensions, which are in all the rows, to `walk.add_perfect`, and a node of the others to
// `walk.arrive`. Any subset of the perfect extensions leaves the support as it is, so the search
// never branches on them.
//
// Work is counted, in about nanoseconds, and never timed. So a part stops at the same place on any
// machine, and a rerun finds its parts in the history.
#pragma once

#include <optional>

#include "closure.hpp"
#include "subsets.hpp"

namespace dots {

enum class Target { all, closed, maximal };

struct Query {
    Count least;
    Count transactions;
    uint32_t universal;  // Items in every transaction. They are numbered after the database's.
    Target target;
    uint32_t min_size, max_size;
};

// From the node that `start` leads to, in depth-first order, until the ancestor at depth `floor`
// has finished its children before `end`.
struct Part {
    std::vector<uint32_t> start;
    size_t floor;
    uint32_t end;
    uint64_t budget;
    bool listing;
};

// Groups are itemsets with `fixed` items and any subset of `optional` more.
struct Tally {
    uint64_t groups = 0, support = 0;
};

struct Outcome {
    std::vector<std::vector<Tally>> tallies;  // By fixed, then optional.
    // For each node: its depth, its support or 0 if it is not reported, a count, and that many
    // items that it adds to its parent. For Target::all, only a non-root's first is fixed.
    std::vector<uint32_t> nodes;
    // If it stopped early: at each depth, the child to go on with and the end of its siblings.
    std::vector<std::pair<uint32_t, uint32_t>> rest;
};

class Walk;

struct Leaf {
    size_t size() const { return 0; }
    Extension operator[](size_t) const { return {}; }
    void descend(size_t, Walk&) const {}
};

class Walk {
public:
    const Count least;
    Arena arena;
    uint64_t work = 0;
    std::vector<Word> sums;  // Room for each item, for projections. They leave the sums at 0.
    std::vector<uint32_t> numbers;

    Walk(const Database& data, const RowIndex* index, const Query& query, const Part& part)
        : least(query.least),
          sums(data.item_count),
          numbers(data.item_count),
          query_(query),
          part_(part),
          budget_(part.budget),
          support_(query.transactions),
          replaying_(!part.start.empty()) {
        for (Item item = 0; item < query.universal; ++item) add_perfect(data.item_count + item);
        if (query.target != Target::all) closure_.emplace(data, *index, least, arena, work);
    }

    template <class Node>
    Outcome run(const Node& root) {
        arrive(root);
        for (size_t fixed = 0; fixed < NEAR; ++fixed)
            for (size_t optional = 0; optional < NEAR; ++optional)
                if (const Tally& near = near_[fixed][optional]; near.groups)
                    far(fixed, optional).groups += near.groups,
                        far(fixed, optional).support += near.support;
        std::reverse(outcome_.rest.begin(), outcome_.rest.end());
        return std::move(outcome_);
    }

    // Of the itemset that is being extended.
    Count support() const { return support_; }
    void add_perfect(Item item) { itemset_.push_back(item); }

    // A guess at the nodes below one with these extensions, if they occurred independently.
    template <class Node>
    uint64_t expected_nodes(const Node& node) const {
        uint64_t support = support_, nodes = 1, typical = node[node.size() / 2].support;
        size_t deepest = std::min<size_t>(node.size() / 2, query_.max_size - depth_);
        for (size_t depth = 1; depth <= deepest && nodes < 1u << 30; ++depth) {
            if ((support = support * typical / support_) < least) break;
            nodes = nodes * (node.size() - depth + 1) / depth;
        }
        return nodes;
    }

    // Stands in for `arrive` at a node of few columns, if its itemsets are only to be counted.
    bool count_at_once(const Column* columns, size_t count, Shape shape) {
        const bool is_small = count - 2 <= MOST_SUBSET_COLUMNS - 2 && shape.words << count <= 2048;
        if (!is_small || closure_ || replaying_ || part_.listing) return false;
        const SubsetTotals totals = count_subsets(columns, count, shape, least);
        const size_t optional = itemset_.size() - depth_;
        const bool is_near = ((depth_ + MOST_SUBSET_COLUMNS) | optional) < NEAR;
        report(depth_, optional, support_);
        for (size_t size = 1; size <= MOST_SUBSET_COLUMNS; ++size) {
            Tally& tally = is_near ? near_[depth_ + size][optional] : far(depth_ + size, optional);
            tally.groups += totals.by_size[size] >> SubsetTotals::SUPPORT_BITS;
            tally.support += totals.by_size[size] & ((Word(1) << SubsetTotals::SUPPORT_BITS) - 1);
        }
        work += 30 + (shape.words << count) / 8;
        return true;
    }

    template <class Node>
    void arrive(const Node& node) {
        work += 8;
        if (itemset_.size() + node.size() < query_.min_size) return;
        if (closure_) {
            if (!arrive_closed(node)) return;
        } else {
            report(depth_, itemset_.size() - depth_, support_);
        }
        if (node.size() == 1 && !closure_ && !replaying_) {  // Half of all nodes are such leaves.
            inherited_ = itemset_.size();
            itemset_.push_back(node[0].item);
            if (++depth_ <= query_.max_size)
                report(depth_, itemset_.size() - depth_, node[0].support);
        } else if (node.size()) {
            explore(node);
        }
    }

private:
    // Returns whether to go deeper.
    template <class Node>
    bool arrive_closed(const Node& node) {
        if (itemset_.size() > query_.max_size) return false;
        if (depth_ && !closure_->enter(depth_, itemset_[inherited_], support_, itemset_))
            return false;
        if (depth_ && node.size()) closure_->prepare_to_extend();
        Count support = support_;
        bool deeper = node.size();
        if (query_.target == Target::maximal) {
            if (deeper && (support = closure_->jump(node))) {
                for (size_t index = 0; index < node.size(); ++index) add_perfect(node[index].item);
                deeper = false;
            }
            if (!deeper && closure_->has_frequent_superset(support)) return false;
        }
        size_t size = itemset_.size();
        report(size, 0, query_.min_size <= size && size <= query_.max_size ? support : 0);
        return deeper;
    }

    __attribute__((always_inline)) void report(size_t fixed, size_t optional, Count support) {
        if (replaying_ || fixed + optional < query_.min_size) support = 0;
        if (support) {
            Tally& tally =
                (fixed | optional) < NEAR ? near_[fixed][optional] : far(fixed, optional);
            ++tally.groups, tally.support += support;
        }
        if (part_.listing) list(support);
    }

    __attribute__((noinline)) Tally& far(size_t fixed, size_t optional) {
        auto& tallies = outcome_.tallies;
        if (tallies.size() <= fixed) tallies.resize(fixed + 1);
        if (tallies[fixed].size() <= optional) tallies[fixed].resize(optional + 1);
        return tallies[fixed][optional];
    }

    __attribute__((noinline)) void list(Count support) {
        auto& nodes = outcome_.nodes;
        const size_t added = itemset_.size() - inherited_;
        for (size_t word : {depth_, size_t(support), added}) nodes.push_back(uint32_t(word));
        for (size_t at = inherited_; at < itemset_.size(); ++at) nodes.push_back(itemset_[at]);
        work += 4 * (3 + added);  // This also bounds the size of a part's result.
    }

    template <class Node>
    void explore(const Node& node) {
        const size_t depth = depth_, size = itemset_.size();
        size_t index = 0, end = node.size();
        if (replaying_) index = part_.start[depth];
        if (replaying_ && depth < part_.floor) end = index + 1;
        if (depth == part_.floor) end = std::min<size_t>(end, part_.end);
        for (; index < end; ++index) {
            if (!replaying_ && work > budget_) break;
            if (replaying_ && depth + 1 == part_.start.size()) {
                replaying_ = false;
                budget_ = std::max(budget_, 8 * std::exchange(work, 0));  // Make the way here pay.
            }
            Arena::Scope scope(arena);
            itemset_.push_back(node[index].item);
            depth_ = depth + 1, inherited_ = size, support_ = node[index].support;
            if (!closure_ && (index == 0 || depth_ == query_.max_size))
                arrive(Leaf{});
            else
                node.descend(index, *this);
            itemset_.resize(size);
            if (!outcome_.rest.empty()) break;
        }
        if (index < end) outcome_.rest.emplace_back(index, end);
    }

    const Query query_;
    const Part& part_;
    uint64_t budget_;
    Outcome outcome_;
    static constexpr size_t NEAR = 32;
    Tally near_[NEAR][NEAR];  // The usual tallies, which are quicker to reach here.
    std::optional<Closure> closure_;
    std::vector<Item> itemset_;
    size_t depth_ = 0, inherited_ = 0;  // How many of the itemset's items are its parent's.
    Count support_;
    bool replaying_;  // On the way down to the part's start.
};

}  // namespace dots
