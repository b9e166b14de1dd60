/* libc's functions that take a path or read a variable, as the slot's own process calls them. */
#include "observer.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <time.h>

#define TMPFS 0x01021994

void *find_real(text name) {
    /* An older dlsym would give the first version of these, which behaves otherwise. */
    text version = !strcmp(name, "realpath") ? "GLIBC_2.3" : strstr(name, "spawn") ? "GLIBC_2.15" : NULL;
    int error = errno;
    void *found = (version ? dlvsym(RTLD_NEXT, name, version) : NULL) ?: dlsym(RTLD_NEXT, name);
    errno = error;
    return found;
}

#define BOTH(macro, name, ...) macro(name, ##__VA_ARGS__) macro(name##64, ##__VA_ARGS__)

/* Opening */

#define CALLER ((char *)__builtin_return_address(0))

/* Before netCDF replaces a file, it has HDF5 open it just to see whether it is one of HDF5's. */
static int only_asks_for_format(char *caller) {
    void *frames[16];
    Dl_info found;
    for (int count = is_in_hdf5(caller) ? backtrace(frames, COUNT(frames)) : 0; count--;)
        if (dladdr(frames[count], &found) && found.dli_sname && !strcmp(found.dli_sname, "H5Fis_accessible"))
            return 1;
    return 0;
}

static void streamed(struct use *use, text mode, FILE *stream) {
    int flags = strchr(mode, '+') ? O_RDWR : mode[0] == 'r' ? O_RDONLY : O_WRONLY;
    flags |= mode[0] == 'w' ? O_TRUNC : mode[0] == 'a' ? O_APPEND : 0;
    opened(use, flags | O_CLOEXEC, stream ? fileno(stream) : -1, stream != NULL);
}

#define MODE                                                                                       \
    int mode = 0;                                                                                  \
    if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) {                                   \
        va_list rest;                                                                              \
        va_start(rest, flags), mode = va_arg(rest, int), va_end(rest);                             \
    }
#define OPENING(at, how, call)                                                                     \
    struct use use;                                                                                \
    before(&use, at, path);                                                                        \
    use.event.flags |= use.path[0] && only_asks_for_format(CALLER) ? GLANCE : 0;                   \
    result = call, opened(&use, how, result, result >= 0)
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
WRAP(int, chdir, (text path), seen(RESOLVE, 0, AT_FDCWD, path), result = real(path))

/* Shared memory */

#define IN_MEMORY(name) char path[NAME_MAX + 16]; snprintf(path, sizeof path, "/dev/shm/%s", name)
WRAP(int, shm_open, (text name, int flags, mode_t mode), IN_MEMORY(name);
     OPENING(AT_FDCWD, flags | O_CLOEXEC, real ? real(name, flags, mode) : (errno = ENOSYS, -1)))
WRAP(int, shm_unlink, (text name), IN_MEMORY(name); seen(REMOVE, 0, AT_FDCWD, path), result = real ? real(name) : (errno = ENOSYS, -1))
WRAP(int, shmget, (key_t key, size_t size, int flags), result = real(key, size, flags); if (key) note(UNSEEN, "what is in shared memory"))

/* Listing */

#define SCANDIR(name) WRAP(int, name, (text path, void *list, void *keep, void *order), seen(LIST, 0, AT_FDCWD, path), result = real(path, list, keep, order))
#define GLOB_(name) WRAP(int, name, (text path, int flags, void *failed, void *list), seen(GLOB, 0, AT_FDCWD, path), result = real(path, flags, failed, list))
WRAP(void *, opendir, (text path), seen(LIST, 0, AT_FDCWD, path), result = real(path))
WRAP(void *, fdopendir, (int at), seen(LIST, 0, at, "."), result = real(at))
BOTH(SCANDIR, scandir) BOTH(GLOB_, glob)
/* These make their calls within libc. None has more than four arguments. */
#define WALK(name) WRAP(void *, name, (void *a, void *b, void *c, void *d), note(UNSEEN, "the folders that native code walks with " #name), result = real(a, b, c, d))
BOTH(WALK, ftw) BOTH(WALK, nftw) WALK(fts_open) WALK(fts64_open)

/* Looking */

/* Native libraries look at a file before they replace it, so their looks are glances. */
static void probed(int folder, text name, int result, const struct stat *status, int flags, char *caller) {
    struct use use;
    if (!is_watching()) return;
    int link = !result && status && S_ISLNK(status->st_mode);
    if (link) seen(RESOLVE, 0, folder, name);
    if (result ? errno != ENOENT : link || !status) before(&use, folder, name);
    else if (begin(&use, folder, name), !result) describe(&use, status);
    use.event.flags |= flags | (is_in_python(caller) ? 0 : GLANCE);
    after(&use, PROBE);
}

