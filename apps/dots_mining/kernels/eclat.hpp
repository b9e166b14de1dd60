// Eclat (Zaki) on projected bitmaps.
//
// Bitmaps over the whole database would be long and mostly empty. So the search first projects: it
// keeps only the rows that hold the itemset, and their frequent items. Once those are dense enough
// it turns them into bitmaps, and from there an extension's support is an AND and a popcount.
#pragma once

#include "projection.hpp"

namespace dots::eclat {

// Rows of up to 64 items as words. Equal ones are merged, and then all are turned into columns.
class RowMasks {
public:
    RowMasks(size_t most_rows, Arena& arena)
        : slots_(power_of_two_above(most_rows + most_rows / 2)),
          table_(arena.zeros<uint32_t>(slots_)),
          masks_(arena.take<Word>(most_rows + 1)),
          weights_(arena.take<Count>(most_rows + 1)) {}

    void add(Word mask, Count weight) {
        if (!mask) return;
        for (size_t at = mix(mask ^ mask >> 29) >> 8;; ++at) {
            uint32_t& row = table_[at & (slots_ - 1)];
            if (!row) masks_[row = ++rows_] = mask, weights_[row] = 0;
            if (masks_[row] == mask) return void(weights_[row] += weight);
        }
    }

    Shape into(Extensions<Column> columns, Walk& walk) const {
        Layout layout(rows_, [&](size_t row) { return weights_[row + 1]; });
        Shape shape = layout.shape(walk.arena);
        Word* store = walk.arena.take<Word>(shape.words * columns.count);
        Arena::Scope scope(walk.arena);
        Word* by_bit = walk.arena.zeros<Word>(64 * shape.words);
        for (size_t row = 1; row <= rows_; ++row)
            layout.place(weights_[row], [&](size_t bit) { by_bit[bit] = masks_[row]; });
        for (size_t word = 0; word < shape.words; ++word, by_bit += 64) {
            transpose(by_bit);
            for (size_t at = 0; at < columns.count; ++at)
                store[at * shape.words + word] = by_bit[at];
        }
        for (size_t at = 0; at < columns.count; ++at)
            columns.entries[at].bits = store + at * shape.words;
        walk.work += 500 * shape.words;
        return shape;
    }

private:
    size_t slots_;
    uint32_t* table_;
    Word* masks_;
    Count* weights_;
    uint32_t rows_ = 0;
};

struct Bitmaps : Extensions<Column> {
    Shape shape;

    void descend(size_t index, Walk& walk) const { narrow(entries[index].bits, index, walk); }

    // Goes on with these rows, and with the columns before `index`.
    void narrow(const Word* bits, size_t index, Walk& walk) const {
        Column* kept = walk.arena.take<Column>(index + 1);
        Word* store = walk.arena.take<Word>(index * shape.words);
        size_t frequent = intersect(bits, entries, index, shape, walk.least, kept, store);
        walk.work += index * (2 + shape.words / 3) + 4 * frequent;
        Bitmaps child{{kept, 0}, shape};
        for (size_t at = 0; at < frequent; ++at)
            if (kept[at].support == walk.support())
                walk.add_perfect(kept[at].item);
            else
                kept[child.count++] = kept[at];
        child.arrive(walk);
    }

    void arrive(Walk& walk) {
        if (walk.count_at_once(entries, count, shape)) return;
        // Below a few extensions, the order saves less than it costs.
        if (count > 4) std::sort(entries, entries + count);
        if (worth_shortening(walk)) shorten(walk);
        walk.arrive(*this);
    }

private:
    bool worth_shortening(const Walk& walk) const {
        return shape.words > VECTOR_WORDS && count >= 8 && count <= 64 &&
               walk.expected_nodes(*this) >= 2000;
    }

