// Sets of weighted rows as bitmaps, and their intersection with the processor's best popcount.
//
// Each word has a shift, and each of its bits stands for 2^shift transactions. A row of weight 5
// thus has one bit in a word of shift 0 and one in a word of shift 2, and equal transactions stay
// merged without giving up popcount.
#pragma once

#include <stdexcept>
#include <string>

#include "arena.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace dots {

constexpr size_t VECTOR_WORDS = 4;  // A bitmap has one word, or a multiple of this many.

struct Shape {
    size_t words;
    const Word* shifts;
};

struct Column : Extension {
    const Word* bits;
};

// Gives each row its bits.
class Layout {
public:
    template <class WeightOf>
    Layout(size_t rows, WeightOf weight_of) {
        size_t ones[32] = {}, rest = 0;
        Count any = 0;
        for (size_t row = 0; row < rows; ++row) {
            any |= weight_of(row);
            rest += weight_of(row);
            for (Count bits = weight_of(row); bits; bits &= bits - 1) ++ones[lowest_bit(bits)];
        }
        // The top plane holds all that is left, in as many bits as that takes.
        size_t below = 0;
        for (int plane = 0; plane <= highest_bit(any | 1); ++plane) {
            next_[plane] = 64 * below;
            if (size_t words = below + (rest + 63) / 64; words < words_)
                words_ = words, top_ = plane;
            below += (ones[plane] + 63) / 64;
            rest = (rest - ones[plane]) / 2;
        }
        if (words_ != 1) words_ = (words_ + VECTOR_WORDS - 1) / VECTOR_WORDS * VECTOR_WORDS;
    }

    size_t words() const { return words_; }

    // Call this before `place`.
    Shape shape(Arena& arena) const {
        Word* shifts = arena.take<Word>(words_);
        for (int plane = 0; plane <= top_; ++plane)
            std::fill(shifts + next_[plane] / 64, shifts + words_, plane);
        return {words_, shifts};
    }

    template <class Set>
    void place(Count weight, Set set) {
        for (Count bits = weight & ((1u << top_) - 1); bits; bits &= bits - 1)
            set(next_[lowest_bit(bits)]++);
        for (Count copies = weight >> top_; copies; --copies) set(next_[top_]++);
    }

private:
    size_t next_[32] = {}, words_ = SIZE_MAX;
    int top_ = 0;
};

// Intersects `bits` with each candidate, and keeps those whose support is at least `least`, with
// their bitmaps in `store`. Returns how many it kept.
using Intersect = size_t (*)(const Word* bits, const Column* candidates, size_t count, Shape shape,
                             Count least, Column* kept, Word* store);

// A macro, since a template cannot take the instruction set as a parameter.
#define DOTS_INTERSECT(name, attributes, support_of)                                         \
    attributes inline size_t name(const Word* bits, const Column* candidates, size_t count,  \
                                  Shape shape, Count least, Column* kept, Word* store) {     \
        Column* out = kept;                                                                  \
        const Column* end = candidates + count;                                              \
        auto keep = [&](Item item, Count support, size_t words) {                            \
            *out = {{item, support}, store};                                                 \
            out += support >= least;                                                         \
            store += words * (support >= least);                                             \
        };                                                                                   \
        if (shape.words == 1) {                                                              \
            for (Word own = *bits, shift = *shape.shifts; candidates != end; ++candidates) { \
                Word both = *store = own & *candidates->bits;                                \
                keep(candidates->item, __builtin_popcountll(both) << shift, 1);              \
            }                                                                                \
        } else {                                                                             \
            for (; candidates != end; ++candidates)                                          \
                keep(candidates->item, support_of(bits, candidates->bits, shape, store),     \
                     shape.words);                                                           \
        }                                                                                    \
        return out - kept;                                                                   \
    }

__attribute__((always_inline)) inline Count support_by_words(const Word* one, const Word* other,
                                                             Shape shape, Word* both) {
    Word sum = 0;
    for (size_t at = 0; at < shape.words; ++at)
        sum += Word(__builtin_popcountll(both[at] = one[at] & other[at])) << shape.shifts[at];
    return Count(sum);
}
DOTS_INTERSECT(intersect_portably, , support_by_words)

#ifdef __x86_64__
#define DOTS_AVX2 __attribute__((target("popcnt,bmi2,avx2")))
#define DOTS_AVX512 __attribute__((target("popcnt,bmi2,avx2,avx512vl,avx512vpopcntdq")))
#define DOTS_SUPPORT_BY_VECTORS(name, attributes, popcounts)                                    \
    attributes inline Count name(const Word* one, const Word* other, Shape shape, Word* both) { \
        __m256i sums = _mm256_setzero_si256();                                                  \
        for (size_t at = 0; at < shape.words; at += VECTOR_WORDS) {                             \
            __m256i bits = *(const __m256i*)(one + at) & *(const __m256i*)(other + at);         \
            *(__m256i*)(both + at) = bits;                                                      \
            sums += _mm256_sllv_epi64(popcounts(bits), *(const __m256i*)(shape.shifts + at));   \
        }                                                                                       \
        __m128i half = _mm256_castsi256_si128(sums) + _mm256_extracti128_si256(sums, 1);        \
        return Count(half[0] + half[1]);                                                        \
    }

// Looks each half byte up in a table (Mula, Kurz and Lemire).
DOTS_AVX2 inline __m256i popcounts_by_table(__m256i bits) {
    const __m256i table =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    const __m256i low = _mm256_set1_epi8(15);
    __m256i bytes = _mm256_add_epi8(_mm256_shuffle_epi8(table, bits & low),
                                    _mm256_shuffle_epi8(table, _mm256_srli_epi16(bits, 4) & low));
    return _mm256_sad_epu8(bytes, _mm256_setzero_si256());
}
DOTS_SUPPORT_BY_VECTORS(support_by_avx2, DOTS_AVX2, popcounts_by_table)
DOTS_SUPPORT_BY_VECTORS(support_by_avx512, DOTS_AVX512, _mm256_popcnt_epi64)
DOTS_INTERSECT(intersect_by_popcnt, __attribute__((target("popcnt"))), support_by_words)
DOTS_INTERSECT(intersect_by_avx2, DOTS_AVX2, support_by_avx2)
DOTS_INTERSECT(intersect_by_avx512, DOTS_AVX512, support_by_avx512)
#endif

// What this processor can run, the fastest last.
inline std::vector<std::pair<std::string, Intersect>> instruction_sets() {
    std::vector<std::pair<std::string, Intersect>> sets{{"portable", intersect_portably}};
#ifdef __x86_64__
    if (!__builtin_cpu_supports("popcnt")) return sets;
    sets.emplace_back("popcnt", intersect_by_popcnt);
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return sets;
    sets.emplace_back("avx2", intersect_by_avx2);
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vpopcntdq"))
        sets.emplace_back("avx512", intersect_by_avx512);
#endif
    return sets;
}

inline Intersect intersect = instruction_sets().back().second;

// Afterwards bit j of word i is what bit i of word j was.
inline void transpose(Word words[64]) {
    Word mask = 0xFFFFFFFFull;
#pragma GCC unroll 6
    for (int step = 32; step; step /= 2, mask ^= mask << step)
        for (int block = 0; block < 64; block += 2 * step)
            for (int at = block; at < block + step; ++at) {
                Word swapped = (words[at] >> step ^ words[at + step]) & mask;
                words[at] ^= swapped << step;
                words[at + step] ^= swapped;
            }
}

}  // namespace dots
