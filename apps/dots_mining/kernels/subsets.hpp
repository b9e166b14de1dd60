// Counts the frequent subsets of a few bitmaps all at once, with no branch for any one of them.
//
// Most nodes of a search lie just above its leaves, where the walk spends its time on branches that
// the processor guesses wrongly. It is quicker there to find the support of every subset, frequent
// or not. A vector has a lane for each subset of the first two or three columns, and there is one
// vector for each subset of the others.
#pragma once

#include "bitmaps.hpp"

namespace dots {

constexpr size_t MOST_SUBSET_COLUMNS = 7;

// For each size, the number of frequent subsets in the high bits, and their supports in the low.
struct SubsetTotals {
    static constexpr int SUPPORT_BITS = 48;
    Word by_size[MOST_SUBSET_COLUMNS + 1] = {};
};

using CountSubsets = SubsetTotals (*)(const Column* columns, size_t count, Shape shape,
                                      Count least);

using FourLanes = Word __attribute__((vector_size(32)));
using EightLanes = Word __attribute__((vector_size(64)));

struct LaneByLane {
    static void count_ones(FourLanes& bits) {
        auto ones = [&](int lane) { return Word(__builtin_popcountll(bits[lane])); };
        bits = FourLanes{ones(0), ones(1), ones(2), ones(3)};
    }
};

template <class Lanes, class Popcount, size_t COLUMNS>
SubsetTotals subsets_of(const Column* columns, Shape shape, Count least) {
    constexpr size_t LANES = sizeof(Lanes) / 8, LOW = LANES == 8 ? 3 : 2;
    constexpr size_t HIGH = std::max(COLUMNS, LOW) - LOW;
    Lanes lacks[LOW], supports[1 << HIGH] = {}, sums[HIGH + 1] = {};
    for (size_t column = 0; column < LOW; ++column)
        for (size_t lane = 0; lane < LANES; ++lane) lacks[column][lane] = (lane >> column & 1) - 1;
    for (size_t word = 0; word < shape.words; ++word) {
        Lanes rows[1 << HIGH];
        rows[0] = ~Lanes{};
        for (size_t column = 0; column < LOW; ++column)
            rows[0] &= lacks[column] | (column < COLUMNS ? columns[column].bits[word] : 0);
#pragma GCC unroll 32
        for (size_t set = 1; set < 1 << HIGH; ++set)
            rows[set] = rows[set & (set - 1)] & columns[LOW + __builtin_ctz(set)].bits[word];
#pragma GCC unroll 32
        for (size_t set = 0; set < 1 << HIGH; ++set) {
            Popcount::count_ones(rows[set]);
            supports[set] += rows[set] << (Lanes{} + shape.shifts[word]);
        }
    }
#pragma GCC unroll 32
    for (size_t set = 0; set < 1 << HIGH; ++set) {
        const Lanes is_frequent = ((supports[set] - Word(least)) >> 63) - 1;
        sums[__builtin_popcount(set)] +=
            (supports[set] | Word(1) << SubsetTotals::SUPPORT_BITS) & is_frequent;
    }
    SubsetTotals totals;
#pragma GCC unroll 6
    for (size_t size = 0; size <= HIGH; ++size)
#pragma GCC unroll 8
        for (size_t lane = 0; lane < LANES; ++lane)
            totals.by_size[size + __builtin_popcount(lane)] += sums[size][lane];
    return totals;
}

#define DOTS_COUNT_SUBSETS(name, attributes, ...)                         \
    attributes __attribute__((flatten)) inline SubsetTotals name(         \
        const Column* columns, size_t count, Shape shape, Count least) {  \
        switch (count) {                                                  \
            case 7:                                                       \
                return subsets_of<__VA_ARGS__, 7>(columns, shape, least); \
            case 6:                                                       \
                return subsets_of<__VA_ARGS__, 6>(columns, shape, least); \
            case 5:                                                       \
                return subsets_of<__VA_ARGS__, 5>(columns, shape, least); \
            case 4:                                                       \
                return subsets_of<__VA_ARGS__, 4>(columns, shape, least); \
            case 3:                                                       \
                return subsets_of<__VA_ARGS__, 3>(columns, shape, least); \
            default:                                                      \
                return subsets_of<__VA_ARGS__, 2>(columns, shape, least); \
        }                                                                 \
    }

DOTS_COUNT_SUBSETS(count_subsets_portably, , FourLanes, LaneByLane)
#ifdef __x86_64__
DOTS_COUNT_SUBSETS(count_subsets_by_popcnt, __attribute__((target("popcnt"))), FourLanes,
                   LaneByLane)
struct ByTable {
    DOTS_AVX2 static void count_ones(FourLanes& bits) {
        bits = FourLanes(popcounts_by_table(__m256i(bits)));
    }
};
struct AllAtOnce {
    DOTS_AVX512 static void count_ones(EightLanes& bits) {
        bits = EightLanes(_mm512_popcnt_epi64(__m512i(bits)));
    }
};
DOTS_COUNT_SUBSETS(count_subsets_by_avx2, DOTS_AVX2, FourLanes, ByTable)
DOTS_COUNT_SUBSETS(count_subsets_by_avx512, DOTS_AVX512, EightLanes, AllAtOnce)
#endif

// For one of `instruction_sets()`.
inline CountSubsets subset_counter(const std::string& instructions) {
#ifdef __x86_64__
    if (instructions == "popcnt") return count_subsets_by_popcnt;
    if (instructions == "avx2") return count_subsets_by_avx2;
    if (instructions == "avx512") return count_subsets_by_avx512;
#endif
    return count_subsets_portably;
}

// Takes from two columns up to the most. The total of size 0 means nothing.
inline CountSubsets count_subsets = subset_counter(instruction_sets().back().first);

}  // namespace dots
