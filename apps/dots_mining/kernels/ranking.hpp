// From baskets to a database: counting the items, and then ranking and merging the rows.
//
// Before a search on many cores or on a card, this would take most of the time. So it too uses
// several threads, and gives the same arrays with any number of them.
#pragma once

#include <future>
#include <memory>

#include "database.hpp"

namespace dots {

// Items in any order, and perhaps repeated.
struct Baskets {
    const int64_t* offsets;
    const Item* items;
    size_t count;

    Path operator[](size_t at) const {
        return {items + offsets[at], uint32_t(offsets[at + 1] - offsets[at]), 1};
    }

    // As many threads as have enough to do. Each keeps something for every one of `item_count`.
    size_t threads(size_t cores, size_t item_count) const {
        return std::clamp<size_t>(offsets[count] / ((1 << 16) + item_count), 1, cores);
    }

    // Calls `work(thread, begin, end)` for equal shares of the baskets, all at once.
    template <class Work>
    void share_out(size_t threads, Work work) const {
        std::vector<std::future<void>> others;
        for (size_t at = 1; at < threads; ++at)
            others.push_back(std::async(std::launch::async, work, at, count * at / threads,
                                        count * (at + 1) / threads));
        work(0, 0, count / threads);
        for (auto& other : others) other.get();
    }
};

// How many baskets hold each item. A repeated item counts once.
inline std::vector<Count> count_items(const Baskets& baskets, size_t item_count, size_t cores) {
    std::vector<std::vector<Count>> shares(baskets.threads(cores, item_count));
    baskets.share_out(shares.size(), [&](size_t thread, size_t begin, size_t end) {
        std::vector<Count> counts(item_count);
        std::vector<uint32_t> last_seen(item_count, NONE);
        for (auto row = uint32_t(begin); row < end; ++row)
            for (Item item : baskets[row])
                counts[item] += std::exchange(last_seen[item], row) != row;
        shares[thread] = std::move(counts);
    });
    for (size_t thread = 1; thread < shares.size(); ++thread)
        for (size_t item = 0; item < item_count; ++item) shares[0][item] += shares[thread][item];
    return std::move(shares[0]);
}

// Gives one basket at a time as a row of ranks, which lasts until the next.
class Ranker {
public:
    Ranker(const uint32_t* ranks, size_t count)
        : ranks_(ranks), count_(count), renumbering_(count) {}

    Path operator()(const Path& basket) {
        if (row_.size() < basket.length) row_.resize(basket.length);
        return {row_.data(), renumbering_.apply(basket, ranks_, count_, row_.data()), 1};
    }

private:
    const uint32_t* ranks_;
    size_t count_;
    Renumbering renumbering_;
    std::vector<Item> row_;
};

// Makes the rows of `DistinctRows` in three passes. Rather than hold a second copy of the baskets,
// it ranks each of them twice, so it needs a few threads to gain.
class SharedRanking {
public:
    static constexpr size_t LEAST_THREADS = 4;
    std::vector<int64_t> offsets{0};
    std::vector<Count> weights;

    SharedRanking(const Baskets& baskets, const Ranker& ranker, size_t threads)
        : baskets_(baskets), ranker_(ranker), threads_(threads), notes_(new Note[baskets.count]) {
        baskets.share_out(threads, [&](size_t, size_t begin, size_t end) {
            Ranker rank = ranker;
            for (size_t at = begin; at < end; ++at) {
                const Path row = rank(baskets[at]);
                notes_[at] = {hash_of(row), row.length, 0};
            }
        });
        baskets.share_out(threads, [&](size_t thread, size_t, size_t) { merge_equals(thread); });
        for (size_t at = 0; at < baskets.count; ++at)
            if (notes_[at].weight) {
                firsts_.push_back(uint32_t(at));
                offsets.push_back(offsets.back() + notes_[at].length);
                weights.push_back(notes_[at].weight);
            }
    }

    // Writes the rows' items, of which there are `offsets.back()`.
    void write(Item* items) const {
        baskets_.share_out(threads_, [&](size_t, size_t begin, size_t end) {
            Ranker rank = ranker_;
            size_t row = std::lower_bound(firsts_.begin(), firsts_.end(), begin) - firsts_.begin();
            for (; row < firsts_.size() && firsts_[row] < end; ++row) {
                const Path ranked = rank(baskets_[firsts_[row]]);
                std::copy(ranked.begin(), ranked.end(), items + offsets[row]);
            }
        });
    }

private:
    struct Note {
        Word hash;
        uint32_t length;
        Count weight;  // Of all equal baskets, at the first of them.
    };

    // Equal rows have equal hashes, so each thread takes those with some hashes, and needs no lock.
    void merge_equals(size_t thread) {
        std::vector<uint32_t> own;
        for (uint32_t at = 0; at < baskets_.count; ++at)
            if (notes_[at].length && (notes_[at].hash >> 32) * threads_ >> 32 == thread)
                own.push_back(at);
        std::vector<uint32_t> table(power_of_two_above(2 * own.size()), NONE);
        Ranker rank = ranker_, rank_other = ranker_;
        auto are_equal = [&](uint32_t one, uint32_t other) {
            if (notes_[one].hash != notes_[other].hash) return false;
            const Path a = rank(baskets_[one]), b = rank_other(baskets_[other]);
            return std::equal(a.begin(), a.end(), b.begin(), b.end());
        };
        for (uint32_t basket : own)
            for (size_t at = notes_[basket].hash;; ++at) {
                uint32_t& first = table[at & (table.size() - 1)];
                if (first == NONE) first = basket;
                if (first == basket || are_equal(first, basket)) {
                    ++notes_[first].weight;
                    break;
                }
            }
    }

    Baskets baskets_;
    Ranker ranker_;
    size_t threads_;
    std::unique_ptr<Note[]> notes_;  // Not zeroed, so that each thread touches its own pages first.
    std::vector<uint32_t> firsts_;   // Each row's first basket.
};

}  // namespace dots