#define LOOKING(at, call) result = call, probed(at, path, result, status, 0, CALLER)
#define ASKING(at, call) result = call, probed(at, path, result, NULL, mode == F_OK ? TYPE_ONLY : RIGHTS_ONLY, CALLER)
/* Libraries that were built for an older glibc call these. A newer one hides them from dlsym. */
#define XSTAT(name, type, flags) WRAP(int, name, (int version, text path, struct type *out), struct stat *status = (void *)out; LOOKING(AT_FDCWD, direct(SYS_newfstatat, AT_FDCWD, path, status, flags)))
#define XSTATAT(name, type) WRAP(int, name, (int version, int at, text path, struct type *out, int flags), struct stat *status = (void *)out; LOOKING(at, direct(SYS_newfstatat, at, path, status, flags)))
#define STAT(name, type) WRAP(int, name, (text path, struct type *out), struct stat *status = (void *)out; LOOKING(AT_FDCWD, real(path, out)))
#define STATAT(name, type) WRAP(int, name, (int at, text path, struct type *out, int flags), struct stat *status = (void *)out; LOOKING(at, real(at, path, out, flags)))
#define ACCESS(name) WRAP(int, name, (text path, int mode), ASKING(AT_FDCWD, real(path, mode)))
STAT(stat, stat) STAT(stat64, stat64) STAT(lstat, stat) STAT(lstat64, stat64)
STATAT(fstatat, stat) STATAT(fstatat64, stat64)
XSTAT(__xstat, stat, 0) XSTAT(__lxstat, stat, AT_SYMLINK_NOFOLLOW) XSTATAT(__fxstatat, stat)
XSTAT(__xstat64, stat64, 0) XSTAT(__lxstat64, stat64, AT_SYMLINK_NOFOLLOW) XSTATAT(__fxstatat64, stat64)
ACCESS(access) ACCESS(eaccess) ACCESS(euidaccess)
WRAP(int, faccessat, (int at, text path, int mode, int flags), ASKING(at, real(at, path, mode, flags)))
struct statx; /* An older libc lacks it. */
WRAP(int, statx, (int at, text path, int flags, unsigned mask, struct statx *out), struct stat *status = NULL;
     LOOKING(at, real ? real(at, path, flags, mask, out) : (errno = ENOSYS, -1)))
WRAP(ssize_t, getxattr, (text path, text name, void *out, size_t room), seen(PROBE, 0, AT_FDCWD, path), result = real(path, name, out, room))

/* Changing */

#define CHANGING(op, at, call)                                                                     \
    struct use use;                                                                                \
    before(&use, at, path), result = call;                                                         \
    int failed = result && (op != REMOVE || errno != ENOENT);                                      \
    use.event.flags |= failed ? TYPE_ONLY : 0, after(&use, failed ? PROBE : op)
#define REMOVE_(name) WRAP(int, name, (text path), CHANGING(REMOVE, AT_FDCWD, real(path)))
#define TRUNCATE(name) WRAP(int, name, (text path, off_t size), CHANGING(UPDATE, AT_FDCWD, real(path, size)))
REMOVE_(unlink) REMOVE_(remove) REMOVE_(rmdir) BOTH(TRUNCATE, truncate)
WRAP(int, unlinkat, (int at, text path, int flags), CHANGING(REMOVE, at, real(at, path, flags)))
WRAP(int, mkfifo, (text path, mode_t mode), CHANGING(WRITE, AT_FDCWD, real(path, mode)))
WRAP(int, utimensat, (int at, text path, const struct timespec times[2], int flags), CHANGING(WRITE, at, real(at, path, times, flags)))
WRAP(int, utimes, (text path, void *times), CHANGING(WRITE, AT_FDCWD, real(path, times)))
#define MAKING_FOLDER(at, call) struct use use; begin(&use, at, path), result = call, made_folder(&use, !result)
WRAP(int, mkdir, (text path, mode_t mode), MAKING_FOLDER(AT_FDCWD, real(path, mode)))
WRAP(int, mkdirat, (int at, text path, mode_t mode), MAKING_FOLDER(at, real(at, path, mode)))

#define MOVING(from, at, call)                                                                     \
    struct use source, target;                                                                     \
    before(&source, from, old), before(&target, at, path), result = call;                          \
    if (result) source.event.flags |= TYPE_ONLY, target.event.flags |= TYPE_ONLY;                  \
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

/* Links */

