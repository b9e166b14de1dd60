/* The native observer logs which paths, variables and programs a slot's threads use.
 *
 *   log.c        The log, which is shared memory. dots/_footprints/native.py reads it.
 *   wrappers.c   Stands in for libc's functions in the slot's own process, where that is quickest.
 *   libraries.c  Notes shared libraries, and puts the wrappers into a process that did not preload.
 *   spawning.c   Puts each subprocess under a seccomp filter, between fork and exec.
 *   listener.c   The process that hears of those subprocesses' system calls, and lets them go on.
 *   calls.c      Which system calls those are, and what each means for a footprint.
 *
 * dots/_footprints/events.py explains the operations and flags, and has the same numbers.
 */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
typedef const char *text;

enum { READ = 1, LIST, PROBE, UPDATE, TRY, WRITE, MOVE, APPEND, REMOVE, GLOB, RESOLVE, SYMLINK };
enum { RUN = 13, LOAD, SOCKET, TARGET, CONNECT, VARIABLE, UNSEEN, COMMAND, REFUSED, INHERIT, FORKED = 24 };
enum { LISTEN = 25, CALENDAR };
enum { RELATIVE = 1, FOREIGN = 2, JUST_CHANGED = 4, MUTED = 8, IMPORTING = 16 };
enum { TYPE_ONLY = 32, FOLDER_ONLY = 64, RIGHTS_ONLY = 128, GLANCE = 256, STAYS = 2048 };
enum { OWNER = 0x7fff0000 }; /* These bits of a manner say which light thread the call is for. */
enum { LOG_BYTES = 32 << 20 };

struct event {
    uint16_t length, flags, op, mode;
    int64_t number, inode, size, modified, changed; /* The number is a descriptor or a pid. */
    int64_t owner;
};

struct log {
    uint64_t used;      /* Past the end once anything is lost. */
    int32_t unfiltered; /* No running thread needs its subprocesses observed. */
    pid_t slot, server;
    uint64_t token, takes;
    pthread_mutex_t lock;
    uint64_t recent[2048]; /* Hashes of the events since the last take. */
    char folder[PATH_MAX];
    char events[];
};

/* A call under way. Its path is empty if it is not to be logged. */
struct use {
    struct event event;
    char path[PATH_MAX];
};

extern struct log *shared;
extern PER_THREAD int manner; /* Flags that this OS thread's events get. */
extern pid_t subject;         /* In a listener, the OS thread whose call is being logged. */

static inline int is_watching(void) { return shared && !(manner & MUTED); }

/* None of these changes errno. */
void note(int op, text words);
void lose_events(void);
void forget_folders(void);
void begin(struct use *use, int folder, text name);
void describe(struct use *use, const struct stat *status);
void before(struct use *use, int folder, text name);
void after(struct use *use, int op);
void seen(int op, int flags, int folder, text name);
void opened(struct use *use, int flags, int descriptor, int worked);
void made_folder(struct use *use, int worked);
void linked(int folder, text name, text target);
void connected(int socket, const struct sockaddr *address, socklen_t length);
void listened(int socket);

/* A system call that no wrapper sees. */
#ifdef __x86_64__
#define FILTERS 1
static inline long direct6(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number < 0 && number > -4096 ? (errno = -number, -1) : number;
}
#else
#define FILTERS 0
#define direct6 syscall
#endif
#define SIX(n, a, b, c, d, e, f, ...) \
    direct6(n, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define direct(...) SIX(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

static inline int status_of(text path, struct stat *status, int flags) {
    return !direct(SYS_newfstatat, AT_FDCWD, path, status, flags);
}

/* Each wrapper makes the real call unchanged, and keeps its errno. */
struct wrapper {
    text name;
    void *function;
};
void *find_real(text name);
#define LISTED(name)                                                                      \
    static struct wrapper listed_##name __attribute__((used, section("dots_wrappers"))) = { \
        #name, name};
#define WRAP(type, name, parameters, ...)    \
    EXPORTED type name parameters {          \
        static type(*real) parameters;       \
        if (!real) real = find_real(#name);  \
        type result;                         \
        __VA_ARGS__;                         \
        return result;                       \
    }                                        \
    LISTED(name)

int is_in_python(char *address);
int is_in_hdf5(char *address);
int keeps_calendar(char *address);

/* What a process tells its listener before it installs the filter. */
struct request {
    pid_t thread;
    int manner;
    int restricted; /* The filter takes from it the right to run setuid programs. */
    int brief;      /* It is an OS thread of the slot, which ends once its child has started. */
};
socklen_t server_address(struct sockaddr_un *address);
int is_own_user(int socket);
int gains_rights(text path);
int install_filter(void);
int is_watched(long number);

void note_unseen(text reason);
enum verdict { GO_ON, MAY_BLOCK, DENY };
enum verdict see_call(long number, const uint64_t *arguments, int restricted);
