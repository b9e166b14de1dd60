"""Writes to shared memory and to mapped files land, whatever the options."""

import pytest

from matrices import matrix

pytestmark = pytest.mark.usefixtures("standing")

# Each makes `TABLE`, of four small numbers.
TABLES = {
    "array over a RawArray": "np.frombuffer(mp.RawArray('d', 6))[2:]",
    "memmap": "np.memmap('table', 'f8', 'w+', shape=4, offset=24)",
    "RawArray": "mp.RawArray('i', 4)",
    "Array": "mp.Array('i', 4)",
    "mmap": "mmap.mmap(file.fileno(), 4)",
    "memoryview": "memoryview(mmap.mmap(file.fileno(), 8))[4:]",
    "SharedMemory": "np.ndarray(4, 'u1', memory.buf)",
}


@matrix(table=TABLES, quick=3)
def test_writes_land_from_a_global_an_argument_and_a_nested_fork(project, table):
    project.script(f"""
        import mmap, multiprocessing as mp, numpy as np, tempfile
        from multiprocessing.shared_memory import SharedMemory

        (file := tempfile.TemporaryFile()).truncate(8)
        memory = SharedMemory(create=True, size=4)
        TABLE = {TABLES[table]}

        @dots.fork
        def add(table, at):
            (TABLE if table is None else table)[at] += at + 1

        nested = dots.fork(lambda table: dots.join(add(table, 3)))
        for _ in range(2):
            dots.join([add(None, 0), add(TABLE, 1), add(dots.put(TABLE), 2), nested(TABLE)])
        print([int(each) for each in TABLE[:]])
        memory.unlink()
    """)
    for _ in range(2):
        run = project.run()
        assert run.out == "[2, 4, 6, 8]\n" and "app.add are not kept" in run.err


def test_locks_values_events_and_queues_work_as_in_a_pool(project):
    project.script("""
        import multiprocessing as mp

        def keep(*given):
            global COUNT, EVENT, QUEUE
            COUNT, EVENT, QUEUE = given

        def add(n):
            EVENT.wait()
            for _ in range(20):
                with COUNT.get_lock():
                    COUNT.value += n
            QUEUE.put(n)

        shared = count, event, queue = mp.Value("i", 0), mp.Event(), mp.Queue()
        with dots.Executor(initializer=keep, initargs=shared) as executor:
            results = executor.map(add, range(5))
            event.set()
            list(results)
        print(count.value, sorted(queue.get() for _ in range(5)))
    """)
    assert project.run().out == "200 [0, 1, 2, 3, 4]\n"


def test_a_lock_that_a_killed_slot_held_is_released(project):
    project.script("""
        import multiprocessing as mp

        @dots.fork
        def hold(lock):
            with lock:
                mark("held")
                if marks("held") == 1:
                    os.kill(os.getpid(), signal.SIGKILL)
            return marks("held")

        print(dots.join(hold(mp.Lock())))
    """)
    assert project.run().out == "2\n"


def test_memory_that_no_other_process_can_open_is_refused(project):
    project.script("""
        import mmap, numpy as np
        dots.fork(len)(np.frombuffer(mmap.mmap(-1, 8)))
    """)
    assert "writes to it would be lost" in project.run(status=1).err
