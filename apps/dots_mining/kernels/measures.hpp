// What a rule is judged by. The measures are mlxtend's, each in one division, so that equal
// fractions give equal numbers.
#pragma once

#include <cmath>
#include <limits>

#include "database.hpp"

namespace dots {

// As in _measures.py.
enum class Measure {
    support,
    confidence,
    lift,
    leverage,
    conviction,
    zhangs_metric,
    jaccard,
    certainty,
    kulczynski
};

// The baskets in all, with a rule's left side, with its right side, and with both.
struct Tallied {
    double all, left, right, both;

    double operator[](Measure measure) const {
        const double excess = both * all - left * right;
        auto or_zero = [&](double divisor) { return divisor ? excess / divisor : 0; };
        switch (measure) {
            case Measure::support: return both / all;
            case Measure::confidence: return both / left;
            case Measure::lift: return both * all / (left * right);
            case Measure::leverage: return excess / (all * all);
            case Measure::conviction:
                return left > both ? (all - right) * left / ((left - both) * all)
                                   : std::numeric_limits<double>::infinity();
            case Measure::zhangs_metric:
                return or_zero(std::max(both * (all - left), left * (right - both)));
            case Measure::jaccard: return both / (left + right - both);
            case Measure::certainty: return or_zero(left * (all - right));
            default: return both * (left + right) / (2 * left * right);
        }
    }

    // Fisher's exact test: whether the log of the chance that independent sides meet this often,
    // or more, is at most `log_level`. No level is as high as a half.
    bool is_significant(double log_level) const {
        if (both * all <= left * right) return false;
        const double log_first = log_choose(left, both) + log_choose(all - left, right - both) -
                                 log_choose(all, right);
        if (log_first > log_level) return false;
        double sum = 1, term = 1;
        for (double at = both; at < std::min(left, right) && term > 1e-17 * sum; ++at)
            sum += term *= (left - at) * (right - at) / ((at + 1) * (all - left - right + at + 1));
        return log_first + std::log(sum) <= log_level;
    }

    static double log_choose(double from, double taken) {
        return std::lgamma(from + 1) - std::lgamma(taken + 1) - std::lgamma(from - taken + 1);
    }
};

// Whether some of the left side's items, but not all, give as confident a rule. `count(items)`
// and `count_with_right(items)` are asked about those subsets.
template <class Count1, class Count2>
bool is_redundant(std::vector<Item>& left, Count count, Count both, Count1 count_of,
                  Count2 count_with_right, size_t from = 0) {
    // All that lack one item come first, since those settle most rules.
    for (bool deeper : {false, true})
        for (size_t at = from; at < left.size() && left.size() > 1; ++at) {
            const Item item = left[at];
            left.erase(left.begin() + at);
            bool found = deeper ? is_redundant(left, count, both, count_of, count_with_right, at)
                                : Word(count_with_right(left)) * count >= Word(both) * count_of(left);
            left.insert(left.begin() + at, item);
            if (found) return true;
        }
    return false;
}

}  // namespace dots
