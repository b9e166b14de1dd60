"""Writes a library's script, in which settings and errors are source code as a user has them."""

from typing import NamedTuple

OPENING = """\
import dots
import error_checks, object_checks, observing, records, setting_checks, threads
{head}
NAMES = {{name: value for name, value in vars().items() if not name.startswith("__")}}
NAMES["__name__"] = "__main__"
SUBJECT = None

@dots.fork
def read_global(use):
    threads.count_call()
    return observing.observe(SUBJECT, use)

def as_global(x, use):
    global SUBJECT
    SUBJECT = x
    return read_global(use)
"""
OBJECT = "object_checks.check_object({n}, {source!r}, NAMES, as_global, {use}, {change!r})\n"
MINED_ERROR = "error_checks.check_error({n}, threads.run_example, {source!r})\n"
ERROR = """
def fail{n}():
    {statement}
error_checks.check_error({n}, fail{n})
"""
SETTING = """
def show{n}(label):
    threads.count_call()
    return observing.observe({effect})
if records.SECOND:
    with setting_checks.set_by_program({n}, show{n}, is_keyed={is_keyed}) as check:
        {block}
"""
LEAK = """
def make{n}():
    {statement}
def undo{n}():
    {undo}
if records.SECOND:
    setting_checks.set_by_thread({n}, show{n}, make{n}, undo{n})
"""
ENDING = 'records.record(None, "", "finished")\n'


class Subject(NamedTuple):
    """An object, an error or a setting. Its `owner` is the docstring's, if it was mined."""

    kind: str
    source: str
    owner: str = ""


def head(library):
    return "\n".join([*(f"import {name}" for name in library.modules), *library.setup])


def _split(text, separator):
    return [part.strip() for part in text.partition(f" {separator} ")[::2]]


def script(library, subjects):
    """Settings come last, as a fault in one may spoil whatever follows it."""
    parts = {"object": [], "error": [], "setting": [], "leak": []}
    for n, (kind, source, owner) in enumerate(subjects):
        if owner and kind == "object":
            text = OBJECT.format(n=n, source=source, use=None, change="")
        elif owner:
            text = MINED_ERROR.format(n=n, source=f"{head(library)}\n{source}")
        elif kind == "object":
            rest, change = _split(source, "!!")
            make, use = _split(rest, "=>")
            use = f"lambda x: ({use})" if use else None
            text = OBJECT.format(n=n, source=f"x = {make}", use=use, change=change)
        elif kind == "error":
            text = ERROR.format(n=n, statement=source)
        else:
            rest, effect = _split(source, "=>")
            statement, undo = _split(rest, "<-")
            lines = [statement, "check()", undo] if undo else [f"{statement}:", "    check()"]
            block, is_keyed = "\n        ".join(lines), kind == "setting"
            text = SETTING.format(n=n, effect=f"({effect})", block=block, is_keyed=is_keyed)
            if undo:
                parts["leak"].append(LEAK.format(n=n, statement=statement, undo=undo))
        parts["setting" if kind == "shown" else kind].append(text)
    body = "".join(text for texts in parts.values() for text in texts)
    return OPENING.format(head=head(library)) + body + ENDING
