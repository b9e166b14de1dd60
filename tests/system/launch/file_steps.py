"""Random uses of files, by threads and by their program in turn. It prints all that they saw."""

import errno
import mmap
import os
import random
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import dots

NAMES = ["a", "b", "c.txt", "d", "d/a", "d/b", "d/e", "d/e/f", "g h", "é"]


def write(chance, path, _):
    return path.write_bytes(chance.randbytes(chance.choice([0, 5, 5000, 700_000])))


def append(chance, path, _):
    with open(path, "ab") as file:
        return file.write(chance.randbytes(9))


def patch(chance, path, _):
    with open(path, "r+b", 0) as file:
        for _ in range(3):
            file.seek(chance.randrange(900_000))
            file.write(chance.randbytes(3000))
            file.truncate(chance.randrange(900_000)) if chance.random() < 0.3 else None
        file.seek(0)
        return hash(int.from_bytes(file.read()))


def mapped(chance, path, _):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        pages[chance.randrange(len(pages))] = 7


def read_removed(_, path, __):
    with open(path, "rb") as file:
        path.unlink()
        return hash(int.from_bytes(file.read()))


def look(_, path, __):
    found = path.lstat()
    return found.st_mode, stat.S_ISREG(found.st_mode) and found.st_size


def set_time(chance, path, _):
    os.utime(path, ns=(moment := chance.randrange(10**18), moment))
    return path.stat().st_mtime_ns == moment


STEPS = [
    *[write, append, patch, mapped, read_removed, look, set_time, write, write],
    *[lambda _, path, __: hash(int.from_bytes(path.read_bytes()))] * 4,
    *[lambda _, path, __: path.mkdir()] * 2,
    lambda _, path, __: sorted(os.listdir(path.parent)),
    lambda _, path, __: path.unlink(),
    lambda _, path, __: path.rmdir(),
    lambda _, path, __: path.touch(exist_ok=False),
    lambda chance, path, _: path.chmod(chance.choice([0o700, 0o755])),
    lambda chance, path, _: os.truncate(path, chance.randrange(9000)),
    lambda _, path, other: os.replace(path, other),
    lambda _, path, other: bool(shutil.copy2(path, other)),
    lambda _, path, other: os.link(path, other, follow_symlinks=False),
    lambda _, path, other: path.symlink_to(other.name),
    lambda _, path, __: subprocess.run(["cksum", path], capture_output=True).stdout[:8],
]


def take_steps(seed):
    chance, seen = random.Random(seed), []
    for _ in range(chance.randrange(1, 12)):
        paths = [Path("work", chance.choice(NAMES)) for _ in range(2)]
        step = chance.choice(STEPS)
        try:
            seen.append((step.__name__, str(paths[0]), step(chance, *paths)))
        except (OSError, ValueError) as error:
            seen.append((step.__name__, errno.errorcode.get(getattr(error, "errno", 0))))
    return seen


if __name__ == "__main__":
    os.umask(0o22), os.mkdir("work")
    forked = dots.fork(take_steps, checkpoint=False)
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, dots.join(forked(seed)) if seed % 3 else take_steps(seed))
