// GPU-PrePost. An entry's list is its N-list, as in ../prepost.hpp.
//
// Of two entries in a class, the earlier has its nodes above the other's. One N-list's nodes never
// lie above each other, so they rise in both pre-order and post-order.

typedef struct {
    u32 pre, post, count;
} Code;

// The first from `at` on whose post-order number is above `post`. Lists differ much in length, so
// it gallops.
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
        for (code.count = 0; below < lower_end && codes[below].post < code.post; ++below)
            if (codes[below].pre > code.pre) code.count += codes[below].count;
        if (!code.count) continue;
        if (write) out[both.room] = code;
        both.support += code.count;
        ++both.room;
    }
    return both;
}

// Lanes share the lower list. Two may count the same node above, which only wastes room.
KERNEL count_n_lists(u32 n, BATCH, IN(u32) owners, u32 lanes, OUT(Code) codes, OUT(Count) counts) {
    FOR_OWN(i);
    u32 pair = i / lanes, lane = i % lanes, own = owners[pair];
    u32 other = entries[own].first + pair - FIRST_PAIR(own);
    if (other == own) return;
    IN(Entry) upper = entries + min(own, other);
    IN(Entry) lower = entries + max(own, other);
    Count both =
        intersect(codes, upper->start, upper->start + upper->length,
                  lower->start + (u32)((u64)lower->length * lane / lanes),
                  lower->start + (u32)((u64)lower->length * (lane + 1) / lanes), false, codes);
    if (!both.support) return;
    ATOMIC_ADD(&counts[pair].support, both.support);
    ATOMIC_ADD(&counts[pair].room, both.room);
}

KERNEL project_n_lists(u32 n, IN(Entry) entries, IN(Code) codes, OUT(Entry) next,
                       OUT(Code) new_codes) {
    FOR_OWN(i);
    if (!next[i].room) return;
    IN(Entry) upper = entries + min(next[i].parent, next[i].source);
    IN(Entry) lower = entries + max(next[i].parent, next[i].source);
    next[i].length = intersect(codes, upper->start, upper->start + upper->length, lower->start,
                               lower->start + lower->length, true, new_codes + next[i].start)
                         .room;
}
