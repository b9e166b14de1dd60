/* Lets Kissat trade learned clauses while it searches, for which it has no interface.
 *
 * This takes the place of its step that learns a clause, and of its step that reduces them. Clauses
 * cross a socket in the input's numbers, each with a 0 after it. Kissat only ever changes a formula
 * so that each of its models stays one, so what follows from it may be added at any time.
 */

#define _GNU_SOURCE
#include "kissat.h"
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/socket.h>

#define ROUND_CONFLICTS 250
#define ROUND_LITERALS 1500 /* What it offers in a round. The limit on glue follows from this. */
#define MOST_GLUE 8
#define MOST_LITERALS 40
#define MESSAGE_LITERALS 16384 /* As in _kissat.py. */
#define TAKEN_GLUE 4
#define UNSATISFIABLE 20

static void (*learn)(kissat *), (*backtrack)(kissat *), (*add_unit)(kissat *, unsigned);
static unsigned (*add_clause)(kissat *, unsigned glue);
static int (*reduce)(kissat *);

static int peer = -1, variables;
static size_t conflicts, glue_limit = 4, units_offered;
static int offer[ROUND_LITERALS], received[MESSAGE_LITERALS];
static size_t offered, wanted_room;
static ssize_t received_bytes;

/* Whether `kissat` is the true layout, as far as a solver of the clause (3, -1, 2) shows. */
static bool layout_fits(void *library) {
    kissat *(*init)(void) = dlsym(library, "kissat_init");
    void (*add)(kissat *, int) = dlsym(library, "kissat_add");
    void (*release)(kissat *) = dlsym(library, "kissat_release");
    kissat *solver = init();
    add(solver, 3), add(solver, -1), add(solver, 2);
    bool fits = COUNT(solver->clause) == 3 && COUNT(solver->originals) == 3 &&
                COUNT(solver->variables) == 4 && solver->clause.begin[1] == 3;
    add(solver, 0), add(solver, -2), add(solver, 0);
    fits = fits && COUNT(solver->units) == 1 && solver->units.begin[0] == -2 &&
           solver->originals.begin[1] == 1 && solver->variables.begin[2].literal == 4 &&
           solver->variables.begin[2].is_known && !solver->variables.begin[2].is_eliminated &&
           solver->values[4] < 0 && solver->flags[0] & ACTIVE && !(solver->flags[2] & ACTIVE);
    release(solver);
    return fits;
}

/* After `dots_begin`. With a negative descriptor it trades nothing. */
void dots_trade(void *library, int descriptor, int input_variables) {
    learn = dlsym(library, "kissat_learn_clause");
    reduce = dlsym(library, "kissat_reduce");
    backtrack = dlsym(library, "kissat_backtrack_propagate_and_flush_trail");
    add_unit = dlsym(library, "kissat_learned_unit");
    add_clause = dlsym(library, "kissat_new_redundant_clause");
    variables = input_variables;
    if (descriptor >= 0 && layout_fits(library))
        peer = descriptor;
}

/* Kissat adds variables of its own, which mean nothing to the others. */
static bool is_input(kissat *solver, int literal) {
    int variable = abs(literal);
    return variable && variable <= variables && (size_t)variable < COUNT(solver->variables) &&
           !solver->variables.begin[variable].is_its_own;
}

static void offer_clause(kissat *solver) {
    size_t size = COUNT(solver->clause), at = offered;
    if (size < 2 || size > MOST_LITERALS || COUNT(solver->levels) > glue_limit)
        return;
    wanted_room += size + 1;
    if (at + size >= ROUND_LITERALS)
        return;
    for (unsigned *each = solver->clause.begin; each < solver->clause.end; each++) {
        int original = solver->originals.begin[*each / 2];
        if (!is_input(solver, original))
            return;
        offer[at++] = *each & 1 ? -original : original;
    }
    offer[at++] = 0;
    offered = at;
}

static void end_round(kissat *solver) {
    if (offered) /* If the socket is full, they are lost. */
        send(peer, offer, offered * sizeof(int), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (wanted_room > ROUND_LITERALS && glue_limit > 2)
        glue_limit--;
    else if (wanted_room < ROUND_LITERALS / 2 && glue_limit < MOST_GLUE)
        glue_limit++;
    offered = wanted_room = 0;
    while (units_offered < COUNT(solver->units) && offered + 2 <= ROUND_LITERALS / 2) {
        int unit = solver->units.begin[units_offered++];
        if (is_input(solver, unit))
            offer[offered++] = unit, offer[offered++] = 0;
    }
    if (received_bytes <= 0)
        received_bytes = recv(peer, received, sizeof received, MSG_DONTWAIT);
}

void kissat_learn_clause(kissat *solver) {
    if (peer >= 0) {
        offer_clause(solver);
        if (!(conflicts++ % ROUND_CONFLICTS))
            end_round(solver);
    }
    learn(solver);
}

bool dots_has_received(void) { return received_bytes > 0; }

/* With no decision made. Returns false if the clause is falsified. */
static bool take(kissat *solver, const int *begin, const int *end) {
    unsigned kept[MOST_LITERALS], size = 0;
    if (end - begin > MOST_LITERALS)
        return true;
    for (const int *each = begin; each < end; each++) {
        if (!is_input(solver, *each))
            return true;
        input_variable known = solver->variables.begin[abs(*each)];
        if (!known.is_known || known.is_eliminated)
            return true;
        unsigned literal = known.literal ^ (*each < 0);
        if (solver->values[literal] < 0)
            continue;
        if (solver->values[literal] || !(solver->flags[literal / 2] & ACTIVE))
            return true;
        for (unsigned index = 0; index < size; index++)
            if (kept[index] / 2 == literal / 2)
                return true;
        kept[size++] = literal;
    }
    if (size == 1) {
        add_unit(solver, kept[0]);
    } else if (size) {
        unsigneds own = solver->clause;
        solver->clause = (unsigneds){kept, kept + size, kept + size};
        add_clause(solver, size - 1 < TAKEN_GLUE ? size - 1 : TAKEN_GLUE);
        solver->clause = own;
    }
    return size;
}

/* Kissat is told to reduce whenever clauses wait. It propagates after this. */
int kissat_reduce(kissat *solver) {
    if (!dots_has_received())
        return reduce(solver);
    backtrack(solver);
    for (; received_bytes > 0; received_bytes = recv(peer, received, sizeof received, MSG_DONTWAIT)) {
        const int *begin = received, *end = received + received_bytes / sizeof(int);
        for (const int *each = begin; each < end; each++) {
            if (*each)
                continue;
            if (!take(solver, begin, each))
                return UNSATISFIABLE;
            begin = each + 1;
        }
    }
    return 0;
}
