/* Starts subprocesses under a seccomp filter, which they pass on to all that they start.
 *
 * Between fork and exec, the child asks the slot's server for a listener, installs the filter, and
 * hands the listener its descriptor. `posix_spawn`, `system` and `popen` leave no such moment. For
 * them a new OS thread installs the filter, which binds only itself, and makes the call.
 *
 * If any step fails the program runs unobserved, and the log says so. This may run after `vfork`,
 * so it allocates nothing.
 */
#include "observer.h"

#include <spawn.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/wait.h>

typedef char *const *words;
static char *server_command[8], *server_environment[4];
static typeof(posix_spawn) *real_spawn;
static PER_THREAD pid_t filtered; /* A failed exec leaves the filter there for the next try. */

/* Both lists end with NULL, and stay in the caller's memory. */
EXPORTED void dots_set_server(char **command, char **environment) {
    real_spawn = find_real("posix_spawn");
    for (int index = 0; (server_command[index] = command[index]); index++) {
    }
    for (int index = 0; (server_environment[index] = environment[index]); index++) {
    }
}

socklen_t server_address(struct sockaddr_un *address) {
    *address = (struct sockaddr_un){AF_UNIX};
    int length = sprintf(address->sun_path + 1, "dots-%llx", (unsigned long long)shared->token);
    return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

int is_own_user(int socket) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == geteuid();
}

int gains_rights(text path) {
    struct stat status;
    uid_t user = geteuid();
    if (!status_of(path, &status, 0) || !S_ISREG(status.st_mode)) return 0;
    if (status.st_mode & S_ISUID && status.st_uid != user) return 1;
    int as_group =
        status.st_mode & S_ISGID && status.st_mode & S_IXGRP && status.st_gid != getegid();
    return user && (as_group || direct(SYS_getxattr, path, "security.capability") > 0);
}

static int is_setuid(text name, size_t length, int on_path) {
    char path[PATH_MAX];
    on_path &= !memchr(name, '/', length);
    for (text folders = on_path ? secure_getenv("PATH") ?: "/bin:/usr/bin" : "", end;;
         folders = end + 1) {
        end = strchrnul(folders, ':');
        int size = end - folders;
        snprintf(path, sizeof path, "%.*s%s%.*s", size, folders, size ? "/" : "", (int)length,
                 name);
        if (!direct(SYS_faccessat, AT_FDCWD, path, X_OK)) return gains_rights(path);
        if (!*end) return 0;
    }
}

/* Whether the program is setuid, or a shell that is told to run one. */
static int needs_rights(text name, words list, int on_path) {
    if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)) return 0; /* It could gain none anyway. */
    if (is_setuid(name, strlen(name), on_path)) return 1;
    if (!list || !list[0] || !list[1] || strcmp(list[1], "-c") || !list[2]) return 0;
    if (!strstr(basename(name), "sh")) return 0;
    for (text word = list[2]; *(word += strspn(word, ";|&()`\n \t"));
         word += strcspn(word, ";|&(`\n"))
        if (is_setuid(word, strcspn(word, ";|&()`<>\n \t"), 1)) return 1;
    return 0;
}

static int reach_server(void) {
    struct sockaddr_un address;
    socklen_t length = server_address(&address);
    int channel = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (!TEMP_FAILURE_RETRY(direct(SYS_connect, channel, &address, length)) && is_own_user(channel))
        return channel;
    close(channel);
    return -1;
}

/* The command ends once the server is ready. */
static void start_server(void) {
    pid_t starter;
    if (!real_spawn(&starter, server_command[0], NULL, NULL, server_command, server_environment))
        TEMP_FAILURE_RETRY(waitpid(starter, NULL, 0));
}

static void hand_over(int channel, int descriptor) {
    char room[CMSG_SPACE(sizeof descriptor)] __attribute__((aligned(8))) = "";
    struct iovec data = {"!", 1};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, room, sizeof room};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    TEMP_FAILURE_RETRY(sendmsg(channel, &message, MSG_NOSIGNAL));
    close(descriptor);
}

/* Puts this OS thread under the filter. Returns whether that worked. */
static int come_under_filter(int brief) {
    if (!FILTERS || !server_command[0]) return 0;
    int channel = reach_server(), descriptor = -1;
    if (channel < 0 && (start_server(), channel = reach_server()) < 0) return 0;
    struct request request = {direct(SYS_gettid), manner, .brief = brief};
    request.restricted = geteuid() && !prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0);
    prctl(PR_SET_PTRACER, shared->server, 0, 0, 0); /* For Yama. */
    char ready;
    if (send(channel, &request, sizeof request, MSG_NOSIGNAL) > 0 &&
        TEMP_FAILURE_RETRY(recv(channel, &ready, 1, 0)) > 0) {
        /* Root needs no such promise, and so keeps its rights. */
        if ((descriptor = install_filter()) < 0 && errno == EACCES &&
            !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
            descriptor = install_filter();
        if (descriptor >= 0) hand_over(channel, descriptor);
    }
    close(channel);
    return descriptor >= 0;
}

