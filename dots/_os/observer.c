/* Preloaded into slots and their subprocesses, to log which paths they use.
 *
 * Each wrapper makes the real call unchanged, and keeps its errno. The log is shared memory, so no
 * descriptor stays open, and a process that cannot reach the log runs as if this were absent.
 * dots/_footprints/native.py reads it, and events.py there explains the operations.
 */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { READ = 1, LIST, PROBE, UPDATE, TRY, WRITE, MOVE, APPEND, REMOVE, GLOB, RESOLVE, SYMLINK };
enum { TARGET = 13, CONNECT, START, EXEC, SPAWN };
enum { RELATIVE = 1, FOREIGN = 2, JUST_CHANGED = 4 };
enum { LOG_BYTES = 32 << 20 };

struct event {
    uint16_t length, flags, op, mode;
    int64_t number, inode, size, modified, changed; /* The number is a descriptor or a pid. */
};

struct log {
    uint64_t used; /* Past the end once anything is lost. */
    pid_t slot;
    pthread_mutex_t lock;
    char folder[PATH_MAX];
    char skipped[PATH_MAX]; /* Prefixes, each ended by a zero. */
    char events[];
};
#define ROOM (LOG_BYTES - sizeof(struct log))

static struct log *shared;
static __thread __attribute__((tls_model("initial-exec"))) int muted, writing;

/* A call under way. Its path is empty if it is not to be logged. */
struct use {
    struct event event;
    char path[PATH_MAX];
};

static int lock(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2; /* Its holder may have been stopped. */
    int error = pthread_mutex_timedlock(&shared->lock, &deadline);
    return error == EOWNERDEAD ? !pthread_mutex_consistent(&shared->lock) : !error;
}

static void append(struct event *event, const char *path) {
    event->length = strlen(path);
    if (getpid() != shared->slot) event->flags |= FOREIGN;
    if (shared->used > ROOM) return;
    if (writing++ || !lock()) { /* The first is a signal handler's doing. */
        shared->used = ROOM + 1;
    } else {
        uint64_t at = shared->used, end = at + sizeof *event + event->length;
        if (end <= ROOM) {
            memcpy(shared->events + at, event, sizeof *event);
            memcpy(shared->events + at + sizeof *event, path, event->length);
        }
        __sync_bool_compare_and_swap(&shared->used, at, end);
        pthread_mutex_unlock(&shared->lock);
    }
    writing--;
}

static int is_skipped(const char *path) {
    for (const char *each = shared->skipped; *each; each += strlen(each) + 1)
        if (!strncmp(path, each, strlen(each))) return 1;
    return 0;
}

static void begin(struct use *use, int folder, const char *name) {
    use->event = (struct event){.number = -1};
    use->path[0] = 0;
    if (!shared || muted || !name || !name[0] || (name[0] == '/' && is_skipped(name))) return;
    int error = errno;
    long length = 0;
    if (name[0] != '/' && folder == AT_FDCWD) {
        length = syscall(SYS_getcwd, use->path, PATH_MAX) - 1;
        if (length > 0 && !strcmp(use->path, shared->folder)) use->event.flags = RELATIVE;
    } else if (name[0] != '/') {
        char link[32];
        snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
        length = syscall(SYS_readlinkat, AT_FDCWD, link, use->path, PATH_MAX);
    }
    if (length >= 0 && length + strlen(name) + 2 <= PATH_MAX) {
        if (length) use->path[length++] = '/';
        strcpy(use->path + length, name);
        if (is_skipped(use->path)) use->path[0] = 0;
    } else {
        use->path[0] = 0;
        if (length >= 0 && strlen(name) < 1024) shared->used = ROOM + 1;
    }
    errno = error;
}

static int64_t nanoseconds(struct timespec time) { return time.tv_sec * 1000000000 + time.tv_nsec; }

static void describe(struct use *use, const struct stat *status) {
    struct event *event = &use->event;
    event->mode = status->st_mode, event->inode = status->st_ino, event->size = status->st_size;
    event->modified = nanoseconds(status->st_mtim), event->changed = nanoseconds(status->st_ctim);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now); /* The clock of files' times. */
    int64_t tick = status->st_ctim.tv_nsec ? 0 : 2000000000;
    if (llabs(nanoseconds(now) - event->changed) <= tick) event->flags |= JUST_CHANGED;
}