    // Drops the rows that have left the itemset, and merges those that have become equal.
    void shorten(Walk& walk) {
        RowMasks rows(64 * shape.words, walk.arena);
        for (size_t word = 0; word < shape.words; ++word) {
            Word masks[64] = {}, any = 0;
            for (size_t at = 0; at < count; ++at) any |= masks[at] = entries[at].bits[word];
            if (any) transpose(masks);
            for (; any; any &= any - 1) rows.add(masks[lowest_bit(any)], 1u << shape.shifts[word]);
        }
        walk.work += 400 * shape.words;
        shape = rows.into(*this, walk);
    }
};

inline void project(const Path* paths, size_t count, const Extension* parents, size_t limit,
                    Walk& walk);

constexpr size_t COPIED_ITEMS = 8;  // A path is copied so many items at a time, past its end.

// Projects paths of up to 64 transactions, straight into bitmaps of one word.
//
// Such paths are short and of all lengths, so a loop over each would mostly be guessed wrongly.
// Their items are first laid end to end, and a single loop then sets all the bits.
inline void project_on_a_word(const Path* paths, size_t count, const Extension* parents,
                              Walk& walk) {
    size_t room = COPIED_ITEMS, length = 0, bit = 0;
    for (size_t at = 0; at < count; ++at) room += paths[at].length;
    Item* items = walk.arena.take<Item>(room);
    Word *rows = walk.arena.take<Word>(room), *words = walk.sums.data();
    for (const Path* path = paths; path != paths + count; length += path++->length) {
        const Word own = ~Word(0) >> (64 - path->weight) << bit;
        bit += path->weight;
        size_t at = 0;
        do {
            std::memcpy(items + length + at, path->items + at, COPIED_ITEMS * sizeof(Item));
            std::fill_n(rows + length + at, COPIED_ITEMS, own);
        } while ((at += COPIED_ITEMS) < path->length);
    }
    size_t distinct = 0;
    for (size_t at = 0; at < length; ++at) {
        const Item item = items[distinct] = items[at];
        distinct += !words[item];
        words[item] |= rows[at];
    }
    Column* columns = walk.arena.take<Column>(distinct + 1);
    for (size_t at = 0; at < distinct; ++at) {
        rows[at] = std::exchange(words[items[at]], 0);
        columns[at] = {{parents[items[at]].item, 0}, rows + at};
    }
    static const Word no_shift = 0, all = ~Word(0);
    walk.work += 30 + 6 * count + 3 * length;
    Bitmaps{{columns, distinct}, {1, &no_shift}}.narrow(&all, distinct, walk);
}

// Sparse rows. Each item lists the rows that hold it, cut off before that item.
struct Rows : Extensions<Extension> {
    const Path* paths;
    const size_t* starts;

