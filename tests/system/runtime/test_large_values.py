"""Blobs, `dots.put`, `dots.File` and the limits, on the Commander's host and as if away from it."""

import pytest

from support import large_files, wait_until


@pytest.fixture(params=[pytest.param("same host", marks=pytest.mark.full), "other hosts"])
def hosts(request, project):
    project.commander("--grace", "0.2")
    if request.param == "other hosts":  # Without the token, nobody touches the store directly.
        (project.folder / ".dots" / "blobs" / "token").unlink()
    project.worker(slots=2)
    return request.param


@pytest.mark.slow
def test_a_large_argument_is_stored_once_and_seen_as_it_was_at_the_fork(project, hosts):
    project.script("""
        import numpy as np
        @dots.fork
        def spoil(n, array):
            total = array.sum()
            array[:] = -1
            mark("ran")
            await_mark("go") if n == 19 else None
            return total
        array = np.ones(3_000_000)
        threads = [spoil(n, array) for n in range(20)]
        array[0] = 2
        assert dots.join(threads) == [3_000_000] * 20
        assert dots.join(spoil(0, array)) == 3_000_001
    """)
    program = project.start()
    project.await_mark("ran", 20)
    assert len(large_files(project.folder)) == 1
    assert len(large_files(project.root / "tmp")) == (hosts == "other hosts")
    project.mark("go")
    program.finish()
    wait_until(lambda: not large_files(project.folder), "the arguments to be swept")


def test_put_gives_the_value_at_any_depth_with_the_values_own_key(project, hosts):
    project.script("""
        data = [str(n) for n in range(100_000)]
        handle = dots.put(data)
        @dots.fork
        def size(items):
            mark("ran")
            return len(items)
        @dots.fork
        def nested(box):
            return dots.join(size(box["items"])) + len(handle)
        print(dots.join(size(data)), end=" ")
        data.clear()
        print(dots.join([size(handle), nested({"items": handle})]), marks("ran"))
    """)
    assert project.run().out == "100000 [100000, 200000] 1\n"


def test_arguments_that_share_an_object_still_share_it(project):
    project.script("""
        rows = [[n] for n in range(100_000)]
        same = dots.fork(lambda rows, row: rows[5] is row)
        print(dots.join([same(rows, rows[5]), same(rows, [5])]))
    """)
    assert project.run().out == "[True, False]\n"


def test_a_file_is_keyed_by_its_contents_and_is_a_copy(project, hosts):
    project.script("""
        import pathlib
        @dots.fork
        def read(file):
            mark("ran")
            await_mark("removed")
            return pathlib.Path(file).read_text(), pathlib.Path(file).suffixes
        @dots.fork
        def relay(file):
            return dots.join(read(file))
        for n, text in enumerate(["one", "two", "one", ""]):
            path = pathlib.Path(f"{n}/data.csv.gz")
            path.parent.mkdir()
            path.write_text(text)
            thread = relay(dots.File(path))
            path.unlink()
            mark("removed")
            assert dots.join(thread) == (text, [".csv", ".gz"])
        print(marks("ran"))
        dots.File("absent.csv")
    """)
    run = project.run(status=1)
    assert run.out == "3\n" and "absent.csv is not one" in run.err


@pytest.mark.slow
def test_large_results_and_checkpoints_arrive_whole_and_old_ones_are_deleted(project, hosts):
    project.script("""
        import numpy as np
        @dots.fork(retries=1)
        def grow():
            s = dots.state({"array": np.arange(1_300_000), "bytes": b"x" * 5_000_000, "steps": 0})
            while s["steps"] < 8:
                s["array"] += 1
                s["steps"] += 1
                dots.checkpoint()
                assert s["steps"] != 4
            return s
        s = dots.join(grow())
        assert (s["array"] == np.arange(8, 1_300_008)).all() and s["bytes"] == b"x" * 5_000_000
        s["array"][:] = 0
    """)
    project.run()
    wait_until(lambda: len(large_files(project.folder)) == 2, "old checkpoints to be swept")
    assert "reused 1 result" in project.run().err


@pytest.mark.full
def test_a_result_and_a_checkpoint_may_pass_two_gibibytes(project):
    project.script("""
        import numpy as np
        @dots.fork(retries=1)
        def huge():
            s = dots.state({})
            if not s:
                s["array"] = np.zeros(2**31 + 5, np.uint8)
                s["array"][-1] = 7
                dots.checkpoint()
                raise ValueError
            return s["array"]
        array = dots.join(huge())
        print(len(array), array[-1])
    """)
    assert project.run().out == f"{2**31 + 5} 7\n"
    for path in large_files(project.folder):
        path.unlink()


