/* The log is shared memory, so no descriptor has to stay open in a process that writes to it. */
#include "observer.h"

#include <netinet/in.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

enum { CLOSE_ON_EXEC = 1 }; /* Older headers lack it. */
#define OWN_ZEROMQ "3075/ZMQ" /* As dots/_wire/sockets.py names its OS threads. */
#define ROOM (LOG_BYTES - sizeof(struct log))

struct log *shared;
static int log_descriptor;
PER_THREAD int manner;
pid_t subject;
static PER_THREAD int writing;

static int lock(void) {
    int error = pthread_mutex_trylock(&shared->lock);
    if (error == EBUSY) {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec += 2; /* Its holder may have been stopped. */
        error = pthread_mutex_timedlock(&shared->lock, &deadline);
    }
    return error == EOWNERDEAD ? !pthread_mutex_consistent(&shared->lock) : !error;
}

void lose_events(void) { shared->used = ROOM + 1; }

static uint64_t mixed(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

/* Whether the log has this event already. Where it has none, this gives the entry to fill. */
static int is_repeated(const struct event *event, text path, uint64_t **entry, uint64_t *hash) {
    *hash = mixed(mixed(shared->takes, event->op << 16 | event->flags), event->changed);
    *hash = mixed(mixed(mixed(*hash, event->number), event->inode), event->owner);
    for (text each = path; *each; each++) *hash = mixed(*hash, *each);
    *entry = shared->recent + *hash % COUNT(shared->recent);
    return **entry == *hash;
}

static void append(struct event *event, text path) {
    uint64_t *entry = NULL, hash;
    event->flags |= manner & ~OWNER, event->owner = manner & OWNER;
    int repeats = event->op == VARIABLE || event->op == CALENDAR || event->op == CONNECT;
    if (repeats && is_repeated(event, path, &entry, &hash)) return;
    pid_t process = subject ?: getpid();
    if (process != shared->slot) event->flags |= FOREIGN, event->number = process;
    int idle = subject && (event->op == READ || event->op == PROBE) && S_ISREG(event->mode);
    if ((idle && is_repeated(event, path, &entry, &hash)) || shared->used > ROOM) return;
    event->length = strlen(path);
    if (writing++ || !lock()) { /* The first is a signal handler's doing. */
        lose_events();
    } else {
        uint64_t at = shared->used, end = at + sizeof *event + event->length;
        if (end <= ROOM) {
            memcpy(shared->events + at, event, sizeof *event);
            memcpy(shared->events + at + sizeof *event, path, event->length);
        }
        __sync_bool_compare_and_swap(&shared->used, at, end);
        if (entry) *entry = hash;
        pthread_mutex_unlock(&shared->lock);
    }
    writing--;
}

void note(int op, text words) {
    int error = errno;
    if (is_watching() && strlen(words) < PATH_MAX)
        append(&(struct event){.op = op, .number = -1}, words);
    errno = error;
}

static int starts(text path, text start) { return !strncmp(path, start, strlen(start)); }

static long ask_proc(int folder, char *path) {
    char link[48];
    int at = subject ? sprintf(link, "/proc/%d/", subject) : sprintf(link, "/proc/self/");
    folder == AT_FDCWD ? sprintf(link + at, "cwd") : sprintf(link + at, "fd/%d", folder);
    long length = direct(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - 1);
    if (length > 0) path[length] = 0;
    return length;
}

/* Asking /proc is a quarter of a listener's work, so it keeps each OS thread's working folder. */
static struct working_folder {
    pid_t thread;
    int uses;
    long length;
    char path[512];
} folders[64];

void forget_folders(void) {
    for (size_t index = 0; subject && index < COUNT(folders); index++) folders[index].thread = 0;
}

/* The folder that a relative name starts from. Returns its length. */
static long base(int folder, char *path) {
    if (folder != AT_FDCWD) return ask_proc(folder, path);
    if (!subject) return direct(SYS_getcwd, path, PATH_MAX) - 1;
    struct working_folder *known = folders + subject % COUNT(folders);
    if (known->thread == subject && known->uses--) return strcpy(path, known->path), known->length;
    long length = ask_proc(folder, path);
    known->thread = length > 0 && length < (long)sizeof known->path ? subject : 0;
    if (known->thread) known->uses = 100, known->length = length, strcpy(known->path, path);
    return length;
}

/* A name in /proc may lead out of it again. Returns the rest, with the folder that it is in. */
static text past_proc(text name, int *folder) {
    int descriptor, end = 0;
    if (starts(name, "/proc/self/root/")) return name + strlen("/proc/self/root");
    if (starts(name, "/proc/self/cwd/"))
        return *folder = AT_FDCWD, name + strlen("/proc/self/cwd/");
    if (starts(name, "/proc/self/fd/")) sscanf(name, "/proc/self/fd/%d/%n", &descriptor, &end);
    return end ? (*folder = descriptor, name + end) : name;
}

void begin(struct use *use, int folder, text name) {
    use->event = (struct event){.number = -1};
    use->path[0] = 0;
    if (!is_watching() || !name || !name[0]) return;
    int error = errno;
    name = past_proc(name, &folder);
    long length = name[0] == '/' ? 0 : base(folder, use->path);
    if (length > 0 && folder == AT_FDCWD && !strcmp(use->path, shared->folder))
        use->event.flags = RELATIVE;
    if (length >= 0 && length + strlen(name) + 2 <= PATH_MAX) {
        if (length) use->path[length++] = '/';
        strcpy(use->path + length, name);
        if (use->path[0] != '/' || starts(use->path, "/proc/") || starts(use->path, "/sys/"))
            use->path[0] = 0;
    } else {
        use->path[0] = 0;
        if (length >= 0 && strlen(name) < 1024) lose_events();
    }
    errno = error;
}

static int64_t nanoseconds(struct timespec time) { return time.tv_sec * 1000000000 + time.tv_nsec; }

void describe(struct use *use, const struct stat *status) {
    struct event *event = &use->event;
    event->mode = status->st_mode, event->inode = status->st_ino, event->size = status->st_size;
    event->modified = nanoseconds(status->st_mtim), event->changed = nanoseconds(status->st_ctim);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now); /* The clock of files' times. */
    int64_t tick = status->st_ctim.tv_nsec ? 0 : 2000000000;
    if (nanoseconds(now) - event->changed <= tick && event->changed - nanoseconds(now) < 2000000000)
        event->flags |= JUST_CHANGED;
}

