/* What CaDiCaL 1.9.5 calls while it searches: a Tracer, for its lemmas, and a Terminator.
 *
 * Those are C++ classes, so each is a struct that begins with its table of virtual functions.
 */

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef void (*method)(void);
typedef struct { const int *begin, *end; } vector;

/* These three are in _cadical_direct.py too. */
typedef struct { int *literals; size_t size, room; } clauses;
typedef struct { const method *methods; size_t longest, with_deleted, failed; clauses added, deleted; } tracer;
typedef struct { const method *methods; double deadline; } terminator;

static void ignore(void) {}

static void append(tracer *self, clauses *list, const vector *clause) {
    size_t size = clause->end - clause->begin;
    if (list->size + size >= list->room) {
        size_t room = 2 * (list->size + size) + 1024;
        int *moved = realloc(list->literals, room * sizeof(int));
        if (!moved) {
            self->failed = true;
            return;
        }
        list->literals = moved, list->room = room;
    }
    if (size)
        memcpy(list->literals + list->size, clause->begin, size * sizeof(int));
    list->size += size;
    list->literals[list->size++] = 0;
}

static void add_derived(tracer *self, uint64_t id, bool is_redundant, const vector *clause) {
    if ((size_t)(clause->end - clause->begin) <= self->longest)
        append(self, &self->added, clause);
}

/* A clause that is not redundant may be the input's, which others need, or may be restored. */
static void delete_clause(tracer *self, uint64_t id, bool is_redundant, const vector *clause) {
    if (self->with_deleted && is_redundant && clause->end - clause->begin > 1)
        append(self, &self->deleted, clause);
}

static void destroy(tracer *self) {
    free(self->added.literals);
    free(self->deleted.literals);
    self->added = self->deleted = (clauses){0};
}

static bool is_time_up(terminator *self) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9 >= self->deadline;
}

const method dots_tracer_methods[] = {
    (method)destroy, (method)destroy, ignore, (method)add_derived, (method)delete_clause,
    ignore, ignore, ignore, ignore, ignore, ignore, ignore, ignore, ignore, ignore, ignore, ignore,
};
const method dots_terminator_methods[] = {ignore, ignore, (method)is_time_up};
