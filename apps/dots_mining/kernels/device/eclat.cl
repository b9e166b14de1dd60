// Eclat. An entry's list is a bitmap, of `room` blocks, over the transactions of its first item.
//
// A class's bitmaps are interleaved block by block, so neighbouring work-items read neighbouring
// blocks. If there are too few pairs to fill the device, several lanes share each.
//
// Bitmaps thin out with depth. So the children of a sparse one keep only the places at which it has
// a bit: under 01001010, a sibling's 01100010 becomes 101.

#define BLOCK_BITS 128u
#define BLOCKS(bits) (((bits) + BLOCK_BITS - 1) / BLOCK_BITS)

typedef struct __attribute__((aligned(16))) {
    u64 halves[2];
} Block;

#define BITMAP_OF(entry) \
    (blocks + entries[entries[entry].first].start + ((entry) - entries[entry].first))

FUNCTION u32 shared_bits(Block a, Block b) {
    return POPCOUNT(a.halves[0] & b.halves[0]) + POPCOUNT(a.halves[1] & b.halves[1]);
}

KERNEL size_bitmaps(u32 n, IN(Entry) entries, IN(u32) owners, OUT(Count) counts) {
    FOR_OWN(i);
    counts[i].room = BLOCKS(entries[owners[i]].support);
}

// Makes the second level. `before` sums the paths' counts, which gives each its run of bits.
KERNEL scatter_paths(u32 n, BATCH, PATHS, IN(u32) before, IN(u32) all_numbers, IN(Sum) needs,
                     OUT(u32) words) {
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
            u64 block = needs[own - begin].room + word / 4 * size + number;
            ATOMIC_OR(words + 4 * block + word % 4, mask);
        }
}

// Squeezing costs a step for each bit, so it must save much, for many pairs.
#define SQUEEZED_GAIN 4u
#define SQUEEZED_SIBLINGS 8u

FUNCTION u32 child_room(IN(Entry) entries, u32 own) {
    u32 squeezed = BLOCKS(entries[own].support), room = entries[own].room;
    bool pays = room >= SQUEEZED_GAIN * squeezed && own - entries[own].first >= SQUEEZED_SIBLINGS;
    return pays ? squeezed : room;
}

#define TILE 4u
#define TILED_CLASS 32u     // In smaller classes, too much of a tile would lie outside.
#define BLOCKS_PER_LANE 8u  // With fewer, a lane would mostly look up its pair.
#define PAIRS_OF(entry) (FIRST_PAIR(entry + 1) - FIRST_PAIR(entry))

// Counts TILE by TILE pairs at once, which takes a quarter of the reads. The first work-items of a
// run of TILE entries do all of that run's pairs.
FUNCTION void count_tile(BATCH, u32 own, u32 pair, u32 lane, u32 lanes, IN(Block) blocks,
                         OUT(Count) counts) {
    u32 first = entries[own].first, size = entries[own].size, room = entries[own].room;
    u32 run = own - (own - first) % TILE, width = 0;
    u32 low = max(run, begin), high = min(run + TILE, min(end, first + size));
    for (u32 each = low; each < high; ++each) width = max(width, PAIRS_OF(each));
    u32 column = pair - FIRST_PAIR(low), stride = (width + TILE - 1) / TILE;
    if (column >= stride) return;
    u32 supports[TILE][TILE] = {{0}};
    for (u32 at = lane; at < room; at += lanes) {
        IN(Block) row = blocks + entries[first].start + at * size;
        Block a[TILE];
        UNROLLED for (u32 x = 0; x < TILE; ++x) a[x] = row[min(low + x, high - 1) - first];
        UNROLLED for (u32 y = 0; y < TILE; ++y) {
            Block b = row[min(column + y * stride, width - 1)];
            UNROLLED for (u32 x = 0; x < TILE; ++x) supports[x][y] += shared_bits(a[x], b);
        }
    }
    UNROLLED for (u32 x = 0; x < TILE; ++x) {
        if (low + x >= high) break;
        u32 wanted = lane ? 0 : child_room(entries, low + x);
        UNROLLED for (u32 y = 0; y < TILE; ++y) {
            u32 other = column + y * stride;
            if (other < PAIRS_OF(low + x))
                add_count(counts + FIRST_PAIR(low + x) + other, supports[x][y], wanted);
        }
    }
}