void before(struct use *use, int folder, text name) {
    struct stat status;
    int error = errno;
    begin(use, folder, name);
    if (use->path[0] && status_of(use->path, &status, 0)) describe(use, &status);
    errno = error;
}

void after(struct use *use, int op) {
    int error = errno;
    use->event.op = op;
    if (use->path[0]) append(&use->event, use->path);
    errno = error;
}

void seen(int op, int flags, int folder, text name) {
    struct use use;
    before(&use, folder, name);
    use.event.flags |= flags;
    after(&use, op);
}

void opened(struct use *use, int flags, int descriptor, int worked) {
    int access = flags & O_ACCMODE, op = UPDATE;
    use->event.number = descriptor;
    if ((flags & O_TMPFILE) == O_TMPFILE) return;
    if (S_ISDIR(use->event.mode)) op = RESOLVE; /* Names below it are logged as they really are. */
    else if (flags & O_PATH) op = PROBE;
    else if (worked && (flags & O_TRUNC || (flags & O_CREAT && flags & O_EXCL))) op = WRITE;
    else if (access == O_RDONLY) op = READ;
    else if (access == O_RDWR && !(flags & (O_CREAT | O_CLOEXEC))) op = TRY;
    else if (!worked) op = PROBE, use->event.flags |= RIGHTS_ONLY;
    else if (access == O_WRONLY) op = flags & O_APPEND ? APPEND : WRITE;
    after(use, op);
}

/* A folder that was there already is as much the thread's output as one that it has made. */
void made_folder(struct use *use, int worked) {
    struct stat status;
    int error = errno;
    if (!worked && use->path[0] && status_of(use->path, &status, 0)) describe(use, &status);
    errno = error;
    use->event.flags |= TYPE_ONLY | GLANCE;
    after(use, worked || S_ISDIR(use->event.mode) ? WRITE : PROBE);
}