static void look(struct use *use) {
    struct stat status;
    int error = errno;
    if (use->path[0] && !syscall(SYS_newfstatat, AT_FDCWD, use->path, &status, 0))
        describe(use, &status);
    errno = error;
}

static void before(struct use *use, int folder, const char *name) {
    begin(use, folder, name);
    look(use);
}

static void after(struct use *use, int op) {
    int error = errno;
    use->event.op = op;
    if (use->path[0]) append(&use->event, use->path);
    errno = error;
}

static void seen(int op, int folder, const char *name) {
    struct use use;
    before(&use, folder, name);
    after(&use, op);
}

static void opened(struct use *use, int flags, int descriptor) {
    int access = flags & O_ACCMODE, op = UPDATE;
    use->event.number = descriptor;
    if ((flags & O_TMPFILE) == O_TMPFILE) return;
    if ((flags & O_PATH) || S_ISDIR(use->event.mode)) op = PROBE;
    else if (descriptor >= 0 && (flags & (O_TRUNC | O_EXCL))) op = WRITE;
    else if (access == O_RDONLY) op = READ;
    else if (access == O_RDWR && !(flags & (O_CREAT | O_CLOEXEC))) op = TRY;
    else if (descriptor < 0) op = PROBE;
    else if (access == O_WRONLY) op = flags & O_APPEND ? APPEND : WRITE;
    after(use, op);
}

static void streamed(struct use *use, const char *mode, FILE *stream) {
    int flags = strchr(mode, '+') ? O_RDWR : mode[0] == 'r' ? O_RDONLY : O_WRONLY;
    flags |= mode[0] == 'w' ? O_TRUNC : mode[0] == 'a' ? O_APPEND : 0;
    opened(use, flags | O_CLOEXEC, stream ? fileno(stream) : -1);
}

static void probed(int folder, const char *name, int result, const struct stat *status) {
    struct use use;
    begin(&use, folder, name);
    if (use.path[0] && !result && status && !S_ISLNK(status->st_mode)) describe(&use, status);
    else if (!result || errno != ENOENT) look(&use);
    after(&use, PROBE);
}

static void *find(const char *name) {
    /* An older dlsym would give the first version of realpath, which needs a buffer. */
    void *found = strcmp(name, "realpath") ? NULL : dlvsym(RTLD_NEXT, name, "GLIBC_2.3");
    return found ? found : dlsym(RTLD_NEXT, name);
}

/* The wrappers have names of their own in C, since the headers declare the real ones variously. */
#define WRAP(type, name, parameters, ...)                                                          \
    type wrapped_##name parameters __asm__(#name);                                                 \
    type wrapped_##name parameters {                                                               \
        static type(*real) parameters;                                                             \
        if (!real) {                                                                               \
            int error = errno;                                                                     \
            real = find(#name), errno = error;                                         \
        }                                                                                          \
        type result;                                                                               \
        __VA_ARGS__;                                                                               \
        return result;                                                                             \
    }
#define BOTH(macro, name, ...) macro(name, ##__VA_ARGS__) macro(name##64, ##__VA_ARGS__)
typedef const char *text;

#define MODE                                                                                       \
    int mode = 0;                                                                                  \
    if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) {                                   \
        va_list rest;                                                                              \
        va_start(rest, flags), mode = va_arg(rest, int), va_end(rest);                             \
    }
#define OPENING(at, flags, call)                                                                   \
    struct use use;                                                                                \
    before(&use, at, path), result = call, opened(&use, flags, result)
