"""Observing a subprocess never changes what it does. Where it cannot be observed, it is live."""

import os
import shutil
import sys

import pytest

from support import alive, wait_until
from system.footprints.scripts import one_thread


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"it needs {programs}")


def build(project, name, source, *options):
    project.write(f"{name}.c", "#define _GNU_SOURCE\n" + source)
    project.spawn("gcc", "-w", f"{name}.c", "-o", name, *options).finish()


def test_this_python_has_the_native_observer(project, standing):
    one_thread(project, "from dots._footprints.events import observers; return observers[0].native")
    assert project.run().out == "True\n"


WAYS = """
    import ctypes, json, multiprocessing, subprocess

    def forked(start):
        if not (child := os.fork()):
            start()
        os.waitpid(child, 0)

    LINE = "cat in > $0"
    WAYS = {
        "run": lambda out: subprocess.run(["sh", "-c", LINE, out]),
        "spawn": lambda out: os.waitpid(os.posix_spawnp("sh", ["sh", "-c", LINE, out], {}), 0),
        "system": lambda out: os.system(f"cat in > {out}"),
        "popen": lambda out: (c := ctypes.CDLL(None), setattr(c.popen, "restype", ctypes.c_void_p),
            c.pclose(ctypes.c_void_p(c.popen(f"cat in > {out}".encode(), b"r")))),
        "exec": lambda out: forked(lambda: os.execlp("sh", "sh", "-c", LINE, out)),
        "execl": lambda out: forked(lambda: ctypes.CDLL(None).execl(
            b"/bin/sh", b"sh", b"-c", LINE.encode(), out.encode(), None)),
    }

    @dots.fork
    def start(way):
        mark("ran")
        WAYS[way](way)
        return open(way).read()

    print("".join(dots.join([start(each) for each in WAYS])))
"""


def test_each_way_to_start_a_program_is_observed(project, standing, rerun):
    project.script(WAYS), project.write("in", "a")
    assert [rerun(), rerun()] == [("aaaaaa", 6), ("aaaaaa", 0)]
    project.write("in", "b")
    assert rerun() == ("bbbbbb", 6)


SIGNALS = r"""
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
static volatile int heard;
static void hear(int number) { heard++; }
int main(void) {
    struct stat status;
    struct epoll_event event;
    int failed = 0;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = hear}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    while (heard < 3000) failed += stat("signals.c", &status) || close(open("signals.c", O_RDONLY));
    mkfifo("pipe", 0600);
    int interrupted = open("pipe", O_RDONLY) < 0 && errno == EINTR;
    unlink("pipe"), setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    if (!fork()) return usleep(20000);
    printf("%d %d %d\n", failed, interrupted, epoll_wait(epoll_create(1), &event, 1, 100));
}
"""


@needs("gcc")
def test_a_signal_interrupts_only_the_calls_that_it_would_have(project, standing):
    build(project, "signals", SIGNALS)
    one_thread(project, "return subprocess.getoutput('./signals')")
    assert project.run().out == project.spawn("./signals").finish().out == "0 1 0\n"


def test_a_process_can_be_stopped_continued_and_killed(project, standing):
    project.script("""
        import subprocess
        @dots.fork
        def work():
            child = subprocess.Popen([shutil.which("sleep"), "100"], close_fds=False)
            child.send_signal(signal.SIGSTOP)
            stopped = os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
            child.send_signal(signal.SIGCONT), child.terminate()
            orphan = "import ctypes, time; ctypes.CDLL(None).prctl(1, 9); time.sleep(0.1)"
            lives = subprocess.run([sys.executable, "-Sc", orphan], close_fds=False).returncode
            return stopped, child.wait(), lives, "LD_PRELOAD" in os.environ
        import shutil
        print(*dots.join(work()))
    """)
    assert project.run().out == "True -15 0 False\n"


def test_a_daemon_works_on_after_its_thread_and_its_worker(project):
    project.write("daemon.sh", 'until [ -e "$MARKS/go" ]; do sleep 0.02; done; cp in copy')
    one_thread(
        project,
        "quiet = dict.fromkeys(['stdout', 'stderr'], subprocess.DEVNULL);"
        "return subprocess.Popen(['sh', 'daemon.sh'], start_new_session=True, **quiet).pid",
    )
    daemon = int(project.run().out)
    wait_until(lambda: not project.supervisors())
    project.write("in", "text"), project.mark("go")
    wait_until(lambda: not alive(daemon))
    assert (project.folder / "copy").read_text() == "text"


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("strace -f -o /dev/null sh -c 'cat in && true'", marks=needs("strace")),
        pytest.param(
            "gdb -nx -batch -ex run --args cat in 2>&1 | grep -x '[ab]'",
            marks=[needs("gdb"), pytest.mark.full],
        ),
    ],
)
def test_a_debugger_works_and_its_program_is_still_observed(project, standing, rerun, command):
    one_thread(project, f"return subprocess.getoutput({command!r})")
    for text in "ab":
        project.write("in", f"{text}\n")
        assert rerun() == (text, 1)


