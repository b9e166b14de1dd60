"""Mounts the project on a Linux server, without root.

In a user namespace of its own, a process may mount FUSE anywhere, unseen by others. The project
then has the path that it has on the program's host, so absolute paths work too. Where such
namespaces are forbidden, the system's `fusermount` mounts it in a temporary folder.
"""

import contextlib
import ctypes
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from dots._errors import DotsError

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _NO_SETUID, _NO_DEVICES, _REMOUNT = 1, 2, 4, 32
_BIND, _MOVE, _RECURSIVE, _UNBINDABLE, _SLAVE = 2**12, 2**13, 2**14, 2**17, 2**19
_DETACH = 2
_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def mounted(path: str, scratch: Path) -> Iterator[tuple[int, str]]:
    """Yields FUSE's descriptor and the project's path here. Call before any OS thread starts."""
    (stage := scratch / "project").mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        # A namespace cannot be left, and some systems forbid only what comes after entering one.
        if path.startswith("/") and _may_mount(stage):
            _enter_namespace()
            _make_way(Path(path), stage, stack)
            descriptor = _mount_fuse(path)
            stack.callback(_libc.umount2, os.fsencode(path), _DETACH)
        else:
            descriptor = _ask_fusermount(path := str(stage), stack)
        stack.callback(os.close, descriptor)
        yield descriptor, path


def _may_mount(stage: Path) -> bool:
    if (child := os.fork()) == 0:
        try:
            _enter_namespace()
            _mount_fuse(str(stage))
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _enter_namespace() -> None:
    user, group = os.getuid(), os.getgid()
    if user or _libc.unshare(_NEW_MOUNTS):
        _require(_libc.unshare(_NEW_MOUNTS | _NEW_USERS))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("none", "/", "", _RECURSIVE | _SLAVE)


def _make_way(path: Path, stage: Path, stack: contextlib.ExitStack) -> None:
    """Makes the folder. If it may not, it covers the one above with a likeness that has room."""
    above = next(each for each in (path, *path.parents) if os.path.isdir(each))
    if above == path and os.access(path, os.X_OK):
        return
    above = above.parent if above == path else above
    missing = [each for each in (path, *path.parents) if above in each.parents]
    if os.access(above, os.W_OK | os.X_OK) and not os.path.lexists(missing[-1]):
        for each in reversed(missing):
            each.mkdir()
            stack.callback(_remove_if_empty, each)
        return
    os.path.isdir(Path.home())  # An automounter lists it only once it has been used.
    _mount("tmpfs", stage, "tmpfs", 0, "mode=755")
    _mount("none", stage, "", _UNBINDABLE)
    with contextlib.suppress(PermissionError):
        for each in [x for x in above.iterdir() if x != missing[-1]]:
            with contextlib.suppress(OSError):
                _show(each, stage / each.name)
    (stage / path.relative_to(above)).mkdir(parents=True)
    _mount("none", stage, "", _REMOUNT | _BIND | _READ_ONLY)  # Or `../out.csv` would be lost.
    os.chdir(stage)
    _mount(".", above, "", _MOVE)
    if above == above.parent:
        os.chroot(".")
    os.chdir("/")


def _show(real: Path, likeness: Path) -> None:
    if real.is_symlink():
        likeness.symlink_to(real.readlink())
    else:
        likeness.mkdir() if real.is_dir() else likeness.touch()
        _mount(real, likeness, "", _BIND | _RECURSIVE)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _mount_fuse(path: str) -> int:
    descriptor = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={descriptor},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
    _mount("dots", path, "fuse", _NO_SETUID | _NO_DEVICES, options)
    return descriptor


def _ask_fusermount(path: str, stack: contextlib.ExitStack) -> int:
    cause = "it allows no FUSE in a user namespace, and has no fusermount3"
    if program := shutil.which("fusermount3") or shutil.which("fusermount"):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            done = subprocess.run(
                [program, "-o", "fsname=dots", "--", path],
                env={**os.environ, "_FUSE_COMMFD": str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                capture_output=True,
                errors="replace",
            )
            if done.returncode == 0:
                stack.callback(subprocess.run, [program, "-uzq", "--", path])
                os.set_inheritable(descriptor := socket.recv_fds(ours, 1, 1)[1][0], False)
                return descriptor
        cause = done.stderr.strip()
    raise DotsError(
        f"cannot show it the project's files, as {cause}; have fuse3 installed there, or launch "
        "with --no-files and pass inputs and outputs as dots.File"
    )


def _mount(source: object, target: object, kind: str, flags: int, options: str = "") -> None:
    texts = [os.fsencode(str(each)) for each in (source, target, kind)]
    _require(_libc.mount(*texts, ctypes.c_ulong(flags), options.encode()))


def _require(result: int) -> None:
    if result:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