#define OPEN(name) WRAP(int, name, (text path, int flags, ...), MODE OPENING(AT_FDCWD, flags, real(path, flags, mode)))
#define OPENAT(name) WRAP(int, name, (int at, text path, int flags, ...), MODE OPENING(at, flags, real(at, path, flags, mode)))
#define OPEN2(name) WRAP(int, name, (text path, int flags), OPENING(AT_FDCWD, flags, real(path, flags)))
#define OPENAT2(name) WRAP(int, name, (int at, text path, int flags), OPENING(at, flags, real(at, path, flags)))
#define CREAT(name) WRAP(int, name, (text path, mode_t mode), OPENING(AT_FDCWD, O_WRONLY | O_TRUNC, real(path, mode)))
#define STREAMING(call)                                                                            \
    struct use use;                                                                                \
    before(&use, AT_FDCWD, path), result = call, streamed(&use, mode, result)
#define FOPEN(name) WRAP(FILE *, name, (text path, text mode), STREAMING(real(path, mode)))
#define FREOPEN(name) WRAP(FILE *, name, (text path, text mode, FILE *old), STREAMING(real(path, mode, old)))
BOTH(OPEN, open) BOTH(OPENAT, openat) BOTH(CREAT, creat) BOTH(FOPEN, fopen) BOTH(FREOPEN, freopen)
OPEN2(__open_2) OPEN2(__open64_2) OPENAT2(__openat_2) OPENAT2(__openat64_2)

#define SCANDIR(name) WRAP(int, name, (text path, void *list, void *keep, void *order), seen(LIST, AT_FDCWD, path), result = real(path, list, keep, order))
#define GLOB_(name) WRAP(int, name, (text path, int flags, void *failed, void *list), seen(GLOB, AT_FDCWD, path), result = real(path, flags, failed, list))
WRAP(void *, opendir, (text path), seen(LIST, AT_FDCWD, path), result = real(path))
WRAP(void *, fdopendir, (int at), seen(LIST, at, "."), result = real(at))
BOTH(SCANDIR, scandir) BOTH(GLOB_, glob)

/* Libraries that were built for an older glibc call these. A newer one hides them from dlsym. */
#define OLD_STAT(at, flags)                                                                        \
    syscall(SYS_newfstatat, at, path, status, flags), probed(at, path, result, status)
#define XSTAT(name, flags) WRAP(int, name, (int version, text path, struct stat *status), result = OLD_STAT(AT_FDCWD, flags))
#define XSTATAT(name) WRAP(int, name, (int version, int at, text path, struct stat *status, int flags), result = OLD_STAT(at, flags))
#define STAT(name) WRAP(int, name, (text path, struct stat *status), result = real(path, status), probed(AT_FDCWD, path, result, status))
#define STATAT(name) WRAP(int, name, (int at, text path, struct stat *status, int flags), result = real(at, path, status, flags), probed(at, path, result, status))
#define ACCESS(name) WRAP(int, name, (text path, int mode), result = real(path, mode), probed(AT_FDCWD, path, result, NULL))
BOTH(STAT, stat) BOTH(STAT, lstat) BOTH(STATAT, fstatat)
BOTH(XSTAT, __xstat, 0) BOTH(XSTAT, __lxstat, AT_SYMLINK_NOFOLLOW) BOTH(XSTATAT, __fxstatat)
ACCESS(access) ACCESS(eaccess) ACCESS(euidaccess)
WRAP(int, faccessat, (int at, text path, int mode, int flags), result = real(at, path, mode, flags), probed(at, path, result, NULL))
WRAP(int, statx, (int at, text path, int flags, unsigned mask, void *status),
     result = real ? real(at, path, flags, mask, status) : (errno = ENOSYS, -1), probed(at, path, result, NULL))

#define CHANGING(op, at, call)                                                                     \
    struct use use;                                                                                \
    before(&use, at, path), result = call, after(&use, result && (op != REMOVE || errno != ENOENT) ? PROBE : op)