/* Logs the folder and the arguments, a line for each. */
static void note_unobserved(text name, words list) {
    char lines[PATH_MAX] = "";
    direct(SYS_getcwd, lines, PATH_MAX);
    size_t at = strlen(lines);
    for (text word = name; word && at + 2 < PATH_MAX; word = list && *list ? *++list : NULL) {
        size_t length = strnlen(word, PATH_MAX - at - 2);
        lines[at] = '\n', memcpy(lines + at + 1, word, length), lines[at += length + 1] = 0;
    }
    note(COMMAND, lines);
}

/* A subprocess rests on each variable that it takes from this process, and if it takes most of
 * them, on there being no others. What the caller has made up is the caller's own doing. */
static void note_variables(words given) {
    size_t own = 0, taken = 0;
    for (int logging = 0; logging < 2; logging++) {
        for (words ours = environ; ours && *ours; ours++, own++) {
            words theirs = given;
            while (theirs && *theirs && strcmp(*theirs, *ours)) theirs++;
            if (!theirs || !*theirs) continue;
            char name[256];
            snprintf(name, sizeof name, "%.*s", (int)strcspn(*ours, "="), *ours);
            taken++;
            if (logging) note(INHERIT, name);
        }
        if (!logging && (given == environ || 2 * taken > own)) return note(INHERIT, "");
    }
}

/* Whether to try the filter. If not, the log has what follows from that. */
static int is_to_filter(text name, words list, words variables, int on_path) {
    note_variables(variables);
    if (on_path && !strchr(name, '/')) note(INHERIT, "PATH");
    if (filtered == getpid() && prctl(PR_GET_SECCOMP)) return 0;
    int was = manner;
    manner |= MUTED;
    int refused = shared->unfiltered || needs_rights(name, list, on_path);
    manner = was;
    if (refused) note_unobserved(name, list);
    return !refused;
}

static void before_exec(text name, words list, words variables, int on_path) {
    struct stat status;
    if (!is_watching() || getpid() == shared->slot) return;
    if (!on_path && !status_of(name, &status, 0)) return seen(RUN, 0, AT_FDCWD, name);
    if (!is_to_filter(name, list, variables, on_path)) return;
    if (come_under_filter(0)) filtered = getpid();
    else note_unobserved(name, list);
}

/* clang-format off */
WRAP(int, execve, (text path, words list, words variables), before_exec(path, list, variables, 0), result = real(path, list, variables))
WRAP(int, execvpe, (text name, words list, words variables), before_exec(name, list, variables, 1), result = real(name, list, variables))
WRAP(int, execv, (text path, words list), result = execve(path, list, environ))
WRAP(int, execvp, (text name, words list), result = execvpe(name, list, environ))
WRAP(int, fexecve, (int file, words list, words variables), before_exec(list[0] ?: "", list, variables, 1), result = real(file, list, variables))

#define LISTING(name, call)                                                                        \
    WRAP(int, name, (text path, text first, ...), va_list rest; int count = 1;                     \
         va_start(rest, first); while (va_arg(rest, text)) count++;                       \
         va_end(rest); char *list[count + 1]; list[0] = (char *)first; va_start(rest, first);      \
         for (int index = 1; index <= count; index++) list[index] = va_arg(rest, char *); \
         result = call; va_end(rest))
LISTING(execl, execve(path, list, environ))
LISTING(execlp, execvpe(path, list, environ))
LISTING(execle, execve(path, list, va_arg(rest, words)))
/* clang-format on */

/* A call of libc that starts a process by itself. */
struct spawn {
    long (*function)(void *, const void *, const void *, const void *, const void *, const void *);
    const void *arguments[6];
    text name;
    words list, variables;
    int on_path, brief, manner, error;
    long result;
};

static void call(struct spawn *spawn) {
    const void **given = spawn->arguments;
    spawn->result =
        spawn->function((void *)given[0], given[1], given[2], given[3], given[4], given[5]);
    spawn->error = errno;
}

static void *call_under_filter(void *argument) {
    struct spawn *spawn = argument;
    manner = spawn->manner;
    if (!come_under_filter(spawn->brief)) note_unobserved(spawn->name, spawn->list);
    return call(spawn), NULL;
}

static long spawning(struct spawn spawn) {
    pthread_t helper;
    spawn.manner = manner;
    if (!is_watching() || !is_to_filter(spawn.name, spawn.list, spawn.variables, spawn.on_path))
        call(&spawn);
    else if (pthread_create(&helper, NULL, call_under_filter, &spawn))
        note_unobserved(spawn.name, spawn.list), call(&spawn);
    else pthread_join(helper, NULL);
    errno = spawn.error;
    return spawn.result;
}

/* clang-format off */
#define SPAWN(name, on_path)                                                                       \
    WRAP(int, name, (pid_t *made, text path, const posix_spawn_file_actions_t *steps,              \
                     const posix_spawnattr_t *how, char *const list[], char *const variables[]),   \
         result = spawning((struct spawn){(void *)real, {made, path, steps, how, list, variables}, \
                                          path, list, variables, on_path, 1}))
SPAWN(posix_spawn, 0) SPAWN(posix_spawnp, 1)
#define IN_SHELL(mode, brief) spawning((struct spawn){(void *)real, {line, mode}, "/bin/sh", (char *[]){"sh", "-c", (char *)line, NULL}, environ, 0, brief})
WRAP(int, system, (text line), result = IN_SHELL(NULL, 0))
WRAP(FILE *, popen, (text line, text mode), result = (FILE *)IN_SHELL(mode, 1))