    void descend(size_t index, Walk& walk) const {
        const size_t count = starts[index + 1] - starts[index];
        if (walk.support() <= 64)
            return project_on_a_word(paths + starts[index], count, entries, walk);
        project(paths + starts[index], count, entries, index, walk);
    }
};

inline Rows as_rows(const Path* paths, size_t count, Projection& base, Walk& walk) {
    base.number(false);
    size_t* starts = walk.arena.zeros<size_t>(base.frequent.count + 2);
    for (size_t at = 0; at < base.frequent.count; ++at)
        starts[at + 2] = starts[at + 1] + base.path_counts[at];
    Item* items = walk.arena.take<Item>(base.entries + COPIED_ITEMS);
    Path* lists = walk.arena.take<Path>(base.entries);
    for (const Path* path = paths; path != paths + count; ++path) {
        uint32_t length = 0;
        for (Item item : *path) length += (items[length] = base.numbers[item]) != NONE;
        for (uint32_t at = 0; at < length; ++at)
            lists[starts[items[at] + 1]++] = {items, at, path->weight};
        items += length;
    }
    walk.work += 3 * base.entries;
    return {base.frequent, lists, starts};
}

inline Bitmaps as_bitmaps(const Path* paths, size_t count, Projection& base, Layout& layout,
                          Walk& walk) {
    base.number(true);
    const size_t items = base.frequent.count;
    const uint32_t* numbers = base.numbers;
    Bitmaps node{{walk.arena.take<Column>(items), items}, {}};
    for (size_t at = 0; at < items; ++at) node.entries[at] = {base.frequent[at], nullptr};
    if (items <= 64 && layout.words() > VECTOR_WORDS) {
        RowMasks rows(count, walk.arena);
        for (const Path* path = paths; path != paths + count; ++path) {
            Word mask = 0;
            for (Item item : *path) mask |= Word(numbers[item] != NONE) << (numbers[item] & 63);
            rows.add(mask, path->weight);
        }
        node.shape = rows.into(node, walk);
        return node;
    }
    node.shape = layout.shape(walk.arena);
    const size_t words = node.shape.words;
    // Infrequent items, whose number wraps round to 0, fill a spare column and so need no branch.
    Word* store = walk.arena.zeros<Word>((items + 1) * words);
    for (size_t at = 0; at < items; ++at) node.entries[at].bits = store + (at + 1) * words;
    for (const Path* path = paths; path != paths + count; ++path)
        layout.place(path->weight, [&](size_t bit) {
            for (Item item : *path)
                store[(numbers[item] + 1) * words + bit / 64] |= Word(1) << bit % 64;
        });
    return node;
}

inline void project(const Path* paths, size_t count, const Extension* parents, size_t limit,
                    Walk& walk) {
    Projection base(parents, limit, walk,
                    [&](auto visit) { std::for_each(paths, paths + count, visit); });
    const double items = double(base.frequent.count), entries = double(base.entries);
    if (items < 2) {
        base.number(false);
        Path* none = walk.arena.take<Path>(0);
        return walk.arrive(Rows{base.frequent, none, walk.arena.zeros<size_t>(2)});
    }
    Layout layout(count, [&](size_t row) { return paths[row].weight; });
    // The cost of finding all the frequent pairs, either way.
    double words = double(layout.words());
    double by_bitmaps = items * items * (4 + words);
    double by_rows = 3 * entries * (6 + entries / count) + items * (150 + items / 2);
    if (by_rows < by_bitmaps || items * words > 1 << 24)
        return walk.arrive(as_rows(paths, count, base, walk));
    const Bitmaps node = as_bitmaps(paths, count, base, layout, walk);
    if (!walk.count_at_once(node.entries, node.count, node.shape)) walk.arrive(node);
}

class Root {
public:
    Root(const Database& data, const RowIndex& index)
        : data_(data), index_(index), extensions_(root_extensions(data)) {
        if (is_dense(data)) make_bitmaps();
    }
    size_t size() const { return extensions_.size(); }
    const Extension& operator[](size_t item) const { return extensions_[item]; }

    void descend(size_t item, Walk& walk) const {
        if (bitmaps_.count) return bitmaps_.descend(item, walk);
        const uint32_t* rows = index_.begin(Item(item));
        size_t count = index_.end(Item(item)) - rows;
        Path* paths = walk.arena.take<Path>(count);
        for (size_t at = 0; at < count; ++at) paths[at] = data_.row(rows[at]);
        for (size_t at = 0; at < count; ++at) {
            if (at + 8 < count) __builtin_prefetch(paths[at + 8].items);
            paths[at].length =
                uint32_t(std::find(paths[at].begin(), paths[at].end(), item) - paths[at].items);
        }
        walk.work += 20 * count;
        project(paths, count, extensions_.data(), item, walk);
    }

private:
    // Then projecting on each item would read most of the rows again and again.
    static bool is_dense(const Database& data) {
        const size_t entries = data.offsets[data.rows];
        return data.rows && data.item_count <= 128 && 8 * entries > data.rows * data.item_count;
    }

    void make_bitmaps() {
        Layout layout(data_.rows, [&](size_t row) { return data_.weights[row]; });
        bitmaps_ = {{arena_.take<Column>(size()), size()}, layout.shape(arena_)};
        const size_t words = bitmaps_.shape.words;
        Word* store = arena_.zeros<Word>(size() * words);
        for (size_t at = 0; at < size(); ++at)
            bitmaps_.entries[at] = {extensions_[at], store + at * words};
        for (size_t row = 0; row < data_.rows; ++row)
            layout.place(data_.weights[row], [&](size_t bit) {
                for (Item item : data_.row(row))
                    store[item * words + bit / 64] |= Word(1) << bit % 64;
            });
    }

    const Database& data_;
    const RowIndex& index_;
    std::vector<Extension> extensions_;
    Arena arena_;
    Bitmaps bitmaps_{};
};

}  // namespace dots::eclat
