"""A library that DOTS has never met: what the program does to it takes effect, or is refused."""

import pytest

from matrices import matrix

LIBRARY = """
    import contextlib, contextvars, threading, types

    class _Native:  # Stands for state that no Python code shows.
        def __init__(self):
            self.box = {}
        def put(self, name, value):
            self.box[name] = value

    _native, _MODE, _DIGITS, OPTIONS = _Native(), "usual", 8, {"inner": {"a.b": [1]}}
    _local, _variable = threading.local(), contextvars.ContextVar("v")
    _flags = types.SimpleNamespace()

    def show():
        box = {name: x() if callable(x) else x for name, x in _native.box.items()}
        return str((box, _MODE, _DIGITS, OPTIONS, vars(_local), _variable.get(0), _flags))

    def set_mode(mode):
        global _MODE
        if mode not in ("usual", "fast"):
            raise ValueError(mode)
        _MODE = mode

    def digits(count):
        global _DIGITS
        _DIGITS = count

    def set_option(name, value):
        OPTIONS[name] = value

    def use_flag(value):
        _flags.value = value

    def set_level(level):
        _native.put("level", level)

    def get_level():
        return _native.box.get("level", 0)

    def set_label(graph, label):
        graph["label"] = label

    def register(name):
        return lambda function: (_native.put(name, function), function)[1]

    def init(project):
        _native.put("project", project)

    class Config:
        def update(self, **options):
            for pair in options.items():
                _native.put(*pair)

    config = Config()

    @contextlib.contextmanager
    def in_mode(mode):
        global _MODE
        before, _MODE = _MODE, mode
        yield
        _MODE = before

    @contextlib.contextmanager
    def in_thread():
        _local.on = True
        yield
        del _local.on

    @contextlib.contextmanager
    def in_context():
        token = _variable.set(1)
        yield
        _variable.reset(token)

    @contextlib.contextmanager
    def natively():
        _native.put("on", True)
        yield
        _native.box.clear()

    class Thing:
        def __init__(self, size):
            self.size, self.lock = size, threading.Lock()

    class Watched(list):
        def __init__(self, *items):
            self.log = []
            self.extend(items)
        def extend(self, items):
            self.log.append(len(items))
            super().extend(items)

    class Forgetful:
        def __init__(self, size):
            self.size = size
        def __reduce__(self):
            return Forgetful, (self.size,)
"""
HEAD = """
    import unknown

    def show():
        return unknown.show()

    forked = dots.fork(show)
    nested = dots.fork(lambda: dots.join(forked()))
"""
STATEMENTS = {
    "global": "unknown.set_mode('fast')",
    "hidden": "unknown.set_level(len('abc'))",
    "method": "unknown.config.update(depth=2)",
    "any name": "unknown.digits(3)",
    "table": "unknown.set_option('new', [1])",
    "own table": "unknown.OPTIONS.update(size=5)",
    "inner item": "unknown.OPTIONS['inner']['a.b'][0] = 2",
    "any item": "unknown.OPTIONS[str(1)] = 2",
    "attribute": "unknown.use_flag(4)",
    "given": "dots.setup(unknown.init, 'mine')",
}


@pytest.fixture(autouse=True)
def library(project):
    project.env["PYTHONPATH"] = str(project.write("site-packages/unknown.py", LIBRARY).parent)


@matrix(name=STATEMENTS, quick=3)
def test_a_set_up_call_takes_effect_counts_in_the_key_and_stays_with_its_thread(project, name):
    project.script(f"""{HEAD}
    def change():
        {STATEMENTS[name]}

    before = show()
    assert dots.join(forked()) == before
    changed = dots.join(dots.fork(lambda: (change(), show(), dots.join(forked())))())
    assert dots.join([forked.options(checkpoint=False)(), nested()]) == [before, before]
    change()
    assert before != show() == changed[1] == changed[2]
    assert dots.join([forked(), nested()]) == [show(), show()]
    """)
    assert "Warning" not in project.run(DOTS_SLOTS=1).err


def test_a_block_takes_effect_or_is_refused_only_while_it_is_open(project):
    project.script(f"""{HEAD}
    usual = show()
    with unknown.in_mode("fast"):
        assert dots.join(nested()) == show() != usual
    with unknown.in_thread():
        assert dots.join(nested()) == show() != usual
    with unknown.in_context():
        assert dots.join(nested()) == show() != usual
    with unknown.natively():
        assert dots.join(dots.fork(abs)(-1)) == 1
        try:
            forked()
        except dots.DotsError as error:
            print(error)
    assert dots.join(forked()) == usual
    """)
    out = project.run().out
    assert "unknown.natively()" in out and "dots.setup" in out


def test_a_call_that_was_never_made_or_only_changes_its_argument_counts_for_nothing(project):
    project.script(f"""{HEAD}
    if os.getenv("START"):
        unknown.init("mine")
    unknown.set_label({{}}, time.time())
    dots.join(forked())
    """)
    assert not project.run().err
    assert "reused 1" in project.run().err
    refusal = project.run(START=1, status=1).err
    assert "unknown.init()" in refusal and "dots.setup" in refusal