#define REMOVE_(name) WRAP(int, name, (text path), CHANGING(REMOVE, AT_FDCWD, real(path)))
#define TRUNCATE(name) WRAP(int, name, (text path, off_t size), CHANGING(UPDATE, AT_FDCWD, real(path, size)))
REMOVE_(unlink) REMOVE_(remove) REMOVE_(rmdir) BOTH(TRUNCATE, truncate)
WRAP(int, unlinkat, (int at, text path, int flags), CHANGING(REMOVE, at, real(at, path, flags)))
WRAP(int, mkdir, (text path, mode_t mode), CHANGING(WRITE, AT_FDCWD, real(path, mode)))
WRAP(int, mkdirat, (int at, text path, mode_t mode), CHANGING(WRITE, at, real(at, path, mode)))
WRAP(int, utimensat, (int at, text path, void *times, int flags), CHANGING(WRITE, at, real(at, path, times, flags)))
WRAP(int, utimes, (text path, void *times), CHANGING(WRITE, AT_FDCWD, real(path, times)))

static void linked(int folder, const char *name, const char *target) {
    struct use use;
    begin(&use, folder, name), after(&use, SYMLINK);
    if (use.path[0]) strcpy(use.path, target), after(&use, TARGET);
}
WRAP(int, symlink, (text old, text path), result = real(old, path), result ? seen(PROBE, AT_FDCWD, path) : linked(AT_FDCWD, path, old))
WRAP(int, symlinkat, (text old, int at, text path), result = real(old, at, path), result ? seen(PROBE, at, path) : linked(at, path, old))
#define RESOLVING(at, call, done) result = call; if (done) seen(RESOLVE, at, path)
#define REALPATH(name, parameters, call) WRAP(char *, name, parameters, RESOLVING(AT_FDCWD, call, result && strcmp(result, path)); else if (!result) seen(PROBE, AT_FDCWD, path))
WRAP(ssize_t, readlink, (text path, char *out, size_t room), RESOLVING(AT_FDCWD, real(path, out, room), result >= 0))
WRAP(ssize_t, readlinkat, (int at, text path, char *out, size_t room), RESOLVING(at, real(at, path, out, room), result >= 0))
REALPATH(realpath, (text path, char *out), real(path, out))
REALPATH(__realpath_chk, (text path, char *out, size_t room), real(path, out, room))
REALPATH(canonicalize_file_name, (text path), real(path))
WRAP(int, link, (text old, text path), CHANGING(WRITE, AT_FDCWD, real(old, path)), seen(READ, AT_FDCWD, old))
WRAP(int, linkat, (int from, text old, int at, text path, int flags), CHANGING(WRITE, at, real(from, old, at, path, flags)), seen(READ, from, old))

#define MOVING(from, at, call)                                                                     \
    struct use source, target;                                                                     \
    before(&source, from, old), before(&target, at, path), result = call;                          \
    after(&source, result ? PROBE : REMOVE), after(&target, result ? PROBE : MOVE)
WRAP(int, rename, (text old, text path), MOVING(AT_FDCWD, AT_FDCWD, real(old, path)))
WRAP(int, renameat, (int from, text old, int at, text path), MOVING(from, at, real(from, old, at, path)))
WRAP(int, renameat2, (int from, text old, int at, text path, unsigned flags),
     MOVING(from, at, real ? real(from, old, at, path, flags) : (errno = ENOSYS, -1)))

#define MAKING(call, made)                                                                         \
    struct use use;                                                                                \
    result = call, begin(&use, AT_FDCWD, made ? path : NULL), after(&use, WRITE)
#define TEMPORARY(name) WRAP(int, name, (char *path), MAKING(real(path), result >= 0))
#define TEMPORARY1(name) WRAP(int, name, (char *path, int a), MAKING(real(path, a), result >= 0))
#define TEMPORARY2(name) WRAP(int, name, (char *path, int a, int b), MAKING(real(path, a, b), result >= 0))
BOTH(TEMPORARY, mkstemp) BOTH(TEMPORARY1, mkostemp) BOTH(TEMPORARY1, mkstemps) BOTH(TEMPORARY2, mkostemps)
WRAP(char *, mkdtemp, (char *path), MAKING(real(path), result))

