// Eclat. An entry's list is a bitmap, of `room` words, over the transactions of its first item.
//
// A class's bitmaps are interleaved word by word, so neighbouring work-items read neighbouring
// words. If there are too few pairs to fill the device, several lanes share each.

KERNEL size_bitmaps(u32 n, IN(Entry) entries, IN(u32) owners, OUT(Count) counts) {
    FOR_OWN(i);
    counts[i].room = (entries[owners[i]].support + 31) / 32;
}

// Makes the second level. `before` sums the paths' counts, which gives each its run of bits.
KERNEL scatter_paths(u32 n, BATCH, PATHS, IN(u32) before, IN(u32) all_numbers, IN(Sum) needs,
                     OUT(u32) bits) {
    FOR_OWN(i);
    u32 own = owner_of_path(spans, begin, end, i), start = entries[own].start;
    IN(u32) numbers = all_numbers + FIRST_PAIR(own);
    Path path = PATH_OF(own, i);
    u32 low = before[start + i - FIRST_PATH(own)] - before[start], last = low + path.count - 1;
    u32 size = between(needs, own - begin, own - begin + 1).count;
    for (u32 number; (number = next_kept(&path, items, numbers)) != NONE;)
        for (u32 word = low / 32; word <= last / 32; ++word) {
            u32 mask = (word == low / 32 ? NONE << low % 32 : NONE) &
                       (word == last / 32 ? NONE >> (31 - last % 32) : NONE);
            ATOMIC_OR(bits + needs[own - begin].room + word * size + number, mask);
        }
}

#define TILE 4u
#define TILED_CLASS 32u     // In smaller classes, too much of a tile would lie outside.
#define WORDS_PER_LANE 16u  // With fewer, a lane would mostly look up its pair.
#define PAIRS_OF(entry) (FIRST_PAIR(entry + 1) - FIRST_PAIR(entry))

// Counts TILE by TILE pairs at once, which takes a quarter of the reads. The first work-items of a
// run of TILE entries do all of that run's pairs.
FUNCTION void count_tile(BATCH, u32 own, u32 pair, u32 lane, u32 lanes, IN(u32) bits,
                         OUT(Count) counts) {
    u32 first = entries[own].first, size = entries[own].size, words = entries[own].room;
    u32 run = own - (own - first) % TILE, width = 0;
    u32 low = max(run, begin), high = min(run + TILE, min(end, first + size));
    for (u32 each = low; each < high; ++each) width = max(width, PAIRS_OF(each));
    u32 column = pair - FIRST_PAIR(low), stride = (width + TILE - 1) / TILE;
    if (column >= stride) return;
    u32 supports[TILE][TILE] = {{0}};
    for (u32 word = lane; word < words; word += lanes) {
        IN(u32) row = bits + entries[first].start + word * size;
        u32 a[TILE], b[TILE];
        UNROLLED for (u32 x = 0; x < TILE; ++x) {
            a[x] = row[min(low + x, high - 1) - first];
            b[x] = row[min(column + x * stride, width - 1)];
        }
        UNROLLED for (u32 x = 0; x < TILE; ++x)
            UNROLLED for (u32 y = 0; y < TILE; ++y) supports[x][y] += POPCOUNT(a[x] & b[y]);
    }
    UNROLLED for (u32 x = 0; x < TILE; ++x)
        UNROLLED for (u32 y = 0, other = column; y < TILE; ++y, other += stride)
            if (low + x < high && other < PAIRS_OF(low + x))
                add_count(counts + FIRST_PAIR(low + x) + other, supports[x][y], lane ? 0 : words);
}

KERNEL count_bitmaps(u32 n, BATCH, IN(u32) owners, u32 most_lanes, IN(u32) bits,
                     OUT(Count) counts) {
    FOR_OWN(i);
    u32 pair = i % (n / most_lanes), lane = i / (n / most_lanes), own = owners[pair];
    u32 first = entries[own].first, size = entries[own].size, words = entries[own].room;
    u32 lanes = min(most_lanes, words / WORDS_PER_LANE + 1), support = 0;
    if (lane >= lanes) return;
    if (size >= TILED_CLASS) {
        count_tile(entries, spans, begin, end, own, pair, lane, lanes, bits, counts);
        return;
    }
    IN(u32) a = bits + entries[first].start + (own - first);
    IN(u32) b = bits + entries[first].start + (pair - FIRST_PAIR(own));
    for (u32 word = lane; word < words; word += lanes)
        support += POPCOUNT(a[word * size] & b[word * size]);
    add_count(counts + pair, support, lane ? 0 : words);
}

KERNEL project_bitmaps(u32 n, IN(Entry) entries, IN(Entry) next, u32 lanes, IN(u32) bits,
                       OUT(u32) new_bits) {
    FOR_OWN(i);
    u32 at = i % (n / lanes), lane = i / (n / lanes);
    Entry child = next[at];
    if (!child.room) return;
    u32 first = entries[child.parent].first, size = entries[child.parent].size;
    IN(u32) a = bits + entries[first].start + (child.parent - first);
    IN(u32) b = bits + entries[first].start + (child.source - first);
    OUT(u32) both = new_bits + next[child.first].start + (at - child.first);
    for (u32 word = lane; word < child.room; word += lanes)
        both[word * child.size] = a[word * size] & b[word * size];
}
