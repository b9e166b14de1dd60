/* Makes Kissat's whole state an image that can be saved, and loaded by another process.
 *
 * Loaded before Kissat, this takes the place of its allocator, and keeps all that it allocates at
 * one fixed address. It also takes the place of a test that Kissat makes before each decision,
 * where none of its state is on the stack. An image is written there, and the search goes on.
 */

#define _GNU_SOURCE
#include "kissat.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define BASE ((char *)0x200000000000)
#define CONTROL_BYTES 4096
#define STEP_BYTES ((size_t)1 << 24)
#define RETURNED_BYTES ((size_t)1 << 20) /* A free block this large goes back to the system. */

typedef struct block {
    size_t order; /* It has room for 2 to this power. */
    size_t size;  /* 0 if it is free. */
    struct block *next_free;
    size_t padding;
} block;

/* As Kissat has it. */
typedef struct {
    FILE *stream;
    bool close, reading, compressed;
    const char *path;
    uint64_t bytes;
} kissat_file;

typedef struct {
    char *top;
    void *solver;
    kissat_file proof;
    block *free[62];
} arena;

static arena *const heap = (arena *)BASE;
static char *mapped = BASE;

/* The start of the image's file. Its owner sets `wanted`, and writing it clears that. */
static volatile struct { uint64_t wanted, end, proof_bytes, active; } *control;
static FILE *image;
static bool (*is_reducing)(void *);
static void (*set_limits)(void *);
static void *as_loaded;

static void map_until(char *end) {
    if (end <= mapped)
        return;
    size_t size = (end - mapped + STEP_BYTES - 1) / STEP_BYTES * STEP_BYTES;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (mmap(mapped, size, PROT_READ | PROT_WRITE, flags, -1, 0) != mapped)
        _exit(1);
    mapped += size;
}

static block *after(block *each) { return (block *)((char *)(each + 1) + ((size_t)1 << each->order)); }

void *kissat_malloc(void *solver, size_t size) {
    if (!size)
        return NULL;
    size_t order = 4;
    while (((size_t)1 << order) < size)
        if (++order > 46)
            _exit(1);
    block *found = heap->free[order];
    if (found) {
        heap->free[order] = found->next_free;
    } else {
        found = (block *)heap->top;
        map_until(heap->top += sizeof(block) + ((size_t)1 << order));
        found->order = order;
    }
    found->size = size;
    return found + 1;
}

void kissat_free(void *solver, void *pointer, size_t size) {
    if (!pointer)
        return;
    block *freed = (block *)pointer - 1;
    if (((size_t)1 << freed->order) >= RETURNED_BYTES) {
        /* Only the pages that lie wholly within it, whatever their size on this host. */
        uintptr_t page = sysconf(_SC_PAGESIZE), start = ((uintptr_t)pointer + page - 1) / page * page;
        uintptr_t end = (uintptr_t)after(freed) / page * page;
        if (start < end)
            madvise((void *)start, end - start, MADV_DONTNEED);
    }
    freed->size = 0;
    freed->next_free = heap->free[freed->order];
    heap->free[freed->order] = freed;
}

void *kissat_realloc(void *solver, void *pointer, size_t old_size, size_t size) {
    block *old = pointer ? (block *)pointer - 1 : NULL;
    if (old && size && size <= ((size_t)1 << old->order) && size > old->size / 4) {
        old->size = size;
        return pointer;
    }
    void *moved = kissat_malloc(solver, size);
    if (old && size)
        memcpy(moved, pointer, old->size < size ? old->size : size);
    kissat_free(solver, pointer, old_size);
    return moved;
}

void *kissat_nalloc(void *solver, size_t count, size_t size) {
    return kissat_malloc(solver, count * size);
}

void *kissat_calloc(void *solver, size_t count, size_t size) {
    void *pointer = kissat_malloc(solver, count * size);
    return pointer ? memset(pointer, 0, count * size) : NULL;
}

void *kissat_nrealloc(void *solver, void *pointer, size_t old_count, size_t count, size_t size) {
    return kissat_realloc(solver, pointer, old_count * size, count * size);
}

void kissat_dealloc(void *solver, void *pointer, size_t count, size_t size) {
    kissat_free(solver, pointer, count * size);
}

char *kissat_strdup(void *solver, const char *text) {
    return strcpy(kissat_malloc(solver, strlen(text) + 1), text);
}

void kissat_freestr(void *solver, char *text) { kissat_free(solver, text, 0); }

/* After `dots_begin`. Returns what Kissat takes for a file. */
void *dots_open_proof(int descriptor) {
    if (!(heap->proof.stream = fdopen(descriptor, "ab")))
        _exit(1);
    return &heap->proof;
}

bool dots_flush_proof(void) {
    FILE *stream = heap->proof.stream;
    if (stream && (fflush(stream) || ferror(stream)))
        return false;
    control->proof_bytes = stream ? lseek(fileno(stream), 0, SEEK_END) : 0;
    return true;
}

bool kissat_reducing(kissat *solver) {
    control->active = solver->active;
    if (control->wanted) {
        heap->solver = solver;
        clearerr(image);
        fseek(image, CONTROL_BYTES, SEEK_SET);
        fwrite(heap, sizeof(arena), 1, image);
        for (block *each = (block *)(heap + 1); (char *)each < heap->top; each = after(each))
            fwrite(each, sizeof(block) + each->size, 1, image);
        control->end = fflush(image) || ferror(image) || !dots_flush_proof() ? 0 : ftell(image);
        __sync_synchronize();
        control->wanted = 0;
    }
    return dots_has_received() || is_reducing(solver);
}

/* Call just before a loaded solver searches. Its options may differ from the image's. */
void dots_carry_on(kissat *solver, int stable_option, void (*switch_mode)(kissat *)) {
    if (stable_option != 1 && solver->is_stable != (stable_option == 2))
        switch_mode(solver);
    size_t size = ((block *)solver - 1)->size;
    if (!(as_loaded = malloc(size)))
        _exit(1);
    memcpy(as_loaded, solver, size);
}

/* The last step in setting up a search. For a loaded solver, this undoes all of them. */
void kissat_init_limits(void *solver) {
    if (as_loaded)
        memcpy(solver, as_loaded, ((block *)solver - 1)->size);
    else
        set_limits(solver);
}

/* Call first. Returns the solver of the image in that file, or NULL if it has none. */
void *dots_begin(void *library, int descriptor) {
    is_reducing = dlsym(library, "kissat_reducing");
    set_limits = dlsym(library, "kissat_init_limits");
    control = mmap(NULL, CONTROL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (!is_reducing || control == MAP_FAILED || !(image = fdopen(descriptor, "r+b")))
        _exit(1);
    map_until((char *)(heap + 1));
    heap->top = (char *)(heap + 1);
    if (!control->end)
        return NULL;
    if (fseek(image, CONTROL_BYTES, SEEK_SET) || fread(heap, sizeof(arena), 1, image) != 1)
        _exit(1);
    map_until(heap->top);
    for (block *each = (block *)(heap + 1); (char *)each < heap->top; each = after(each))
        if (fread(each, sizeof(block), 1, image) != 1 ||
            fread(each + 1, 1, each->size, image) != each->size)
            _exit(1);
    return heap->solver;
}

/* For either solver. A loop in Python takes ten times as long. */
void dots_each(void (*take)(void *, int), void *solver, const int *literals, size_t count) {
    for (size_t index = 0; index < count; index++)
        take(solver, literals[index]);
}
