// Makes the first level from the rows: their prefix tree, and a list for each item.
//
// A node of the tree is named by a place in `items`: that of whichever row got to it first. So the
// rows serve as the item array, and no path is copied. With the rows "a b" and "a c", the nodes may
// be 0, 1 and 3, and `nodes` is then 0 1 0 3.
//
// Lists are made by a counting sort, which keeps the rows' order. Each work-item has a share of the
// rows, and its own counter for every item.

#define ROWS IN(u32) offsets, IN(u32) items, IN(u32) weights

// The rows that a walk of the tree has finished when it enters a node, and when it leaves.
typedef struct {
    u32 pre, post;
} Visit;

// Adds the nodes at one depth. `table` is an empty hash table of 2n places. A node's count has its
// rows as `room`.
KERNEL grow_tree(u32 n, ROWS, u32 depth, OUT(u32) table, OUT(u32) nodes, OUT(Count) counts) {
    FOR_OWN(i);
    u32 at = offsets[i] + depth;
    if (at >= offsets[i + 1]) return;
    u32 parent = depth ? nodes[at - 1] : 0;
    for (u32 place = mixed(mixed(0, parent), items[at]) % (2 * n);; place = (place + 1) % (2 * n)) {
        u32 holder = ATOMIC_CAS(table + place, 0u, at + 1), node = holder ? holder - 1 : at;
        if (items[node] == items[at] && (!depth || nodes[node - 1] == parent)) {
            nodes[at] = node;
            add_count(counts + node, weights[i], 1);
            return;
        }
    }
}

// A node's gap is the rows under its earlier siblings. `taken` has the root first.
KERNEL order_siblings(u32 n, IN(u32) offsets, IN(u32) nodes, IN(Count) counts, OUT(u32) taken,
                      OUT(u32) gaps) {
    FOR_OWN(i);
    for (u32 at = offsets[i], parent = 0; at < offsets[i + 1]; parent = nodes[at++] + 1)
        if (nodes[at] == at) gaps[at] = ATOMIC_ADD(taken + parent, counts[at].room);
}

// Sorts the rows as the walk meets them, and gives every item in a row the visit of its node.
KERNEL order_rows(u32 n, IN(u32) offsets, IN(u32) nodes, IN(Count) counts, IN(u32) gaps,
                  OUT(u32) taken, OUT(Visit) visits, OUT(u32) order) {
    FOR_OWN(i);
    u32 pre = 0, last = 0;
    for (u32 at = offsets[i]; at < offsets[i + 1]; last = nodes[at++] + 1) {
        pre += gaps[nodes[at]];
        Visit visit = {pre, pre + counts[nodes[at]].room};
        visits[at] = visit;
    }
    order[pre + ATOMIC_ADD(taken + last, 1u)] = i;
}

// What a list holds: each row up to the item, each whole row, the tree's paths, or its codes.
#define PREFIXES 0u
#define WHOLE_ROWS 1u
#define TREE_PATHS 2u
#define TREE_CODES 3u

#define LISTING ROWS, u32 rows, u32 kind, IN(Count) counts, IN(u32) order
#define COUNT_AT(at, row) (kind < TREE_PATHS ? weights[row] : counts[at].support)

// A counter has its elements as `count`, and their transactions as `extra`.
KERNEL size_lists(u32 n, LISTING, OUT(Sum) counters) {
    FOR_OWN(i);
    for (u32 rank = share(rows, i, n), stop = share(rows, i + 1, n); rank < stop; ++rank) {
        u32 row = kind == TREE_CODES ? order[rank] : rank;
        for (u32 at = offsets[row], end = offsets[row + 1]; at < end; ++at) {
            Sum element = {1, COUNT_AT(at, row), 0};
            OUT(Sum) counter = counters + items[at] * n + i;
            if (element.extra) *counter = plus(*counter, element);
        }
    }
}

KERNEL start_entries(u32 n, IN(u32) supports, u32 universal, IN(Sum) counters, u32 shares,
                     OUT(Entry) entries) {
    FOR_OWN(i);
    u32 start = counters[i * shares].count, length = counters[(i + 1) * shares].count - start;
    Entry entry = {i, supports[i], 0, n, n, universal, 0, 0, start, 0, length};
    entries[i] = entry;
}

// An element is a Path or a Code. For rows, `before` sums the counts of the elements before each.
// Those sums may wrap round, as only their differences are used.
KERNEL fill_lists(u32 n, LISTING, IN(Visit) visits, OUT(Sum) counters, OUT(Path) lists,
                  OUT(u32) before) {
    FOR_OWN(i);
    for (u32 rank = share(rows, i, n), stop = share(rows, i + 1, n); rank < stop; ++rank) {
        u32 row = kind == TREE_CODES ? order[rank] : rank;
        for (u32 begin = offsets[row], end = offsets[row + 1], at = begin; at < end; ++at) {
            Path path = {begin, (kind == WHOLE_ROWS ? end : at) - begin, COUNT_AT(at, row)};
            if (!path.count) continue;
            if (kind == TREE_CODES) path.begin = visits[at].pre, path.length = visits[at].post;
            Sum place = counters[items[at] * n + i], element = {1, path.count, 0};
            counters[items[at] * n + i] = plus(place, element);
            lists[place.count] = path;
            if (kind < TREE_PATHS) before[place.count] = place.extra;
        }
    }
}