static void connected(const struct sockaddr *address) {
    if (!shared || muted || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return;
    int error = errno;
    char name[17] = "";
    prctl(PR_GET_NAME, name);
    if (strncmp(name, "ZMQ", 3)) append(&(struct event){.op = CONNECT}, ""); /* To the Commander. */
    errno = error;
}
WRAP(int, connect, (int socket, const struct sockaddr *address, socklen_t length),
     result = real(socket, address, length); if (!result || errno == EINPROGRESS) connected(address))

/* Logs a process's folder and arguments, a line for each. */
static void command(int op, pid_t process, char *const *arguments) {
    if (!shared || muted) return;
    int error = errno;
    char lines[PATH_MAX] = "";
    syscall(SYS_getcwd, lines, PATH_MAX);
    for (size_t at = strlen(lines); arguments && *arguments && at + 2 < PATH_MAX; arguments++) {
        size_t length = strnlen(*arguments, PATH_MAX - at - 2);
        lines[at] = '\n', memcpy(lines + at + 1, *arguments, length), lines[at += length + 1] = 0;
    }
    append(&(struct event){.op = op, .number = process}, lines);
    errno = error;
}
typedef char *const *words;
#define EXECUTING(call) command(EXEC, getpid(), list), result = call, command(START, getpid(), NULL)
#define SPAWN_(name) WRAP(int, name, (pid_t *made, text path, void *steps, void *how, words list, words variables), result = real(made, path, steps, how, list, variables); if (!result && made) command(SPAWN, *made, list))
WRAP(int, execv, (text path, words list), EXECUTING(real(path, list)))
WRAP(int, execvp, (text path, words list), EXECUTING(real(path, list)))
WRAP(int, execve, (text path, words list, words variables), EXECUTING(real(path, list, variables)))
WRAP(int, execvpe, (text path, words list, words variables), EXECUTING(real(path, list, variables)))
SPAWN_(posix_spawn) SPAWN_(posix_spawnp)

/* A program that was built with AddressSanitizer would refuse to start behind this library. */
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

/* The variable has the log's path in /proc, and what that must link to on the right host. */
static struct log *attach(void) {
    char path[64], expected[128], found[128];
    const char *variable = getenv("DOTS_OBSERVER");
    if (!variable || sscanf(variable, "%63s %127s", path, expected) != 2) return NULL;
    long length = strlen(expected);
    if (readlink(path, found, sizeof found) < length || memcmp(found, expected, length)) return NULL;
    int descriptor = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0) return NULL;
    void *memory = mmap(NULL, LOG_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    return memory == MAP_FAILED ? NULL : memory;
}

static int see_library(struct dl_phdr_info *library, size_t size, void *unused) {
    if (strchr(library->dlpi_name, '/')) seen(READ, AT_FDCWD, library->dlpi_name);
    return 0;
}

/* The loader opens these by itself. */
void dots_see_libraries(void) { dl_iterate_phdr(see_library, NULL); }

__attribute__((constructor)) static void start(int count, char **arguments) {
    int error = errno;
    if ((shared = attach())) {
        command(START, getpid(), arguments);
        seen(READ, AT_FDCWD, (const char *)getauxval(AT_EXECFN));
        dots_see_libraries();
    }
    errno = error;
}

/* The rest is for the slot. */

struct log *dots_begin(const char *skipped, size_t length) {
    struct log *made = length < PATH_MAX ? attach() : NULL;
    if (made) {
        pthread_mutexattr_t kind;
        pthread_mutexattr_init(&kind);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&made->lock, &kind);
        memcpy(made->skipped, skipped, length);
        made->slot = getpid();
    }
    return shared = made;
}

void dots_set_folder(const char *folder) { snprintf(shared->folder, PATH_MAX, "%s", folder); }

int dots_mute(int now) {
    int before = muted;
    muted = now;
    return before;
}

void dots_note(int op, const char *name) {
    if (!muted && strlen(name) < PATH_MAX) append(&(struct event){.op = op}, name);
}

/* Empties the log. Returns its length, -1 if events were lost, or -2 if it needs more room. */
long dots_take(char *events, size_t room) {
    if (!lock()) return -1;
    uint64_t used = shared->used;
    long result = used > ROOM ? -1 : used > room ? -2 : (long)used;
    if (result > 0) memcpy(events, shared->events, used);
    if (result != -2) __sync_bool_compare_and_swap(&shared->used, used, 0);
    pthread_mutex_unlock(&shared->lock);
    return result;
}