WRAP(int, symlink, (text old, text path), result = real(old, path), result ? seen(PROBE, TYPE_ONLY, AT_FDCWD, path) : linked(AT_FDCWD, path, old))
WRAP(int, symlinkat, (text old, int at, text path), result = real(old, at, path), result ? seen(PROBE, TYPE_ONLY, at, path) : linked(at, path, old))
#define RESOLVING(at, call) result = call, seen(RESOLVE, GLANCE, at, path)
WRAP(ssize_t, readlink, (text path, char *out, size_t room), RESOLVING(AT_FDCWD, real(path, out, room)))
WRAP(ssize_t, readlinkat, (int at, text path, char *out, size_t room), RESOLVING(at, real(at, path, out, room)))
WRAP(char *, realpath, (text path, char *out), RESOLVING(AT_FDCWD, real(path, out)))
WRAP(char *, __realpath_chk, (text path, char *out, size_t room), RESOLVING(AT_FDCWD, real(path, out, room)))
WRAP(char *, canonicalize_file_name, (text path), RESOLVING(AT_FDCWD, real(path)))
WRAP(int, link, (text old, text path), CHANGING(WRITE, AT_FDCWD, real(old, path)), seen(READ, 0, AT_FDCWD, old))
WRAP(int, linkat, (int from, text old, int at, text path, int flags), CHANGING(WRITE, at, real(from, old, at, path, flags)), seen(READ, 0, from, old))

/* Servers */

WRAP(int, connect, (int socket, __CONST_SOCKADDR_ARG address, socklen_t length),
     result = real(socket, address, length); if (!result || errno != EFAULT) connected(socket, address.__sockaddr__, length))
WRAP(ssize_t, sendto, (int socket, const void *data, size_t size, int flags, __CONST_SOCKADDR_ARG address, socklen_t length),
     result = real(socket, data, size, flags, address, length); if (result >= 0) connected(-1, address.__sockaddr__, length))
WRAP(int, listen, (int socket, int backlog), result = real(socket, backlog); if (!result && is_watching()) listened(socket))

/* The date, for the libraries that ask libc for it. Allocators call these before dlsym works. */

static struct timespec present(char *caller) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (keeps_calendar(caller)) note(CALENDAR, "");
    return now;
}

EXPORTED time_t time(time_t *out) {
    time_t now = present(CALLER).tv_sec;
    return out ? *out = now : now;
}
LISTED(time)

/* Its declaration differs among the releases of libc. */
EXPORTED int time_of_day(struct timeval *out, void *zone) __asm__("gettimeofday");
int time_of_day(struct timeval *out, void *zone) {
    if (zone) return direct(SYS_gettimeofday, out, zone);
    struct timespec now = present(CALLER);
    if (out) *out = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    return 0;
}
static struct wrapper listed_time_of_day __attribute__((used, section("dots_wrappers"))) = {"gettimeofday", time_of_day};

/* Variables. An allocator may ask for one before dlsym works. */

EXPORTED char *getenv(text name) {
    size_t length = strlen(name);
    if (length) note(VARIABLE, name);
    for (char **each = environ; length && each && *each; each++)
        if (!strncmp(*each, name, length) && (*each)[length] == '=') return *each + length + 1;
    return NULL;
}
LISTED(getenv)
WRAP(char *, secure_getenv, (text name), result = real(name); if (name[0]) note(VARIABLE, name))
WRAP(struct tm *, localtime, (const time_t *time), note(VARIABLE, "TZ"), result = real(time))
WRAP(struct tm *, localtime_r, (const time_t *time, struct tm *out), note(VARIABLE, "TZ"), result = real(time, out))
WRAP(time_t, mktime, (struct tm *time), note(VARIABLE, "TZ"), result = real(time))

#if FILTERS /* Allocators call these too, so they do without the real ones. */

EXPORTED long syscall(long number, ...) {
    uint64_t given[6];
    va_list rest;
    va_start(rest, number);
    for (int index = 0; index < 6; index++) given[index] = va_arg(rest, uint64_t);
    va_end(rest);
    if (number != SYS_futex && is_watching()) see_call(number, given, 0);
    return direct6(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}
LISTED(syscall)

/* In a file system that is only memory, a write through a map may leave no trace in the times. */
static void mapped(int descriptor) {
    struct statfs system;
    struct stat status;
    char link[32], path[PATH_MAX] = "";
    int error = errno;
    sprintf(link, "/proc/self/fd/%d", descriptor);
    if (!fstatfs(descriptor, &system) && system.f_type == TMPFS && !fstat(descriptor, &status) &&
        status.st_nlink && direct(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - 1) > 0)
        seen(UPDATE, JUST_CHANGED, AT_FDCWD, path);
    errno = error;
}

#define MAP(name)                                                                                  \
    EXPORTED void *name(void *at, size_t size, int rights, int flags, int file, off_t offset) {    \
        if (file >= 0 && flags & MAP_SHARED && rights & PROT_WRITE && is_watching()) mapped(file); \
        return (void *)direct(SYS_mmap, at, size, rights, flags, file, offset);                    \
    }                                                                                              \
    LISTED(name)
BOTH(MAP, mmap)

#endif

/* A program that was built with AddressSanitizer would refuse to start behind this library. */
EXPORTED text __asan_default_options(void) { return "verify_asan_link_order=0"; }
