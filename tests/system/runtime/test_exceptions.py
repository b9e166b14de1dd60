"""However a thread fails, its joiner gets a clear error."""

import pytest

pytestmark = pytest.mark.usefixtures("standing")


def test_every_way_to_fail_at_every_step_ends_in_a_clear_error(project):
    project.script("""
        import ctypes
        PROGRAM = os.getpid()

        def fail(how):
            if how == "raise":
                raise OverflowError("on purpose")
            sys.exit(5) if how == "exit" else ctypes.string_at(0)

        def rebuild(step, how):
            if step == "unpickling":
                fail(how)

        class Trap:
            def __init__(self, step, how):
                self.step, self.how = step, how
            def __reduce__(self):
                if self.step == "pickling":
                    fail(self.how)
                return rebuild, (self.step, self.how)

        class TrapError(Trap, Exception):
            def __str__(self):
                return "the message"

        @dots.fork
        def task(what, step, how, argument=None):
            if step == "running":
                fail(how)
            if what == "exception":
                raise TrapError(step, how)
            return Trap(step, how)

        def attempt(what, step, how):
            return dots.join(task(what, step, how, Trap(step, how) if what == "argument" else None))

        for what in ("argument", "result", "exception"):
            for step in ("pickling", "running", "unpickling"):
                for how in ("raise", "exit", "segfault"):
                    # The caller does these itself, so a thread is the caller, and takes the crash.
                    in_caller = (what == "argument") == (step == "pickling") and step != "running"
                    call = dots.fork(attempt) if in_caller else None
                    try:
                        dots.join(call(what, step, how)) if call else attempt(what, step, how)
                    except Exception as error:
                        print(what, step, how, type(error).__name__, repr(str(error)))
    """)
    lines = project.run().out.splitlines()
    cells = {tuple(line.split()[:3]): line.split(maxsplit=4)[3:] for line in lines}
    assert len(cells) == 27
    for (what, step, how), (kind, text) in cells.items():
        if how == "segfault":
            assert kind == "Crashed" and "SIGSEGV" in text
        elif step == "running":
            assert (kind, "on purpose" in text) == (
                "OverflowError",
                True,
            ) or "SystemExit: 5" in text
        elif what == "exception":
            assert (kind, text) == ("TrapError", "'the message'")
        else:
            assert kind in ("TypeError", "DotsError", "RemoteError")
            assert ("on purpose" if how == "raise" else "5") in text


def test_awkward_exceptions_arrive_with_their_type(project):
    project.script("""
        import threading
        class Picky(Exception):
            def __init__(self, code, *, detail):
                super().__init__(f"code {code}")
                self.detail = detail
        def picky(detail):
            try:
                open("/nowhere")
            except OSError as error:
                raise Picky(3, detail=detail() if detail else "plain") from error
        def deep():
            deep()
        def catch(function, *args):
            try:
                dots.dots_join(dots.dots_fork(function, *args))
            except Exception as error:
                return error
        for detail in (None, lambda: threading.Lock()):
            error = catch(picky, detail)
            assert (type(error), str(error), error.__cause__.errno) == (Picky, "code 3", 2)
        class Slotted(Exception):
            __slots__ = ("code",)
        def slotted():
            error = Slotted()
            error.code = 7
            raise error
        assert catch(slotted).code == 7
        assert catch(__import__, "nowhere").name == "nowhere"
        assert catch(getattr, 1, "absent").name == "absent"
        assert catch(os.rename, "/no/a", "/no/b").filename2 == "/no/b"
        assert type(catch(deep)) is RecursionError
        assert catch(b"\\xff".decode).reason == "invalid start byte"
        assert catch(compile, "1 +", "name.py", "exec").filename == "name.py"
        assert catch(lambda: next(iter([]))).__class__ is StopIteration
        assert "KeyboardInterrupt" in str(catch(exec, "raise KeyboardInterrupt"))
    """)
    project.run()


def test_an_error_that_answers_any_attribute_and_a_length_that_fails_do_no_harm(project):
    project.script("""
        class Odd(Exception):
            def __getattr__(self, name):
                return None

        class Items:
            __iter__ = lambda self: iter([-1])
            __len__ = lambda self: 1 / 0

        def fail():
            raise Odd("odd")

        print(dots.join(dots.fork(fail)(), return_exceptions=True), *dots.fork(abs).map(Items()))
    """)
    out = project.run().out
    assert "odd" in out and "killed" not in out and out.endswith(" 1\n")