def test_limits_refuse_or_slow_down(project):
    project.script("""
        from dots._protocol import limits
        limits.BACKLOG_BYTES, limits.BLOB_BYTES = 100_000, 10**6
        @dots.fork
        def step(n):
            time.sleep(0.002)
            mark("done")
        for n in range(500):
            step(n)
            assert n - marks("done") < 100
        step(b"x" * 2 * 10**6)
    """)
    assert "is over the limit of" in project.run(status=1).err


@pytest.mark.slow
def test_the_cap_evicts_least_recently_used_results_and_spares_unfinished_jobs(project):
    project.script("""
        @dots.fork
        def make(name):
            mark(name)
            return name.encode() * 1_000_000
        dots.join([make(name) for name in sys.argv[1]])
        sys.exit("k" in sys.argv[1] and len(sys.argv) == 2)
    """)
    project.env["DOTS_HISTORY_GB"] = str(3.8e6 / 2**30)
    project.run("app.py", "k", status=1)
    for names in ("a", "b", "a", "c"):
        project.run("app.py", names)
    assert len(large_files(project.folder)) == 3
    project.run("app.py", "kabc", "finish")
    assert [len(project.marks(name)) for name in "kabc"] == [1, 1, 2, 1]


def test_a_result_that_a_neighbour_clears_from_the_cache_is_fetched_again(project, hosts):
    project.script("""
        @dots.fork
        def use():
            from dots._blobs import store
            read = store.read_file

            def cleared_first(path, **options):
                if "blobs" not in path.parts and len(path.name) > 30 and path.suffix == "":
                    store.read_file = read
                    path.unlink()
                return read(path, **options)

            thread = dots.fork(lambda: b"!" * 500_000)()
            dots.Group([thread]).join_any()
            store.read_file = cleared_first
            return len(dots.join(thread)), store.read_file is read

        print(*dots.join(use()))
    """)
    assert project.run().out == f"500000 {hosts == 'other hosts'}\n"


def test_too_many_arrays_or_too_large_a_file_are_refused_before_any_is_stored(project):
    project.set_limits(BLOBS_PER_VALUE=5, BLOB_BYTES=10**7)
    project.script("""
        import numpy as np
        with open("sparse", "wb") as file:
            file.truncate(10**12)
        os.mkdir("many")
        for n in range(6):
            open(f"many/{n}", "w").close()
        arrays = [np.full(200_000, n) for n in range(6)]
        files = map(dots.File, ["sparse", "many"])
        for value in arrays, [arrays[0], np.ones(2 * 10**6)], *files:
            try:
                dots.fork(len)([value])
            except dots.DotsError as error:
                print(error)
        assert all(os.path.getsize(each) < 10**6 for each in os.scandir(".dots/blobs"))
    """)
    lines = project.run().out.splitlines()
    assert ["over the limit" in each for each in lines] == [False, True, True, False]


@pytest.mark.slow
def test_many_mapped_results_need_no_more_descriptors_than_there_are(project):
    project.script("""
        import resource, numpy as np
        from dots._blobs import folder
        results = [dots.fork(np.full)(20_000, n) for n in range(300)]
        dots.join(results[0])
        folder._MAPPED_BYTES = 1
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 200))
        print(sum(each[-1] for each in dots.join(results)))
    """)
    assert project.run().out == "44850\n"


@pytest.mark.slow
def test_a_restarted_commander_deletes_old_checkpoints_and_half_written_blobs(project):
    project.commander().kill()
    project.commander("--slots", 1, "--grace", 0.2)
    project.script("""
        @dots.fork
        def work():
            from pathlib import Path
            state = dots.state({})
            for n in range(5):
                state["data"] = bytes([n]) * 2 * 10**6
                dots.checkpoint()
            if not marks("crashed"):
                mark("crashed")
                Path.chmod = lambda *_: os._exit(1)
                return bytes(3 * 10**6)
            mark("saved"), await_mark("go")
        dots.join(work())
    """)
    program, blobs = project.start(), project.folder / ".dots" / "blobs"
    project.await_mark("saved")
    wait_until(lambda: len(large_files(blobs)) == 1 and not list(blobs.glob("*.part")))
    project.mark("go")
    program.finish()


def test_serial_mode_keeps_large_stored_and_put_values(project):
    project.script("""
        for n in range(5):
            dots.stored("large").save(data := bytes([n]) * 10**6)
        assert sum(len(files) for _, _, files in os.walk(os.environ["TMPDIR"])) == 1
        print(dots.stored("large").read() == data, dots.join(dots.fork(len)(dots.put(data))))
    """)
    assert project.run(DOTS_SERIAL=1).out == "True 1000000\n"
