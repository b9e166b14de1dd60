// GPU-PrePost. An entry's list is its N-list, as in ../prepost.hpp.
//
// Of two entries in a class, the earlier has its nodes above the other's. One N-list's nodes never
// lie above each other, so they rise in both pre-order and post-order. The numbers count rows, as
// in rows.cl, so a node and its only child may share them. A list may have a node twice in a row,
// each time with part of its count.
//
// An entry is joined with the earlier ones in one of two ways. Merging their N-lists suits short
// lists in a narrow class. In a wide class most merges find nothing, and a long list would keep one
// work-item busy for too long. So there each node climbs the tree, and meets all of them at once.

typedef struct {
    u32 pre, post, count;
} Code;

// The first from `at` on whose post-order number is at least `post`. Lists differ much in length,
// so it gallops.
FUNCTION u32 skip_to(IN(Code) codes, u32 at, u32 end, u32 post) {
    u32 high = at;
    for (u32 step = 1; high < end && codes[high].post < post; step *= 2) {
        at = high + 1;
        high += min(step, end - high);
    }
    while (at < high) {
        u32 middle = at + (high - at) / 2;
        if (codes[middle].post < post)
            at = middle + 1;
        else
            high = middle;
    }
    return at;
}

// The nodes of one range that lie above nodes of another, with those nodes' counts.
FUNCTION Count intersect(IN(Code) codes, u32 above, u32 upper_end, u32 below, u32 lower_end,
                         bool write, OUT(Code) out) {
    Count both = {0, 0};
    while (below < lower_end) {
        above = skip_to(codes, above, upper_end, codes[below].post);
        if (above == upper_end) break;
        Code code = codes[above++];
        for (code.count = 0; below < lower_end && codes[below].post <= code.post; ++below)
            if (codes[below].pre >= code.pre) code.count += codes[below].count;
        if (!code.count) continue;
        if (write) out[both.room] = code;
        both.support += code.count;
        ++both.room;
    }
    return both;
}

// An entry counts by climbing if it has `wide` earlier siblings, or a list of `lengthy` nodes. It
// also projects so if it has many children, or a list that is longer still.
#define LIMITS u32 wide, u32 lengthy, u32 many, u32 longer
#define CLIMBS(entry) (entry - entries[entry].first >= wide || entries[entry].length >= lengthy)
#define CLIMBS_AGAIN(entry, children) \
    (CLIMBS(entry) && (children >= many || entries[entry].length >= longer))
#define TREE IN(u32) offsets, IN(u32) items, IN(u32) order, IN(Visit) visits

// Lanes share the lower list. Two may count the same node above, which only wastes room.
KERNEL count_n_lists(u32 n, BATCH, LIMITS, IN(u32) owners, u32 lanes, OUT(Code) codes,
                     OUT(Count) counts) {
    FOR_OWN(i);
    u32 pair = i / lanes, lane = i % lanes, own = owners[pair];
    u32 other = entries[own].first + pair - FIRST_PAIR(own);
    if (other == own || CLIMBS(own)) return;
    IN(Entry) upper = entries + min(own, other);
    IN(Entry) lower = entries + max(own, other);
    Count both = intersect(codes, upper->start, upper->start + upper->length,
                           lower->start + share(lower->length, lane, lanes),
                           lower->start + share(lower->length, lane + 1, lanes), false, codes);
    if (both.support) add_count(counts + pair, both.support, both.room);
}

KERNEL project_n_lists(u32 n, IN(Entry) entries, LIMITS, IN(Code) codes, OUT(Entry) next,
                       OUT(Code) new_codes) {
    FOR_OWN(i);
    if (!next[i].room || CLIMBS_AGAIN(next[i].parent, next[i].size)) return;
    IN(Entry) upper = entries + min(next[i].parent, next[i].source);
    IN(Entry) lower = entries + max(next[i].parent, next[i].source);
    next[i].length = intersect(codes, upper->start, upper->start + upper->length, lower->start,
                               lower->start + lower->length, true, new_codes + next[i].start)
                         .room;
}

