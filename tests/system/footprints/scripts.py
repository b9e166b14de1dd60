"""Parts of the programs that these tests run."""

HEAD = "import functools, glob, sqlite3, subprocess, tempfile\nfrom pathlib import Path\n"


def one_thread(project, body, options=""):
    lines = "".join(f"    {each.strip()}\n" for each in body.split(";"))
    head = f"{HEAD}@dots.fork({options})\ndef work():\n    mark('ran')\n"
    project.script(f"{head}{lines}print(dots.join(work()))")
