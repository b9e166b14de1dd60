// gpuFP-growth+. An entry's list is its part of the node array: paths in the item array.
//
// A path's items are places in the entry's class. A work-item takes one path, so a work-group runs
// along one list, or along several short ones. The other algorithms count their first level so too.

typedef struct {
    u32 begin, length, count;
} Path;

#define PATHS IN(Path) paths, IN(u32) items
#define FIRST_PATH(entry) (spans[entry].extra - spans[begin].extra)
#define PATH_OF(entry, i) paths[entries[entry].start + (i) - FIRST_PATH(entry)]

FUNCTION u32 owner_of_path(IN(Sum) spans, u32 begin, u32 end, u32 i) {
    u32 low = begin, high = end - 1;
    while (low < high) {
        u32 middle = high - (high - low) / 2;
        if (FIRST_PATH(middle) <= i)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

KERNEL count_paths(u32 n, BATCH, PATHS, OUT(Count) counts) {
    FOR_DEALT(i);
    u32 own = owner_of_path(spans, begin, end, i);
    Path path = PATH_OF(own, i);
    OUT(Count) pairs = counts + FIRST_PAIR(own);
    for (u32 at = path.begin; at < path.begin + path.length; ++at)
        add_count(pairs + items[at], path.count, 1);
}

// Moves past the next item that the projection keeps, and gives its new number, or else NONE.
FUNCTION u32 next_kept(Path* path, IN(u32) items, IN(u32) numbers) {
    while (path->length) {
        u32 number = numbers[items[path->begin++]];
        --path->length;
        if (number != NONE) return number;
    }
    return NONE;
}

FUNCTION u32 mixed(u32 hash, u32 number) {
    hash = (hash + number + 1) * 0x9e3779b1u;
    return hash ^ hash >> 15;
}

FUNCTION bool project_alike(Path a, Path b, IN(u32) items, IN(u32) numbers) {
    for (;;) {
        u32 number = next_kept(&a, items, numbers);
        if (number != next_kept(&b, items, numbers)) return false;
        if (number == NONE) return true;
    }
}

// Paths that project alike give their counts to whichever of them first takes a place in the
// entry's hash table. That place holds only its number, so there is nothing to wait for.
KERNEL merge_paths(u32 n, BATCH, PATHS, IN(u32) all_numbers, OUT(u32) tables, OUT(u32) merged) {
    FOR_OWN(i);
    u32 own = owner_of_path(spans, begin, end, i), kept = 0, hash = 0;
    IN(u32) numbers = all_numbers + FIRST_PAIR(own);
    Path path = PATH_OF(own, i), rest = path;
    for (u32 number; (number = next_kept(&rest, items, numbers)) != NONE; ++kept)
        hash = mixed(hash, number);
    if (!kept) return;
    u32 places = 2 * entries[own].length;
    OUT(u32) table = tables + 2 * (u64)FIRST_PATH(own);
    for (u32 at = hash % places;; at = at + 1 == places ? 0 : at + 1) {
        u32 holder = ATOMIC_CAS(table + at, 0u, i + 1);
        if (!holder || project_alike(path, PATH_OF(own, holder - 1), items, numbers)) {
            ATOMIC_ADD(merged + (holder ? holder - 1 : i), path.count);
            return;
        }
    }
}

// Writes the next item array and node array. A class's items take the same range as its lists.
KERNEL project_paths(u32 n, BATCH, PATHS, IN(u32) all_numbers, IN(u32) merged, IN(Sum) needs,
                     u32 target, OUT(u32) used, OUT(Entry) next, OUT(Path) new_paths,
                     OUT(u32) new_items) {
    FOR_DEALT(i);
    if (!merged[i]) return;
    u32 own = owner_of_path(spans, begin, end, i), kept = 0;
    IN(u32) numbers = all_numbers + FIRST_PAIR(own);
    Path path = PATH_OF(own, i), rest = path;
    while (next_kept(&rest, items, numbers) != NONE) ++kept;
    OUT(Entry) children = next + needs[own - begin].count;
    u32 first = children->start + ATOMIC_ADD(used + own - begin, kept);
    for (u32 depth = 0; depth < kept; ++depth) {
        u32 number = new_items[first + depth] = next_kept(&path, items, numbers);
        Path node = {first, target == ALL ? depth : kept, merged[i]};
        if (node.length && number < children->open)
            new_paths[children[number].start + ATOMIC_ADD(&children[number].length, 1u)] = node;
    }
}