def test_calls_before_the_import_of_dots_and_in_modules_and_decorators_take_effect(project):
    project.write(
        "helper.py", "import unknown\ndef start(): unknown.config.update(level=1)\nstart()"
    )
    project.write("later.py", "import unknown\nunknown.set_level(9)")
    project.write("app.py", """
        import socket, unknown
        socket.setdefaulttimeout(3)
        import dots, helper
        from unknown import set_level as put_level

        SCALE = 1

        @unknown.register("plug-in")
        def plug_in():
            return SCALE

        put_level(2)
        look = dots.fork(lambda: (unknown.show(), socket.getdefaulttimeout()))
        for SCALE in 2, 3:
            assert dots.join(look()) == look.local()
        import later
        assert dots.join(look()) == look.local()
    """)  # fmt: skip
    assert not project.run().err


def test_threads_that_begin_with_the_same_call_share_a_process(project):
    project.script("""
        import unknown

        @dots.fork
        def same(n):
            unknown.set_level(3)
            return os.getpid()

        @dots.fork
        def different(n):
            before = unknown.get_level()
            unknown.set_level(n)
            return before

        print(len(set(same.map(range(4)))), list(different.map([1, 2, 3])))
    """)
    run = project.run(DOTS_SLOTS=1)
    assert run.out == "1 [0, 0, 0]\n" and "each thread of app.different needs" in run.err


def test_a_registered_setting_travels_and_is_put_back_in_the_same_process(project):
    project.script("""
        import unknown
        dots.register_setting("level", unknown.get_level, lambda x: unknown.set_level(x))

        @dots.fork
        def swap(n):
            before = unknown.get_level()
            unknown.set_level(n)
            return before, os.getpid()

        seen = list(swap.map([1, 2]))
        unknown.set_level(7)
        seen += swap.map([1, 2])
        print([x for x, _ in seen], len({x for _, x in seen}))
    """)
    assert project.run(DOTS_SLOTS=1).out == "[0, 0, 7, 7] 1\n"


def test_what_a_set_up_function_reads_decides_on_reuse(project):
    project.script(f"""{HEAD}
    def start(name):
        with open(name) as file:
            unknown.init(file.read() + SUFFIX)

    SUFFIX = "!"
    dots.setup(start, "name.txt")
    assert dots.join(nested()) == show()
    """)
    project.write("name.txt", "one")
    project.run()
    assert "reused" in project.run().err
    project.write("name.txt", "two")
    project.run()
    project.edit("app.py", '"!"', '"?"')
    project.run()


def test_a_registered_type_travels_and_an_added_attribute_is_not_dropped(project):
    project.script("""
        import unknown
        dots.register(unknown.Thing, reduce=lambda x: (unknown.Thing, (x.size,)))

        @dots.fork
        def grow(thing):
            return unknown.Thing(thing.size + 1)

        twice = dots.fork(lambda thing: dots.join(grow(grow(thing))))
        print([dots.join(twice(unknown.Thing(n))).size for n in (1, 5)])
        things = [unknown.Forgetful(1), unknown.Forgetful(1)]
        things[0].label, things[1].label = "a", "b"
        print(*dots.fork(lambda thing: thing.label).map(things))
        print(dots.join(dots.fork(lambda x: (x, x.log))(unknown.Watched(1, 2))))
    """)
    assert project.run().out == "[3, 7]\na b\n([1, 2], [2])\n"
    assert "reused 5" in project.run().err


def test_a_module_of_the_users_is_not_taken_for_the_library_of_that_name(project):
    project.write("datasets.py", "class IterableDataset:\n    size = 3")
    project.script("""
        import datasets
        print(dots.join(dots.fork(lambda data: data.size)(datasets.IterableDataset())))
    """)
    assert project.run().out == "3\n"


def test_an_unsteady_key_is_named_in_the_first_run(project):
    project.script("""
        import types, uuid
        model = types.SimpleNamespace(run=types.SimpleNamespace(tag=uuid.uuid4().hex))
        dots.join([dots.fork(lambda given: 1)(model), dots.fork(lambda: model.run.tag)()])
    """)
    assert "as `given.run.tag` holds a random id" in project.run().err


def test_a_set_up_call_with_a_generator_is_refused(project):
    project.script(f"""{HEAD}
    import random
    unknown.set_level(random.Random(1))
    forked()
    """)
    assert "draw the same numbers" in project.run(status=1).err


def test_a_program_that_moves_into_a_new_folder_each_time_keeps_its_history(project):
    project.script("""
        os.makedirs(folder := f"outputs/{sys.argv[1]}")
        os.chdir(folder)
        dots.join(dots.fork(abs)(-1))
    """)
    project.run("app.py", "monday")
    assert "reused 1" in project.run("app.py", "tuesday").err


def test_a_module_of_a_librarys_own_class_arrives_as_the_slots_import_of_it(project):
    library = """
        import sys, types

        class Lazy(types.ModuleType):
            def is_imported(self):
                return self is sys.modules[__name__]

        def renew():
            sys.modules[__name__] = module = Lazy(__name__)
            module.__file__, module.__spec__, module.renew = __file__, __spec__, renew

        renew()
    """
    project.write("site-packages/lazy.py", library)
    project.script("""
        import lazy
        ask = dots.fork(lambda module: module.is_imported())
        print(dots.join(ask(lazy)))
        lazy.renew()
        print(dots.join(dots.fork(lambda: lazy.is_imported())()))
    """)
    assert project.run().out == "True\nTrue\n"


def test_an_import_error_that_names_no_module_keeps_its_own_words(project):
    project.script("""
        def refuse():
            raise ModuleNotFoundError("install the extras")

        class Unloadable:
            def __reduce__(self):
                return refuse, ()

        dots.join(dots.fork(lambda value: 1)(Unloadable()))
    """)
    error = project.run(status=1).err
    assert "install the extras" in error and "named None" not in error
