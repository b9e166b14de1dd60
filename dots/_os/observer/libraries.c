/* The shared libraries of this process, which the loader opens without any wrapper.
 *
 * A worker preloads the observer, so that all of them call the wrappers. A main program has started
 * by the time that it needs observing. There the wrappers' addresses are written into each
 * library's table of imported functions.
 */
#include "observer.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

extern struct wrapper __start_dots_wrappers[], __stop_dots_wrappers[];
static struct code {
    char *start, *end;
} python, hdf5[8], calendars[8]; /* Each wheel has an HDF5 of its own. */
static size_t hdf5_count, calendar_count;
static char *in_python;
static int is_preloaded;
static unsigned long long loads;
static text known[4096]; /* By the addresses of their names, plus their own. */
static size_t known_count;

int is_in_python(char *address) { return python.start <= address && address < python.end; }

static int is_among(struct code *codes, size_t count, char *address) {
    for (struct code *each = codes; each < codes + count; each++)
        if (each->start <= address && address < each->end) return 1;
    return 0;
}

int is_in_hdf5(char *address) { return is_among(hdf5, hdf5_count, address); }

/* Whether the code is NumPy's or SQLite's, which ask for the time only when their user does. */
int keeps_calendar(char *address) { return is_among(calendars, calendar_count, address); }

static void redirect(char *base, ElfW(Rela) * each, size_t bytes, ElfW(Sym) * symbols, text names) {
    for (ElfW(Rela) *end = each + bytes / sizeof *each; each < end; each++) {
        ElfW(Sym) *symbol = symbols + ELF64_R_SYM(each->r_info);
        int kind = ELF64_R_TYPE(each->r_info);
        int imports = kind == R_X86_64_JUMP_SLOT || kind == R_X86_64_GLOB_DAT ||
                      kind == R_AARCH64_JUMP_SLOT || kind == R_AARCH64_GLOB_DAT;
        if (!imports || symbol->st_shndx != SHN_UNDEF) continue;
        for (struct wrapper *ours = __start_dots_wrappers; ours < __stop_dots_wrappers; ours++) {
            if (strcmp(ours->name, names + symbol->st_name)) continue;
            uintptr_t place = (uintptr_t)base + each->r_offset, page = getpagesize();
            if (!mprotect((void *)(place / page * page), page, PROT_READ | PROT_WRITE))
                *(void **)place = ours->function;
        }
    }
}

static void put_wrappers_into(char *base, ElfW(Dyn) * entry) {
    uintptr_t values[DT_NUM] = {0};
    for (; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag < DT_NUM) values[entry->d_tag] = entry->d_un.d_val;
    if (values[DT_SYMTAB] < (uintptr_t)base) return; /* The kernel's own, which imports nothing. */
    void *symbols = (void *)values[DT_SYMTAB], *names = (void *)values[DT_STRTAB];
    redirect(base, (void *)values[DT_JMPREL], values[DT_PLTRELSZ], symbols, names);
    redirect(base, (void *)values[DT_RELA], values[DT_RELASZ], symbols, names);
}

static int is_new(struct dl_phdr_info *library) {
    text mark = library->dlpi_name + library->dlpi_addr;
    for (size_t index = 0; index < known_count; index++)
        if (known[index] == mark) return 0;
    if (known_count < COUNT(known)) known[known_count++] = mark;
    return 1;
}

static int see_library(struct dl_phdr_info *library, size_t size, void *is_first) {
    if (*(int *)is_first && library->dlpi_adds == loads) return 1;
    *(int *)is_first = 0, loads = library->dlpi_adds;
    if (!is_new(library)) return 0;
    int is_direct = strstr(library->dlpi_name, "/liburing") != NULL; /* It bypasses libc. */
    for (const ElfW(Phdr) *part = library->dlpi_phdr;
         part < library->dlpi_phdr + library->dlpi_phnum; part++) {
        char *start = (char *)library->dlpi_addr + part->p_vaddr, *end = start + part->p_memsz;
        int is_code = part->p_type == PT_LOAD && part->p_flags & PF_X;
        if (is_code && start <= in_python && in_python < end) python = (struct code){start, end};
        if (is_code && strstr(library->dlpi_name, "/libhdf5") && hdf5_count < COUNT(hdf5))
            hdf5[hdf5_count++] = (struct code){start, end};
        if (is_code && calendar_count < COUNT(calendars) &&
            (strstr(library->dlpi_name, "/_multiarray_umath") || strstr(library->dlpi_name, "sqlite3")))
            calendars[calendar_count++] = (struct code){start, end};
        if (part->p_type == PT_NOTE)
            is_direct |= memmem(start, part->p_memsz, "\4\0\0\0Go\0\0", 8) != NULL;
        if (part->p_type == PT_DYNAMIC && !is_preloaded && start != (char *)_DYNAMIC)
            put_wrappers_into((char *)library->dlpi_addr, (void *)start);
    }
    if (strchr(library->dlpi_name, '/')) seen(LOAD, 0, AT_FDCWD, library->dlpi_name);
    if (is_direct) {
        char words[NAME_MAX + 16];
        snprintf(words, sizeof words, "what %s reads", basename(library->dlpi_name));
        manner |= STAYS, note(UNSEEN, words), manner &= ~STAYS;
    }
    return 0;
}

/* Logs those that are new. */
EXPORTED void dots_see_libraries(void) {
    int is_first = 1;
    if (!in_python) {
        in_python = dlsym(RTLD_DEFAULT, "PyOS_FSPath");
        is_preloaded = dlsym(RTLD_DEFAULT, "opendir") != find_real("opendir") &&
                       dlsym(dlopen(NULL, RTLD_LAZY), "dots_begin");
    }
    dl_iterate_phdr(see_library, &is_first);
}