void linked(int folder, text name, text target) {
    struct use use;
    begin(&use, folder, name), after(&use, SYMLINK);
    if (use.path[0]) note(TARGET, target);
}

/* The socket is -1 unless it is this process's own, and may be used again. */
void connected(int socket, const struct sockaddr *address, socklen_t length) {
    char name[sizeof(struct sockaddr_un) + 1] = "";
    const struct sockaddr_in *four = (void *)address;
    const struct sockaddr_in6 *six = (void *)address;
    if (!is_watching() || !address) return;
    int error = errno, is_four = address->sa_family == AF_INET;
    if (!subject && !prctl(PR_GET_NAME, name) && starts(name, OWN_ZEROMQ)) return;
    if (is_four || address->sa_family == AF_INET6) {
        int is_mapped = !is_four && IN6_IS_ADDR_V4MAPPED(&six->sin6_addr);
        uint32_t host = ntohl(is_four ? four->sin_addr.s_addr : six->sin6_addr.s6_addr32[3]);
        int is_here = is_four || is_mapped ? !host || host >> 24 == 127
                                           : IN6_IS_ADDR_LOOPBACK(&six->sin6_addr);
        sprintf(name, "%d", ntohs(four->sin_port));
        struct event event = {.op = CONNECT, .number = socket};
        struct stat status;
        if (!direct(SYS_fstat, socket, &status))
            event.mode = status.st_mode, event.inode = status.st_ino;
        append(&event, is_here ? name : "");
    }
    errno = error;
    size_t start = offsetof(struct sockaddr_un, sun_path);
    if (address->sa_family != AF_UNIX || length <= start || length > sizeof name - 1) return;
    memset(name, 0, sizeof name), memcpy(name, (char *)address + start, length - start);
    struct use use = {.event = {.op = SOCKET}};
    if (name[0]) before(&use, AT_FDCWD, name);
    else sprintf(use.path, "@%s", name + 1);
    use.event.number = socket, after(&use, SOCKET);
}

void listened(int socket) {
    struct sockaddr_in6 address;
    socklen_t length = sizeof address;
    char port[8];
    int error = errno;
    if (!getsockname(socket, (struct sockaddr *)&address, &length) && address.sin6_family != AF_UNIX)
        sprintf(port, "%d", ntohs(address.sin6_port)), note(LISTEN, port);
    errno = error;
}

/* The rest is for Python. */

EXPORTED struct log *dots_begin(uint64_t token) {
    log_descriptor = direct(SYS_memfd_create, "dots", CLOSE_ON_EXEC);
    if (log_descriptor < 0 || ftruncate(log_descriptor, LOG_BYTES)) return NULL;
    struct log *made = mmap(NULL, LOG_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, log_descriptor, 0);
    if (made == MAP_FAILED) return NULL;
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&made->lock, &kind);
    made->slot = getpid(), made->token = token;
    return shared = made;
}

EXPORTED int dots_log_descriptor(void) { return log_descriptor; }

EXPORTED void dots_set_folder(text folder) { snprintf(shared->folder, PATH_MAX, "%s", folder); }

/* Returns how it was. */
EXPORTED int dots_set_manner(int kept, int added) {
    int was = manner;
    manner = (was & kept) | added;
    return was;
}

EXPORTED void dots_note(int op, text name) {
    op < TARGET ? seen(op, 0, AT_FDCWD, name) : note(op, name);
}

/* Empties the log. Returns its length, -1 if events were lost, or -2 if it needs more room. */
EXPORTED long dots_take(char *events, size_t room) {
    if (!lock()) return -1;
    uint64_t used = shared->used;
    long result = used > ROOM ? -1 : used > room ? -2 : (long)used;
    if (result > 0) memcpy(events, shared->events, used);
    if (result != -2) __sync_bool_compare_and_swap(&shared->used, used, 0), shared->takes++;
    pthread_mutex_unlock(&shared->lock);
    return result;
}
