"""The program that wrote files-2, where data.txt held "old" and was last modified at 0."""

import dots


@dots.fork
def size(file):
    print("computed size")
    return len(open(file).read())


@dots.fork
def stem(file):
    from pathlib import Path

    return Path(file).stem


@dots.fork
def same(file):
    print("computed same")
    return file


file = dots.File("data.txt")
print(*dots.join([size("data.txt"), size(file), stem(file)]), open(dots.join(same(file))).read())  # noqa: SIM115