KERNEL count_bitmaps(u32 n, BATCH, IN(u32) owners, u32 most_lanes, IN(Block) blocks,
                     OUT(Count) counts) {
    FOR_OWN(i);
    u32 pair = i % (n / most_lanes), lane = i / (n / most_lanes), own = owners[pair];
    u32 size = entries[own].size, room = entries[own].room, support = 0;
    u32 lanes = min(most_lanes, room / BLOCKS_PER_LANE + 1);
    if (lane >= lanes) return;
    if (size >= TILED_CLASS && room > 1) {
        count_tile(entries, spans, begin, end, own, pair, lane, lanes, blocks, counts);
        return;
    }
    IN(Block) a = BITMAP_OF(own);
    IN(Block) b = BITMAP_OF(entries[own].first) + (pair - FIRST_PAIR(own));
    for (u32 at = lane; at < room; at += lanes) support += shared_bits(a[at * size], b[at * size]);
    add_count(counts + pair, support, lane ? 0 : child_room(entries, own));
}

// Writes the blocks from `low` to `high` of what `b` has at the bits of `a`.
FUNCTION void squeeze(IN(Block) a, IN(Block) b, u32 size, u32 low, u32 high, u32 support,
                      OUT(Block) out, u32 out_size) {
    const Block empty = {{0, 0}};
    Block gathered = empty;
    u32 seen = 0, stop = min(support, high * BLOCK_BITS);
    for (; seen < stop; a += size, b += size) {
        Block places = *a;
        if (seen + shared_bits(places, places) <= low * BLOCK_BITS) {
            seen += shared_bits(places, places);
            continue;
        }
        Block other = *b;
        UNROLLED for (u32 side = 0; side < 2; ++side) {
            u64 own = places.halves[side];
            for (u64 both = own & other.halves[side]; both; both &= both - 1) {
                u32 bit = seen + POPCOUNT(own & (both - 1) & ~both);
                if (bit < low * BLOCK_BITS || bit >= stop) continue;
                for (; low < bit / BLOCK_BITS; gathered = empty) out[low++ * out_size] = gathered;
                gathered.halves[0] |= (u64)!(bit & 64) << bit % 64;
                gathered.halves[1] |= (u64)(bit >> 6 & 1) << bit % 64;
            }
            seen += POPCOUNT(own);
        }
    }
    for (; low < high; gathered = empty) out[low++ * out_size] = gathered;
}

#define SQUEEZING_LANES 8u  // Each has to count the bits before its share.

KERNEL project_bitmaps(u32 n, IN(Entry) entries, IN(Entry) next, u32 lanes, IN(Block) blocks,
                       OUT(Block) new_blocks) {
    FOR_OWN(i);
    u32 own = i % (n / lanes), lane = i / (n / lanes);
    Entry child = next[own];
    if (lane >= child.room) return;
    u32 size = entries[child.parent].size;
    IN(Block) a = BITMAP_OF(child.parent);
    IN(Block) b = BITMAP_OF(child.source);
    OUT(Block) out = new_blocks + next[child.first].start + (own - child.first);
    if (child.room < entries[child.parent].room) {
        u32 shares = min(min(lanes, child.room), SQUEEZING_LANES);
        u32 low = share(child.room, lane, shares), high = share(child.room, lane + 1, shares);
        if (lane < shares)
            squeeze(a, b, size, low, high, entries[child.parent].support, out, child.size);
        return;
    }
    for (u32 at = lane; at < child.room; at += lanes) {
        Block x = a[at * size], y = b[at * size];
        Block both = {{x.halves[0] & y.halves[0], x.halves[1] & y.halves[1]}};
        out[at * child.size] = both;
    }
}
