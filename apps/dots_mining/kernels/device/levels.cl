// The search that all three algorithms share, a level at a time.
//
// An entry is an itemset. Those with one suffix are a class, kept together in the order of their
// items. A batch is a range of a level's entries. Each is paired with the earlier entries of its
// class, and an algorithm counts the pairs. A frequent pair is then a child in the next level,
// unless it is a perfect extension, which is only noted.
//
// For closed and maximal itemsets, an entry is paired with its whole class. Children from later
// entries are not open: they are never extended, and show only whether an item that the search has
// passed over would fit.

#define ALL 0u
#define MAXIMAL 2u

typedef struct {
    u32 item, support;
    u32 first, size, open;    // Its class: where it begins, its entries, and how many are open.
    u32 inherited;            // The items of its parent, with perfect extensions.
    u32 parent, source;       // The pair that made it, in the level above.
    u32 start, room, length;  // Its list. A list that nothing will read gets no room.
} Entry;

// A pair's support, and enough room for its list.
typedef struct __attribute__((aligned(8))) {
    u32 support, room;
} Count;

// CUDA adds both at once, as neither overflows. OpenCL may lack 64-bit atomics.
FUNCTION void add_count(OUT(Count) count, u32 support, u32 room) {
#ifdef __OPENCL_VERSION__
    ATOMIC_ADD(&count->support, support);
    ATOMIC_ADD(&count->room, room);
#else
    ATOMIC_ADD((u64*)count, (u64)room << 32 | support);
#endif
}

// Of an entry: its items with perfect extensions, its support if it is a result, and open children.
typedef struct {
    u32 size, shown, open;
} Verdict;

// A level's spans sum its entries' pairs as `room`, and their lists' lengths as `extra`.
#define BATCH IN(Entry) entries, IN(Sum) spans, u32 begin, u32 end
#define FIRST_PAIR(entry) ((u32)(spans[entry].room - spans[begin].room))

KERNEL measure(u32 n, IN(Entry) entries, u32 target, u32 deepest, OUT(Sum) spans) {
    FOR_OWN(i);
    u32 index = i - entries[i].first, pairs = 0;
    if (index < entries[i].open) pairs = target != ALL ? entries[i].size : deepest ? 0 : index;
    Sum span = {0, pairs ? entries[i].length : 0, pairs};
    spans[i] = span;
}

KERNEL find_owners(u32 n, BATCH, OUT(u32) owners) {
    FOR_OWN(i);
    u32 low = begin, high = end - 1;
    while (low < high) {
        u32 middle = high - (high - low) / 2;
        if (FIRST_PAIR(middle) <= i)
            low = middle;
        else
            high = middle - 1;
    }
    owners[i] = low;
}

// A pair's mark says whether it is a child, whether it is perfect, and the child's room.
KERNEL judge(u32 n, BATCH, IN(u32) owners, IN(Count) counts, u32 least, OUT(Sum) marks) {
    FOR_OWN(i);
    u32 own = owners[i], other = entries[own].first + i - FIRST_PAIR(own);
    u32 support = other == own ? 0 : counts[i].support;
    u32 perfect = support == entries[own].support, child = !perfect && support >= least;
    Sum mark = {child, perfect, child ? counts[i].room : 0};
    marks[i] = mark;
}

// An entry's needs are its children, the words of its record, and its children's room.
KERNEL settle(u32 n, BATCH, IN(Sum) marks, u32 target, u32 min_size, u32 max_size, u32 last_lists,
              u32 replayed, OUT(Verdict) verdicts, OUT(Sum) needs) {
    FOR_OWN(i);
    u32 own = begin + i, index = own - entries[own].first;
    u32 low = FIRST_PAIR(own), high = FIRST_PAIR(own + 1);
    Sum earlier = between(marks, low, min(low + index, high)), every = between(marks, low, high);
    u32 size = entries[own].inherited + 1 + earlier.extra;
    bool alive = index < entries[own].open && every.extra == earlier.extra &&
                 size + earlier.count >= min_size && (target == ALL || size <= max_size);
    bool shown =
        alive && size >= min_size && own != replayed && (target != MAXIMAL || !every.count);
    u32 children = alive && earlier.count && (target == ALL || size < max_size) ? every.count : 0;
    Verdict verdict = {size, shown ? entries[own].support : 0, earlier.count};
    Sum need = {children, shown || children ? 5 + earlier.extra : 0,
                children > 1 && !last_lists ? every.room : 0};
    verdicts[i] = verdict;
    needs[i] = need;
}

// Writes the next level's entries, and each pair's place in its new class if it gets a list.
KERNEL place(u32 n, BATCH, IN(u32) owners, IN(Count) counts, IN(Sum) marks, IN(Verdict) verdicts,
             IN(Sum) needs, OUT(Entry) next, OUT(u32) numbers) {
    FOR_OWN(i);
    u32 own = owners[i], at = own - begin, source = entries[own].first + i - FIRST_PAIR(own);
    Sum need = between(needs, at, at + 1), before = between(marks, FIRST_PAIR(own), i);
    bool child = need.count && marks[i + 1].count != marks[i].count;
    numbers[i] = child && need.room ? before.count : NONE;
    if (!child) return;
    Entry entry = {entries[source].item,
                   counts[i].support,
                   needs[at].count,
                   need.count,
                   verdicts[at].open,
                   verdicts[at].size,
                   own,
                   source,
                   need.room ? (u32)(needs[at].room + before.room) : 0,
                   need.room ? counts[i].room : 0,
                   0};
    next[entry.first + before.count] = entry;
}

// For `depth_first` in ../device_arrays.hpp.
KERNEL record(u32 n, BATCH, IN(Sum) marks, IN(Verdict) verdicts, IN(Sum) needs, u32 parent_base,
              u32 base, OUT(u32) records) {
    FOR_OWN(i);
    u32 own = begin + i, words = between(needs, i, i + 1).extra;
    if (!words) return;
    OUT(u32) out = records + needs[i].extra;
    out[0] = parent_base + entries[own].parent;
    out[1] = base + own;
    out[2] = verdicts[i].shown;
    out[3] = words - 4;
    out[4] = entries[own].item;
    for (u32 used = 5, pair = FIRST_PAIR(own), other = entries[own].first; used < words; ++other) {
        if (marks[pair + 1].extra != marks[pair].extra) out[used++] = entries[other].item;
        ++pair;
    }
}

// In two words, since OpenCL may lack 64-bit atomics. Exactly one adder sees each carry.
FUNCTION void add_wide(OUT(u32) total, u64 amount) {
    u32 low = (u32)amount, before = ATOMIC_ADD(total, low);
    u32 high = (u32)(amount >> 32) + (before + low < low);
    if (high) ATOMIC_ADD(total + 1, high);
}

// Adds up results and their supports by size. Work-items spread over several such tables.
KERNEL tally(u32 n, IN(Verdict) verdicts, u32 size, u32 bins, u32 stripes, OUT(u32) tables) {
    FOR_OWN(i);
    OUT(u32) table = tables + 4 * bins * (i % stripes);
    u64 groups = 0, support = 0;
    for (u32 at = i * CHUNK, stop = min(size, at + CHUNK); at < stop; ++at) {
        groups += verdicts[at].shown != 0;
        support += verdicts[at].shown;
        if (groups && (at + 1 == stop || verdicts[at + 1].size != verdicts[at].size)) {
            add_wide(table + 4 * verdicts[at].size, groups);
            add_wide(table + 4 * verdicts[at].size + 2, support);
            groups = support = 0;
        }
    }
}
