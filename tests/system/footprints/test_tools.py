"""Real command-line tools in threads, against `strace` and against a plain run."""

import json
import os
import re
import shutil

import pytest

from dots._footprints import harmless
from matrices import matrix

CAT = '#include <stdio.h>\nint main(){int c;FILE*f=fopen("in","r");while((c=getc(f))>0)putchar(c);}'
GO = 'package main\nimport "os"\nfunc main() { b, _ := os.ReadFile("in"); os.Stdout.Write(b) }\n'
JAVA = (
    "class Cat { public static void main(String[] a) throws Exception {"
    'System.out.print(java.nio.file.Files.readString(java.nio.file.Path.of("in"))); } }'
)
RUST = 'fn main() { print!("{}", std::fs::read_to_string("in").unwrap()) }'
GIT = "git init -q . && git add in && git -c user.name=a -c user.email=a@b commit -qm first"
# Each prints the file `in`. It has the program that it needs, its files, and how they are prepared.
TOOLS = {
    "a pipeline": ("sort", "cat in | sort | tr -d x", {}, ""),
    "make and a compiler": (
        "gcc",
        "make -sB && ./built",
        {
            "Makefile": "built: main.c\n\tgcc main.c -o built\n",
            "main.c": '#include <stdio.h>\nint main(){printf("%d",\n#include "in"\n);}',
        },
        "",
    ),
    "a static program": ("gcc", "./cat", {"a.c": CAT}, "gcc -static a.c -o cat"),
    "git": ("git", "git --no-optional-locks grep -h . -- in", {}, GIT),
    "Perl": ("perl", "perl -MFile::Copy -e 'copy(q(in), \\*STDOUT)'", {}, ""),
    "musl": ("musl-gcc", "./cat", {"a.c": CAT}, "musl-gcc a.c -o cat"),
    "Node": ("node", "node -p \"require('fs').readFileSync('in', 'utf8')\"", {}, ""),
    "R": ("Rscript", "Rscript -e 'cat(scan(\"in\", quiet=TRUE))'", {}, ""),
    "Java": ("javac", "java Cat", {"Cat.java": JAVA}, "javac Cat.java"),
    "Go": ("go", "./cat", {"cat.go": GO}, "go build cat.go"),
    "Rust": ("rustc", "./cat", {"cat.rs": RUST}, "rustc cat.rs"),
}
APP = """
    import json, subprocess
    from dots._calls import recorded
    from dots._footprints import facts
    from dots._program.clusters import current_parent

    @dots.fork
    def run(command):
        mark("ran")
        return subprocess.check_output(command, shell=True, text=True).strip()

    print(dots.join(run(sys.argv[1])))
    (row,) = recorded._list(current_parent(), "app.run")
    found = facts.decode(row.result.footprint.facts)
    paths = [os.fsdecode(facts.path_of(each, os.getcwdb())) for each in found]
    print(json.dumps([row.result.footprint.live, paths]))
"""
_CALL = re.compile(r'^\d+ +(\w+)\((?:(?:AT_FDCWD|\d+)<([^>]*)>, )?"([^"]+)"(.*)', re.M)


def traced_paths(trace, folder):
    """All that the tool named, but for what it made and removed."""
    named, made = set(), set()
    for call, start, name, rest in _CALL.findall(trace):
        path = os.path.normpath(os.path.join(start or folder, name))
        if call != "getcwd":
            (made if "O_CREAT" in rest or call.startswith("mkdir") else named).add(path)
    return named - {each for each in made if not os.path.exists(each)} | set(
        filter(os.path.exists, made)
    )


@pytest.mark.skipif(not shutil.which("strace"), reason="it needs strace")
@matrix(tool=TOOLS, quick=2)
def test_a_tool_rests_on_all_that_strace_shows(project, standing, tool):
    def run():
        before = len(project.marks("ran"))
        out, footprint = project.run("../app.py", command, cwd=folder).out.splitlines()
        return out, len(project.marks("ran")) - before, json.loads(footprint)

    needed, command, files, preparation = TOOLS[tool]
    if not shutil.which(needed):
        pytest.skip(f"it needs {needed}")
    for name, text in {**files, "in": "1"}.items():
        folder = project.write(f"work/{name}", text).parent
    project.script(APP), project.spawn("sh", "-c", preparation, cwd=folder).finish()
    out, ran, (live, paths) = run()
    assert (out, ran, live) == ("1", 1, "")
    trace = project.root / "trace"
    options = "-f", "-y", "-s", "4096", "-e", "trace=%file", "-o", trace
    project.spawn("strace", *options, "/bin/sh", "-c", command, cwd=folder).finish()
    unknown = traced_paths(trace.read_text(), folder) - set(map(os.path.normpath, paths))
    assert not [
        each
        for each in unknown
        if not harmless.is_path(os.fsencode(each), harmless.folders())
        and not any(x.is_relative_to(each) for x in (folder, folder.home()))
        and not each.startswith(project.env["TMPDIR"])
    ]
    if "make" in command:  # It had looked for its target, and found none.
        run()
    os.utime(folder / "in")
    assert run()[:2] == ("1", 0)
    (folder / "in").write_text("2")
    assert run()[:2] == ("2", 1)


PIPELINE = """
    import subprocess

    def shell(command):
        mark("ran")
        return subprocess.check_output(command, shell=True, text=True)

    @dots.fork
    def count(name):
        return shell(f"mkdir -p out && sort {name} | scale > out/{name} && cat out/{name}")

    @dots.fork(ignore_env="RUN_*")
    def join(parts):
        return shell("awk -f join.awk out/a out/b")

    print(dots.join(join(dots.join([count("a"), count("b")]))).split())
"""


def test_a_pipeline_follows_its_inputs_its_tools_and_its_variables(project, standing, rerun):
    def install(version, factor):
        text = f"#!/bin/sh\nwhile read n; do echo $(({factor} * n + ${{OFFSET:-0}})); done\n"
        project.write(f"{version}/scale", text).chmod(0o755)

    def ran(**env):
        out, count = rerun(**env)
        assert out == project.run(DOTS_SERIAL=1, **env).out.strip()
        return count

    project.script(PIPELINE), project.write("a", "2\n1\n"), project.write("b", "3\n")
    project.write("join.awk", "{ print $1 }"), install("old", 1), install("new", 10)
    project.env["PATH"] = f"{project.folder}/first:{project.folder}/old:{os.environ['PATH']}"
    assert rerun() == ("['1', '2', '3']", 3)
    assert rerun(SSH_TTY="/dev/pts/9", XDG_SESSION_ID=7, SLURM_JOB_ID=5)[1] == 0
    project.write("b", "4\n"), project.write("join.awk", "{ print -$1 }")
    assert ran() == 2
    install("old", 2)  # An upgrade.
    assert ran() == 3
    install("first", 3)  # The search now ends sooner.
    assert ran() == 3
    project.env["PATH"] = f"{project.folder}/new:{os.environ['PATH']}"
    assert ran() == 3
    assert ran(OFFSET=1) == 3
    assert "the variable OFFSET" in project.report("history", "why", "count")[-1]["changed"]
    assert rerun(OFFSET=1, RUN_ID=1)[1] == 2
