/* The system calls that the filter stops, and the events that each of them makes.
 *
 * A call is seen before it runs, so whether it will work is judged from what is at its path.
 */
#include "observer.h"

#if FILTERS
#include <elf.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/uio.h>

/* Older headers lack these. */
enum { IO_URING_SETUP = 425, MOVE_MOUNT = 429, OPENAT2 = 437, FACCESSAT2 = 439, STATX = 332 };
enum { EXECVEAT = 322 };
enum { ALLOW_SPECULATION = 4, WITH_LISTENER = 8, WAIT_KILLABLY = 32, NOTIFY = 0x7fc00000 };
enum { SET_THREAD_AREA_32 = 243, POLLED_BY_KERNEL = 2 };

/* clang-format off */
enum meaning {
    OPENS, OPENS_AS_TOLD, CREATES, LOOKS, ASKS, RESOLVES, ENTERS, LISTS, RUNS, REMOVES, MAKES_FOLDER, WRITES,
    UPDATES, MOVES, LINKS, SYMLINKS, CONNECTS, LISTENS, SHARES_MEMORY, MAKES_RING, HIDES_PATHS, TRACES,
};

/* The places of its arguments, counted from 1. */
static const struct call {
    short number;
    char meaning, folder, path, detail, other_folder, other_path;
} CALLS[] = {
    {SYS_openat, OPENS, 1, 2, 3}, {SYS_open, OPENS, 0, 1, 2}, {OPENAT2, OPENS_AS_TOLD, 1, 2, 3},
    {SYS_creat, CREATES, 0, 1},
    {SYS_newfstatat, LOOKS, 1, 2}, {STATX, LOOKS, 1, 2}, {SYS_stat, LOOKS, 0, 1},
    {SYS_lstat, LOOKS, 0, 1}, {SYS_getxattr, LOOKS, 0, 1}, {SYS_lgetxattr, LOOKS, 0, 1},
    {SYS_listxattr, LOOKS, 0, 1}, {SYS_llistxattr, LOOKS, 0, 1},
    {SYS_access, ASKS, 0, 1, 2}, {SYS_faccessat, ASKS, 1, 2, 3}, {FACCESSAT2, ASKS, 1, 2, 3},
    {SYS_statfs, ASKS, 0, 1},
    {SYS_readlink, RESOLVES, 0, 1}, {SYS_readlinkat, RESOLVES, 1, 2}, {SYS_chdir, ENTERS, 0, 1},
    {SYS_fchdir, ENTERS},
    {SYS_getdents64, LISTS, 1}, {SYS_getdents, LISTS, 1},
    {SYS_execve, RUNS, 0, 1}, {EXECVEAT, RUNS, 1, 2},
    {SYS_unlink, REMOVES, 0, 1}, {SYS_unlinkat, REMOVES, 1, 2}, {SYS_rmdir, REMOVES, 0, 1},
    {SYS_mkdir, MAKES_FOLDER, 0, 1}, {SYS_mkdirat, MAKES_FOLDER, 1, 2},
    {SYS_mknod, WRITES, 0, 1}, {SYS_mknodat, WRITES, 1, 2}, {SYS_utimensat, WRITES, 1, 2},
    {SYS_utime, WRITES, 0, 1}, {SYS_utimes, WRITES, 0, 1}, {SYS_truncate, UPDATES, 0, 1},
    {SYS_chmod, ASKS, 0, 1, 2}, {SYS_fchmodat, ASKS, 1, 2, 3},
    {SYS_rename, MOVES, 0, 2, 0, 0, 1}, {SYS_renameat, MOVES, 3, 4, 0, 1, 2},
    {SYS_renameat2, MOVES, 3, 4, 0, 1, 2},
    {SYS_link, LINKS, 0, 2, 0, 0, 1}, {SYS_linkat, LINKS, 3, 4, 0, 1, 2},
    {SYS_symlink, SYMLINKS, 0, 2, 0, 0, 1}, {SYS_symlinkat, SYMLINKS, 2, 3, 0, 0, 1},
    {SYS_connect, CONNECTS}, {SYS_listen, LISTENS},
    {SYS_shmget, SHARES_MEMORY}, {IO_URING_SETUP, MAKES_RING},
    {SYS_chroot, HIDES_PATHS}, {SYS_pivot_root, HIDES_PATHS}, {SYS_mount, HIDES_PATHS},
    {MOVE_MOUNT, HIDES_PATHS}, {SYS_setns, HIDES_PATHS}, {SYS_open_by_handle_at, HIDES_PATHS},
    {SYS_ptrace, TRACES},
};
/* clang-format on */

