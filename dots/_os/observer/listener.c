/* Hears of the system calls of one subprocess and its descendants, logs them, and lets them go on.
 *
 * A slot's first subprocess starts a server, which forks a listener for each. A listener lives
 * until the last of its processes has ended, even if the slot has not, as their calls would fail
 * without it.
 *
 * The filter alone would change programs: a signal that comes while a call waits for the listener
 * makes it fail with EINTR, which `stat` never does otherwise. So the listener also traces them,
 * and has such a call start again after the handler. It lets go of a process that a debugger wants,
 * which the filter goes on observing.
 */
#include "observer.h"

#if FILTERS
#include <linux/audit.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/user.h>
#include <sys/wait.h>

/* As in the kernel's headers, which may be too old for these, and never show the last three. */
struct notice {
    uint64_t id;
    uint32_t thread, flags;
    struct seccomp_data call;
};
struct answer {
    uint64_t id;
    int64_t value;
    int32_t error;
    uint32_t flags;
};
#define RECEIVE _IOWR('!', 0, struct notice)
#define ANSWER _IOWR('!', 1, struct answer)
#define SET_FLAGS _IOW('!', 4, uint64_t)
enum {
    CONTINUE = 1,
    WAKE_ON_SAME_CORE = 1,
    PIDFD_OPEN = 434,
    CLOSE_RANGE = 436,
    EPOLL_PWAIT2 = 441
};
enum { GROUP_STOP = 128 };
enum { RESTART_IF_ASKED = 512, RESTART_ALWAYS = 513, RESTART_IF_UNHANDLED = 514 };

static int notices;
static struct request request;

/* The calls that were let go and may be waiting by themselves, as to open a pipe. */
static struct blocked {
    pid_t thread;
    uint64_t number, first, second;
} blocked[256];
static unsigned blocked_count;

/* The processes that debuggers wait for. */
static struct wanted {
    pid_t thread;
    uint64_t notice;
} wanted[64];

static int answer(uint64_t id, int error) {
    return !ioctl(notices, ANSWER, &(struct answer){id, 0, -error, error ? 0 : CONTINUE});
}

static int is_blocked(pid_t thread, struct user_regs_struct *now) {
    for (struct blocked *each = blocked; each < blocked + COUNT(blocked); each++)
        if (each->thread == thread && each->number == now->orig_rax && each->first == now->rdi &&
            each->second == now->rsi)
            return each->thread = 0, 1;
    return 0;
}

/* Before a signal is delivered, undoes what observing has done to the call that it interrupted. */
static void mend(pid_t thread) {
    struct user_regs_struct now;
    if (ptrace(PTRACE_GETREGS, thread, 0, &now)) return;
    long number = now.orig_rax, error = -now.rax;
    int waits = number == SYS_epoll_wait || number == SYS_epoll_pwait || number == EPOLL_PWAIT2 ||
                number == SYS_rt_sigtimedwait || number == SYS_semop || number == SYS_semtimedop;
    if (error == RESTART_IF_ASKED && is_watched(number) && !is_blocked(thread, &now))
        now.rax = -RESTART_ALWAYS;
    else if (error == EINTR && waits)
        now.rax = -RESTART_IF_UNHANDLED; /* Tracing wakes it for any. */
    else return;
    ptrace(PTRACE_SETREGS, thread, 0, &now);
}

static void note_child(pid_t parent) {
    unsigned long child;
    char number[24];
    subject = parent;
    if (!ptrace(PTRACE_GETEVENTMSG, parent, 0, &child))
        sprintf(number, "%lu", child), note(FORKED, number);
}

static void let_go_on(pid_t thread, int status) {
    int event = status >> 16, signal = WIFSTOPPED(status) && !event ? WSTOPSIG(status) : 0;
    if (signal) mend(thread);
    if (event >= PTRACE_EVENT_FORK && event <= PTRACE_EVENT_CLONE) note_child(thread);
    if (!WIFSTOPPED(status)) forget_folders(); /* Its id may come again. */
    for (struct wanted *each = wanted; each < wanted + COUNT(wanted); each++) {
        if (each->thread != thread) continue;
        ptrace(PTRACE_DETACH, thread, 0, signal), answer(each->notice, 0), each->thread = 0;
        return;
    }
    /* A program may ask to be killed when the OS thread that started it ends. */
    for (int its; event == PTRACE_EVENT_EXEC && request.brief; request.brief = WIFSTOPPED(its))
        if (waitpid(request.thread, &its, __WALL) > 0) let_go_on(request.thread, its);
        else its = 0;
    int is_paused = event == GROUP_STOP && WSTOPSIG(status) != SIGTRAP;
    if (WIFSTOPPED(status)) ptrace(is_paused ? PTRACE_LISTEN : PTRACE_CONT, thread, 0, signal);
}

/* A process can have only one tracer. Returns whether the notice has been dealt with. */
static int make_way(struct notice *notice) {
    long what = notice->call.args[0];
    if (what != PTRACE_TRACEME && what != PTRACE_ATTACH && what != PTRACE_SEIZE) return 0;
    pid_t thread = what == PTRACE_TRACEME ? notice->thread : notice->call.args[1];
    struct wanted *free = wanted;
    while (free->thread && free < wanted + COUNT(wanted) - 1) free++;
    if (ptrace(PTRACE_INTERRUPT, thread, 0, 0)) return 0;
    *free = (struct wanted){thread, notice->id};
    if (what == PTRACE_TRACEME)
        answer(notice->id, RESTART_ALWAYS); /* It can stop only on its way out. */
    return 1;
}

