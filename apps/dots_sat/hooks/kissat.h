/* The fields of Kissat 4.0's solver that DOTS uses, where python-sat's 64-bit build has them. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(stack) ((size_t)((stack).end - (stack).begin))
#define ACTIVE 1

/* Its own literals are twice a variable, and one more if negative. */
typedef struct { unsigned *begin, *end, *limit; } unsigneds;
typedef struct { int *begin, *end, *limit; } ints;
typedef struct { unsigned literal; bool is_its_own, is_known, is_eliminated; } input_variable;

typedef struct {
    char skipped_0[5];
    bool is_stable; /* Which of its two modes it is in. */
    char skipped_1[0x30 - 6];
    unsigned active; /* The variables that it has neither fixed nor eliminated. */
    ints originals; /* The input's literal for each of its variables. */
    ints units;     /* In the input's numbers. */
    struct { input_variable *begin, *end, *limit; } variables;
    char skipped_2[0xb8 - 0x80];
    uint32_t *flags;
    char skipped_3[0xc8 - 0xc0];
    signed char *values;
    char skipped_4[0x250 - 0xd0];
    unsigneds levels; /* Of the clause that it has just learned. Their number is its glue. */
    char skipped_5[0x300 - 0x268];
    unsigneds clause;
} kissat;

bool dots_has_received(void);
