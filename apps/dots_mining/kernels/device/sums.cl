// Prefix sums, three at a time, which lay out all the flat arrays.

#define CHUNK 32u  // As in levels.py.
#define LINE 8u    // The sums in a cache line. Reading all before writing any overlaps the reads.

typedef struct __attribute__((aligned(16))) {
    u32 count, extra;
    u64 room;
} Sum;

FUNCTION Sum plus(Sum a, Sum b) {
    Sum both = {a.count + b.count, a.extra + b.extra, a.room + b.room};
    return both;
}

FUNCTION Sum between(IN(Sum) sums, u32 begin, u32 end) {
    Sum a = sums[begin], b = sums[end];
    Sum rest = {b.count - a.count, b.extra - a.extra, b.room - a.room};
    return rest;
}

// Where one of several equal shares begins.
FUNCTION u32 share(u32 size, u32 number, u32 shares) { return (u32)((u64)size * number / shares); }

KERNEL sum_chunks(u32 n, IN(Sum) values, u32 size, u32 chunk, OUT(Sum) totals) {
    FOR_OWN(i);
    Sum total = {0, 0, 0};
    for (u32 at = i * chunk; at < min(size, i * chunk + chunk); at += LINE)
        UNROLLED for (u32 each = 0; each < LINE; ++each) {
            if (at + each < size) total = plus(total, values[at + each]);
        }
    totals[i] = total;
}

// Each value becomes the sum of those before it, and the total is put after them.
KERNEL scan_chunks(u32 n, OUT(Sum) values, u32 size, u32 chunk, IN(Sum) bases) {
    FOR_OWN(i);
    Sum total = {0, 0, 0}, line[LINE];
    if (i) total = bases[i];
    for (u32 at = i * chunk; at < min(size, i * chunk + chunk); at += LINE) {
        UNROLLED for (u32 each = 0; each < LINE; ++each)
            line[each] = values[min(at + each, size - 1)];
        UNROLLED for (u32 each = 0; each < LINE; ++each) {
            if (at + each >= size) break;
            values[at + each] = total;
            total = plus(total, line[each]);
        }
    }
    if (i == n - 1) values[size] = total;
}

// The longest range from `begin` that costs at most `most`, though never an empty one. Gives its
// end, as a count, and then its sums.
KERNEL fit(u32 n, IN(Sum) sums, u32 begin, u32 limit, u32 per_step, u32 per_count, u32 per_room,
           u64 most, OUT(Sum) answer) {
    FOR_OWN(i);
    u32 low = begin + 1, high = limit;
    while (low < high) {
        u32 end = high - (high - low) / 2;
        Sum sum = between(sums, begin, end);
        u64 cost = (u64)(end - begin) * per_step + (u64)sum.count * per_count + sum.room * per_room;
        if (cost <= most)
            low = end;
        else
            high = end - 1;
    }
    Sum end = {low, 0, 0};
    answer[0] = end;
    answer[1] = between(sums, begin, low);
}