static const struct call *call_of(long number) {
    for (const struct call *each = CALLS; each < CALLS + COUNT(CALLS); each++)
        if (each->number == number) return each;
    return NULL;
}

int is_watched(long number) { return call_of(number) != NULL; }

#define FETCH(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF(test, value, then, otherwise) BPF_JUMP(BPF_JMP | test | BPF_K, value, then, otherwise)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
/* This is how libc asks about an open descriptor, whose opening has been seen. */
#define SPARE_FSTAT(number, flags)                                                        \
    IF(BPF_JEQ, number, 0, 6), FETCH(args[0]), IF(BPF_JEQ, (uint32_t)AT_FDCWD, 3, 0),     \
        FETCH(args[flags]), IF(BPF_JSET, AT_EMPTY_PATH, 0, 1), RETURN(SECCOMP_RET_ALLOW), \
        RETURN(NOTIFY)

int install_filter(void) {
    /* clang-format off */
    static const struct sock_filter START[] = {
        FETCH(arch), IF(BPF_JEQ, AUDIT_ARCH_X86_64, 4, 0),
        /* Each 32-bit program makes this call as it starts. */
        FETCH(nr), IF(BPF_JEQ, SET_THREAD_AREA_32, 0, 1), RETURN(NOTIFY), RETURN(SECCOMP_RET_ALLOW),
        FETCH(nr), SPARE_FSTAT(SYS_newfstatat, 3), SPARE_FSTAT(STATX, 2),
    };
    /* clang-format on */
    struct sock_filter steps[COUNT(START) + COUNT(CALLS) + 2],
        *next = mempcpy(steps, START, sizeof START);
    for (size_t index = 0; index < COUNT(CALLS); index++)
        *next++ = (struct sock_filter)IF(BPF_JEQ, CALLS[index].number, COUNT(CALLS) - index, 0);
    *next++ = (struct sock_filter)RETURN(SECCOMP_RET_ALLOW);
    *next++ = (struct sock_filter)RETURN(NOTIFY);
    struct sock_fprog program = {COUNT(steps), steps};
    int flags = WITH_LISTENER | ALLOW_SPECULATION;
    int descriptor = direct(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | WAIT_KILLABLY, &program);
    if (descriptor < 0 && errno == EINVAL) /* Before Linux 5.19. */
        descriptor = direct(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    return descriptor;
}

static void name_of_caller(char name[32]) {
    char path[48];
    sprintf(path, "/proc/%d/comm", subject ?: getpid());
    int file = direct(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    long length = read(file, name, 31);
    name[length > 0 ? length - 1 : 0] = 0, close(file);
}

void note_unseen(text reason) {
    char name[32], words[128];
    name_of_caller(name);
    if (name[0])
        snprintf(words, sizeof words, "what %s reads, as it %s", name, reason), note(UNSEEN, words);
}

static long fetch(uint64_t address, void *out, size_t size) {
    struct iovec ours = {out, size}, theirs = {(void *)address, size};
    long length = process_vm_readv(subject ?: getpid(), &ours, 1, &theirs, 1, 0);
    if (length < 0 && errno != EFAULT && errno != ESRCH) note_unseen("keeps its memory private");
    return length;
}

/* Only the socket knows its port, so this borrows it from the subprocess. */
static void see_server(int descriptor) {
    enum { PIDFD_OPEN = 434, PIDFD_GETFD = 438 };
    char path[48], status[512] = "";
    sprintf(path, "/proc/%d/status", subject);
    int file = direct(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    text group = read(file, status, sizeof status - 1) > 0 ? strstr(status, "\nTgid:") : NULL;
    int process = direct(PIDFD_OPEN, group ? atoi(group + strlen("\nTgid:")) : subject, 0);
    int socket = direct(PIDFD_GETFD, process, descriptor, 0);
    listened(socket), close(socket), close(process), close(file);
}

/* Piece by piece, since the next page may not be there. An empty text stands for none. */
static text fetch_text(uint64_t address, char *out) {
    for (long at = 0, length; address && at < PATH_MAX; at += length) {
        long size = 4096 - (address + at) % 4096, wanted = at ? PATH_MAX - at : 256;
        if ((length = fetch(address + at, out + at, size < wanted ? size : wanted)) <= 0) break;
        if (memchr(out + at, 0, length)) return out;
    }
    return "";
}

static int has_folder(struct use *use) {
    struct stat status;
    char *slash = strrchr(use->path, '/');
    while (slash > use->path && !slash[1]) *slash = 0, slash = strrchr(use->path, '/');
    if (!slash || slash == use->path) return 1;
    *slash = 0;
    int found = status_of(use->path, &status, 0);
    if (found) *slash = '/'; /* If not, the call rests on that folder's being missing. */
    return found;
}

static void see_look(int folder, text name, int flags) {
    struct use use;
    struct stat status;
    begin(&use, folder, name);
    if (!use.path[0]) return;
    int found = status_of(use.path, &status, AT_SYMLINK_NOFOLLOW);
    int link = found && S_ISLNK(status.st_mode);
    if (link) found = status_of(use.path, &status, 0);
    if (found) describe(&use, &status);
    if (link) after(&use, RESOLVE);
    use.event.flags |= flags;
    after(&use, PROBE);
}

static enum verdict see_open(int folder, text name, int flags) {
    struct use use;
    before(&use, folder, name);
    int mode = use.event.mode, creates = flags & O_CREAT;
    opened(&use, flags, -1, mode ? !(creates && flags & O_EXCL) : creates && has_folder(&use));
    return mode && !S_ISREG(mode) && !S_ISDIR(mode) ? MAY_BLOCK : GO_ON;
}

/* The kernel itself opens a script's interpreter, and a program's loader. */
static void see_interpreter(text path, int depth) {
    union {
        char line[PATH_MAX];
        Elf64_Ehdr header;
    } head;
    Elf64_Phdr part;
    text name = NULL;
    int file = direct(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    long length = read(file, &head, 256);
    if (length > 2 && !memcmp(head.line, "#!", 2)) {
        head.line[length] = 0;
        char *start = head.line + 2 + strspn(head.line + 2, " \t");
        start[strcspn(start, " \t\n")] = 0, name = start;
    } else if (length >= (long)sizeof head.header && !memcmp(head.line, ELFMAG "\2", 5)) {
        for (long index = 0, count = head.header.e_phnum, at = head.header.e_phoff;
             !name && index < count; index++)
            if (pread(file, &part, sizeof part, at + index * sizeof part) == sizeof part &&
                part.p_type == PT_INTERP &&
                (length = pread(file, head.line, 255, part.p_offset)) > 0)
                head.line[length] = 0, name = head.line;
    }
    close(file);
    if (name) seen(READ, 0, AT_FDCWD, name);
    if (name && name[0] == '/' && depth < 4) see_interpreter(name, depth + 1);
}

static enum verdict see_run(int folder, text name, int restricted) {
    struct use use;
    before(&use, folder, name), after(&use, RUN);
    if (!S_ISREG(use.event.mode)) return GO_ON;
    see_interpreter(use.path, 0);
    return restricted && gains_rights(use.path) ? (note(REFUSED, use.path), DENY) : GO_ON;
}

static void see_move(int from, text old, int folder, text name) {
    struct use source, target;
    before(&source, from, old), before(&target, folder, name);
    after(&source, REMOVE);
    if (source.event.mode) after(&target, MOVE);
    if (S_ISDIR(source.event.mode)) forget_folders();
}

/* Node has a ring that only waits for sockets. The one for files is polled by the kernel. */
static void see_ring(uint64_t settings) {
    uint32_t fields[3] = {0, 0, POLLED_BY_KERNEL};
    char link[48], program[PATH_MAX] = "";
    sprintf(link, "/proc/%d/exe", subject ?: getpid());
    direct(SYS_readlinkat, AT_FDCWD, link, program, PATH_MAX - 1);
    fetch(settings, fields, sizeof fields);
    if (strcmp(basename(program), "node") || fields[2] & POLLED_BY_KERNEL)
        note_unseen("uses io_uring");
}

static enum verdict see(const struct call *call, const uint64_t *arguments, int restricted) {
#define GIVEN(place, otherwise) (call->place ? arguments[call->place - 1] : (otherwise))
    char room[PATH_MAX], other_room[PATH_MAX];
    text name = fetch_text(GIVEN(path, 0), room),
         old = fetch_text(GIVEN(other_path, 0), other_room);
    int folder = GIVEN(folder, AT_FDCWD), from = GIVEN(other_folder, AT_FDCWD);
    uint64_t detail = GIVEN(detail, 0);
    struct sockaddr_storage address;
    struct use use;
    /* clang-format off */
    switch (call->meaning) {
        case OPENS_AS_TOLD: fetch(detail, &detail, sizeof detail); /* Falls through. */
        case OPENS: return see_open(folder, name, detail);
        case CREATES: return see_open(folder, name, O_WRONLY | O_CREAT | O_TRUNC);
        case RUNS: return see_run(folder, name, restricted);
        case LOOKS: see_look(folder, name, 0); break;
        case ASKS: see_look(folder, name, detail ? RIGHTS_ONLY : TYPE_ONLY); break;
        case RESOLVES: seen(RESOLVE, GLANCE, folder, name); break;
        case ENTERS: seen(RESOLVE, 0, folder, name), forget_folders(); break;
        case LISTS: seen(LIST, 0, folder, "."); break;
        case REMOVES: seen(REMOVE, 0, folder, name); break;
        case WRITES: seen(WRITE, 0, folder, name); break;
        case UPDATES: seen(UPDATE, 0, folder, name); break;
        case MOVES: see_move(from, old, folder, name); break;
        case LINKS: seen(READ, 0, from, old), seen(WRITE, 0, folder, name); break;
        case SYMLINKS: linked(folder, name, old); break;
        case MAKES_FOLDER: before(&use, folder, name), made_folder(&use, !use.event.mode && has_folder(&use)); break;
        case MAKES_RING: see_ring(arguments[1]); break;
        case HIDES_PATHS: note_unseen("has a file system of its own"); break;
        case SHARES_MEMORY: if ((key_t)arguments[0]) note(UNSEEN, "what is in shared memory"); break;
        case LISTENS: subject ? see_server(arguments[0]) : listened(arguments[0]); break;
        case CONNECTS:
            if ((socklen_t)arguments[2] <= sizeof address && fetch(arguments[1], &address, (socklen_t)arguments[2]) >= 2)
                connected(subject ? -1 : (int)arguments[0], (struct sockaddr *)&address, arguments[2]);
            return MAY_BLOCK;
    }
    /* clang-format on */
    return GO_ON;
}

enum verdict see_call(long number, const uint64_t *arguments, int restricted) {
    const struct call *call = call_of(number);
    int error = errno;
    enum verdict verdict = call ? see(call, arguments, restricted) : GO_ON;
    errno = error;
    return verdict;
}

#else
int install_filter(void) { return -1; }
#endif