static void hear(void) {
    struct notice notice = {0};
    if (ioctl(notices, RECEIVE, &notice)) return;
    const uint64_t *arguments = (const uint64_t *)notice.call.args;
    enum verdict verdict = GO_ON;
    subject = notice.thread;
    if (notice.call.arch != AUDIT_ARCH_X86_64) note_unseen("is a 32-bit program");
    else if (notice.call.nr == SYS_ptrace && make_way(&notice)) return;
    else verdict = see_call(notice.call.nr, arguments, request.restricted);
    if (answer(notice.id, verdict == DENY ? EPERM : 0) && verdict == MAY_BLOCK)
        blocked[blocked_count++ % COUNT(blocked)] =
            (struct blocked){subject, notice.call.nr, arguments[0], arguments[1]};
}

static int take_descriptor(int channel) {
    char room[CMSG_SPACE(sizeof(int))] __attribute__((aligned(8))), byte;
    struct iovec data = {&byte, 1};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, room, sizeof room};
    if (recvmsg(channel, &message, 0) <= 0 || !CMSG_FIRSTHDR(&message)) _exit(0);
    close(channel);
    return *(int *)CMSG_DATA(CMSG_FIRSTHDR(&message));
}

static void listen_to(int channel) {
    sigset_t stops;
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&stops), sigaddset(&stops, SIGCHLD), sigprocmask(SIG_BLOCK, &stops, NULL);
    struct pollfd news[] = {{channel, POLLIN}, {signalfd(-1, &stops, SFD_NONBLOCK), POLLIN}};
    long following =
        PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC;
    char byte;
    if (recv(channel, &request, sizeof request, 0) != sizeof request || news[1].fd < 0) return;
    /* A container may forbid either of these. Any address shows whether reading is allowed. */
    if (ptrace(PTRACE_SEIZE, request.thread, 0, following)) return;
    struct iovec ours = {&byte, 1}, theirs = {NULL, 1};
    if (direct(SYS_process_vm_readv, request.thread, &ours, 1, &theirs, 1) < 0 && errno != EFAULT)
        return;
    manner = request.manner & (IMPORTING | OWNER);
    for (send(channel, "!", 1, MSG_NOSIGNAL);;) {
        if (poll(news, 2, -1) < 0) continue;
        if (news[1].revents) {
            struct signalfd_siginfo ignored;
            int status;
            if (read(news[1].fd, &ignored, sizeof ignored) > 0)
                for (pid_t thread; (thread = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
                    request.brief &= thread != request.thread || WIFSTOPPED(status);
                    let_go_on(thread, status);
                }
        }
        if (!news[0].revents) continue;
        if (!notices)
            ioctl(news[0].fd = notices = take_descriptor(channel), SET_FLAGS, WAKE_ON_SAME_CORE);
        else if (news[0].revents & POLLIN) hear();
        else if (news[0].revents & POLLHUP) return;
    }
}

static void serve(int door) {
    struct pollfd news[] = {{door, POLLIN}, {direct(PIDFD_OPEN, shared->slot), POLLIN}};
    signal(SIGCHLD, SIG_IGN);
    while (!news[1].revents && (news[1].fd >= 0 || !kill(shared->slot, 0))) {
        if (poll(news, 2, news[1].fd < 0 ? 1000 : -1) <= 0 || !news[0].revents) continue;
        int channel = accept(door, NULL, NULL);
        if (is_own_user(channel) && !fork()) close(door), listen_to(channel), _exit(0);
        close(channel);
    }
}

/* In a new process, which leaves the server running behind it. `path` leads to the slot's log. */
EXPORTED void dots_serve(text path, uint64_t token) {
    struct sockaddr_un address;
    int file = open(path, O_RDWR), ready[2];
    struct stat status;
    if (fstat(file, &status) || status.st_size != LOG_BYTES) _exit(1);
    struct log *log = mmap(NULL, LOG_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (log == MAP_FAILED || log->token != token) _exit(1);
    if (direct(CLOSE_RANGE, 0, ~0U)) /* They may be pipes whose end somebody waits for. */
        for (long each = sysconf(_SC_OPEN_MAX); each--;) close(each);
    for (int each = 0; each < 3; each++) open("/dev/null", O_RDWR);
    if (chdir("/") || pipe(ready)) _exit(1);
    if (fork()) close(ready[1]), _exit(read(ready[0], &file, 1));
    setsid(), prctl(PR_SET_NAME, "dots-listener");
    signal(SIGTERM, SIG_IGN),
        signal(SIGINT, SIG_IGN); /* Its processes may want to tidy up first. */
    shared = log, manner = MUTED;
    int door = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (bind(door, (struct sockaddr *)&address, server_address(&address))) _exit(1);
    shared->server = getpid();
    if (!listen(door, SOMAXCONN)) close(ready[1]), serve(door);
    _exit(0);
}
#endif