// The place of `item` among the first `size` entries of a class, or else NONE. Their items rise, so
// the fewer of those are missing, the fewer places it can have.
FUNCTION u32 place_of(IN(Entry) siblings, u32 size, u32 item) {
    u32 last = siblings[size - 1].item;
    if (item > last) return NONE;
    u32 low = size - 1 - min(size - 1, last - item), high = min(size - 1, item);
    while (low < high) {
        u32 middle = (low + high) / 2;
        if (siblings[middle].item < item)
            low = middle + 1;
        else
            high = middle;
    }
    return siblings[low].item == item ? low : NONE;
}

// The nodes above one are the earlier items of any row through it.
KERNEL count_climbs(u32 n, BATCH, LIMITS, TREE, IN(Code) codes, OUT(Count) counts) {
    FOR_DEALT(i);
    u32 own = owner_of_path(spans, begin, end, i), first = entries[own].first;
    if (!CLIMBS(own)) return;
    Code code = codes[entries[own].start + i - FIRST_PATH(own)];
    OUT(Count) pairs = counts + FIRST_PAIR(own);
    for (u32 at = offsets[order[code.pre]], item = entries[own].item; items[at] < item; ++at) {
        u32 place = place_of(entries + first, own - first, items[at]);
        if (place != NONE) add_count(pairs + place, code.count, 1);
    }
}

// To keep the new lists in order, a list is climbed twice, in pieces: to size what each piece gives
// to each child, and then to write that. A cursor is where one piece writes for one child.
typedef struct {
    u32 at, last_post;
} Cursor;

// An entry has at most `per_node` cursors for each node, and one more for each child.
#define CURSORS u32 per_node, OUT(Cursor) cursors
#define CURSORS_OF(entry) (cursors + per_node * (u64)FIRST_PATH(entry) + needs[entry - begin].count)
#define LEAST_PIECE 8u
#define MOST_PIECES 4096u

FUNCTION u32 pieces_of(u32 length, u32 children, u32 per_node) {
    return min(length / max(children / per_node + 1, LEAST_PIECE) + 1, MOST_PIECES);
}

KERNEL project_climbs(u32 n, BATCH, LIMITS, TREE, IN(Code) codes, IN(u32) all_numbers,
                      IN(Sum) needs, IN(Entry) next, CURSORS, u32 write, OUT(Code) new_codes) {
    FOR_OWN(i);
    u32 own = owner_of_path(spans, begin, end, i), piece = i - FIRST_PATH(own);
    Sum need = between(needs, own - begin, own - begin + 1);
    u32 length = entries[own].length, pieces = pieces_of(length, need.count, per_node);
    if (!need.room || piece >= pieces || !CLIMBS_AGAIN(own, need.count)) return;
    IN(Entry) children = next + needs[own - begin].count;
    OUT(Cursor) own_cursors = CURSORS_OF(own) + piece * need.count;
    u32 item = entries[own].item, stop = share(length, piece + 1, pieces);
    IN(u32) numbers = all_numbers + FIRST_PAIR(own);
    bool by_item = item == own - entries[own].first;  // No earlier item is missing from its class.
    for (u32 node = share(length, piece, pieces); node < stop; ++node) {
        Code code = codes[entries[own].start + node];
        for (u32 at = offsets[order[code.pre]]; items[at] < item; ++at) {
            u32 child = by_item ? numbers[items[at]] : place_of(children, need.count, items[at]);
            if (child == NONE) continue;
            Code above = {visits[at].pre, visits[at].post, code.count};
            Cursor cursor = own_cursors[child], moved = {cursor.at + 1, above.post};
            if (cursor.last_post != above.post) {
                own_cursors[child] = moved;
                if (write) new_codes[cursor.at] = above;
            } else if (write) {
                new_codes[cursor.at - 1].count += code.count;
            }
        }
    }
}

// Between the two climbs, turns each child's sizes into places.
KERNEL place_cursors(u32 n, BATCH, LIMITS, IN(Sum) needs, OUT(Entry) next, CURSORS) {
    FOR_OWN(i);
    u32 own = next[i].parent, children = next[i].size, at = next[i].start;
    if (!next[i].room || !CLIMBS_AGAIN(own, children)) return;
    OUT(Cursor) cursor = CURSORS_OF(own) + (i - next[i].first);
    u32 pieces = pieces_of(entries[own].length, children, per_node);
    for (; pieces; --pieces, cursor += children) {
        Cursor placed = {at, 0};
        at += cursor->at;
        *cursor = placed;
    }
    next[i].length = at - next[i].start;
}