@pytest.mark.slow
def test_dots_within_dots_gives_fresh_answers(project, standing):
    project.script(
        "import subprocess\nprint(dots.join(dots.fork(subprocess.getoutput)('cat ../in')))",
        "inner/app.py",
    )
    one_thread(
        project,
        "own = dict(env={**os.environ, 'DOTS_DIR': '.dots'}, text=True);"
        "return subprocess.check_output([sys.executable, 'app.py'], cwd='inner', **own)",
    )
    for text in "ab":
        project.write("in", text)
        assert project.run().out.strip() == text


FORBIDDING = r"""
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, atoi(words[1]), 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps});
    return execv(words[2], words + 2);
}
"""
FORBIDDEN = {"seccomp": 317, "ptrace": 101, "process_vm_readv": 310}


@needs("gcc")
@pytest.mark.parametrize(
    "call", [pytest.param(x, marks=[pytest.mark.full] * (x != "seccomp")) for x in FORBIDDEN]
)
def test_in_a_container_that_forbids_it_the_result_is_live(project, standing, call):
    build(project, "forbid", FORBIDDING)
    project.write("step.sh", "cat in")
    one_thread(project, "return subprocess.getoutput('sh step.sh')")
    for text in "ab":
        project.write("in", text)
        run = project.spawn("./forbid", FORBIDDEN[call], sys.executable, "app.py").finish()
        assert run.out == f"{text}\n" and "app.work (what sh reads)" in run.err


RING = r"""
#include <sys/syscall.h>
int main(void) { char settings[120] = {0}; syscall(425, 1, settings); }
"""


@needs("gcc")
def test_a_program_with_io_uring_is_live(project, standing, rerun):
    build(project, "ring", RING), one_thread(project, "os.system('./ring')")
    assert "as it uses io_uring" in project.run().err and rerun()[1] == 1


# Another user, who may still use the test's files.
AS_NOBODY = (
    *("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"),
    *(f"--{each}-caps=+dac_override,+dac_read_search" for each in ("inh", "ambient")),
)


@needs("setpriv")
@pytest.mark.skipif(os.geteuid() != 0, reason="it makes a setuid program")
def test_an_ordinary_user_is_observed_and_a_setuid_program_keeps_its_rights(project):
    for folder in (project.folder, *project.folder.parents[:4]):  # `access` has no such rights.
        folder.chmod(folder.stat().st_mode | 0o001)
    shutil.copy(shutil.which("id"), project.folder / "whose"), project.write("in", "a")
    (project.folder / "whose").chmod(0o4755), project.write("late.sh", "./whose -u; true")
    project.script("""
        import subprocess
        ask = dots.fork(lambda line: mark(line[:3]) or subprocess.getoutput(line))
        direct = dots.fork(lambda: subprocess.check_output(["./whose", "-u"], text=True).strip())
        print(*dots.join([ask("cat in"), direct(), ask("true && ./whose -u")]))
        print(dots.join(ask.options(ignore_files="*")("sh late.sh")))
        print(dots.join(ask("sh late.sh"), return_exceptions=True))
    """)
    for _ in range(2):
        run = project.spawn(*AS_NOBODY, sys.executable, "app.py").finish()
        plain, unobserved, refusal = run.out.splitlines()
        assert (plain, unobserved) == ("a 0 0", "0")
        assert "whose, which is setuid" in refusal and 'ignore_files="*"' in refusal
    assert (len(project.marks("cat")), len(project.marks("tru"))) == (1, 2)


@needs("gcc")
@pytest.mark.slow
def test_a_shared_library_counts_for_each_thread_that_loads_it(project, standing, rerun):
    project.script("""
        import ctypes
        value = dots.fork(lambda n: ctypes.CDLL("./model").value())
        print(*[dots.join(value(int(n))) for n in sys.argv[1:]])
    """)
    build(project, "model", "int value(void) { return 1; }", "-shared")
    assert rerun(1, 2, DOTS_SLOTS=1)[0] == "1 1"
    build(project, "model", "int value(void) { return 2; }", "-shared")
    assert rerun(2)[0] == "2"
