// Numbers the words of FIMI text, which has a basket on each line and blanks between its items.
#pragma once

#include <string>
#include <unordered_map>

#include "database.hpp"

namespace dots {

class FimiReader {
public:
    std::vector<int64_t> offsets{0};
    std::vector<Item> codes;
    std::vector<std::string> words;

    // Takes whole lines without NULs, each with its end. An empty line is no basket.
    void add(std::string_view lines) {
        for (const char *at = lines.data(), *end = at + lines.size(); at != end; ++at) {
            const char* start = at;
            Word bytes = 0;
            for (; !is_blank(*at); ++at) bytes = bytes << 8 | uint8_t(*at);
            if (at != start) codes.push_back(code({start, size_t(at - start)}, bytes));
            if (*at == '\n' && int64_t(codes.size()) != offsets.back())
                offsets.push_back(codes.size());
        }
    }

private:
    static bool is_blank(uint8_t byte) { return byte == ' ' || uint8_t(byte - '\t') < 5; }

    // A short word is its own key.
    Item code(std::string_view word, Word bytes) {
        if (word.size() > sizeof(Word)) {
            auto [entry, is_new] = long_words_.try_emplace(std::string(word), Item(words.size()));
            if (is_new) words.emplace_back(word);
            return entry->second;
        }
        if (auto [key, known] = find(bytes); key) return known;
        if (4 * words.size() > short_words_.size())
            for (auto old :
                 std::exchange(short_words_, Table(4 * power_of_two_above(words.size()))))
                if (old.first) find(old.first) = old;
        words.emplace_back(word);
        return (find(bytes) = {bytes, Item(words.size() - 1)}).second;
    }

    std::pair<Word, Item>& find(Word bytes) {
        for (size_t at = mix(bytes);; ++at)
            if (auto& entry = short_words_[at & (short_words_.size() - 1)];
                entry.first == bytes || !entry.first)
                return entry;
    }

    using Table = std::vector<std::pair<Word, Item>>;
    Table short_words_ = Table(8192);
    std::unordered_map<std::string, Item> long_words_;
};

}  // namespace dots
