"""A damaged, foreign or full state folder."""

import sqlite3
import subprocess

import pytest

from matrices import matrix
from support import BIN

BIG = """
@dots.fork
def make(n):
    mark(f"made {n}")
    return bytes([n]) * (500_000 if n else 50)
assert dots.join([make(n) for n in range(3)]) == [b"\\0" * 50, b"\\1" * 500_000, b"\\2" * 500_000]
"""


@pytest.mark.slow
@matrix(damage=["missing", "torn", "flipped"], quick=1)
def test_a_damaged_blob_is_recomputed_and_nothing_else(project, damage):
    project.script(BIG)
    project.run()
    blobs = (project.folder / ".dots" / "blobs").iterdir()
    [blob] = [path for path in blobs if b"\1" * 999 in path.read_bytes()]
    data = blob.read_bytes()
    blob.unlink()
    if damage != "missing":
        blob.write_bytes(data[:1000] if damage == "torn" else data[:999] + b"!" + data[1000:])
    project.run(), project.run()
    assert [len(project.marks(f"made {n}")) for n in range(3)] == [1, 2, 1]


def test_a_flipped_bit_in_a_row_is_recomputed(project):
    project.script(BIG)
    project.run()
    database = project.folder / ".dots" / "history.sqlite"
    stored = b"C2" + b"\0" * 50
    assert database.read_bytes().count(stored) == 1
    database.write_bytes(database.read_bytes().replace(stored, b"C2\1" + b"\0" * 49))
    project.run()
    assert [len(project.marks(f"made {n}")) for n in range(3)] == [2, 1, 1]


@matrix(kept_bytes=[0, 4096, 3 * 4096], quick=1)
def test_a_damaged_database_is_named_and_left_as_it_is(project, kept_bytes):
    project.script(BIG)
    project.run()
    database = project.folder / ".dots" / "history.sqlite"
    database.write_bytes(database.read_bytes()[:kept_bytes].ljust(database.stat().st_size, b"!"))
    assert "history.sqlite is damaged" in project.run(status=1).err
    assert len(list((project.folder / ".dots" / "blobs").iterdir())) >= 3


@pytest.mark.slow
def test_a_state_folder_from_a_newer_version_is_refused_unchanged(project):
    project.script(BIG)
    project.run()
    path = project.folder / ".dots" / "history.sqlite"
    with sqlite3.connect(path) as database:
        database.execute("update meta set value = 99 where name = 'format'")
    database.close()
    before = path.read_bytes()
    assert "has format 99" in project.run(status=1).err
    assert "upgrade DOTS" in project.spawn(BIN / "dots-commander", "start").finish(1).err
    assert path.read_bytes() == before


@pytest.mark.slow
@matrix(size=[50_000, 3_000_000], quick=1)
def test_a_full_disk_is_an_error_and_every_joined_result_is_kept(project, size):
    project.script(f"""
        import resource
        @dots.fork
        def make(n):
            mark(f"made {{n}}")
            return bytes([n]) * ({size} if n > 3 else 1)
        if len(sys.argv) > 1:  # Its Commander and slots inherit this.
            resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        for n in range(100):
            assert dots.join(make(n))[0] == n
            print(n)
    """)
    full = project.run("app.py", "full", status=1)
    assert "free some disk space" in full.err
    project.run()
    assert all(len(project.marks(f"made {n}")) == 1 for n in full.out.split()) and full.out


@pytest.fixture
def small_disk(project):
    (folder := project.folder / ".dots").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m,mode=700", "none", folder], check=True)
    yield folder
    subprocess.run(["umount", "-l", folder], check=True)


@pytest.mark.cluster
@pytest.mark.parametrize("size", [1000, 100_000])
@pytest.mark.parametrize("standing", [False, True])
def test_forgetting_and_pruning_work_on_a_full_disk(project, small_disk, standing, size):
    if standing:
        project.commander("--slots", 2)
    project.script(f"""
        @dots.fork
        def small(n):
            return bytes(50_000)
        @dots.fork
        def pad(n):
            return bytes({size})
        dots.join([small(n) for n in range(30)])
        for _ in pad.map(range(int(sys.argv[1]))):
            pass
    """)
    project.run("app.py", 0)
    assert "free some disk space" in project.run("app.py", 10**6, status=1).err
    with pytest.raises(OSError), (small_disk / "rest").open("wb") as file:
        file.write(bytes(50 * 2**20))
    assert project.report("history", "prune", "--max-size", "0")["spared_bytes"]
    assert project.report("history", "forget", "pad")["entries"]
    assert "reused 30 results" in project.run("app.py", 10).err


@pytest.mark.slow
def test_a_blob_that_cannot_be_read_for_a_while_costs_no_checkpoint(project):
    project.script("""
        @dots.fork
        def work():
            s = dots.state({"data": b""})
            if not s["data"]:
                mark("started")
                s["data"] = b"!" * 500_000
                dots.checkpoint()
            assert marks("go")
            return len(s["data"])
        print(dots.join(work()))
    """)
    project.run(status=1)
    [blob] = [x for x in (project.folder / ".dots/blobs").iterdir() if x.stat().st_size > 400_000]
    aside = blob.rename(project.root / "aside")
    blob.symlink_to(blob)  # Opening it now fails, though not as for a missing file.
    project.mark("go")
    assert "symbolic links" in project.run(status=1).err
    aside.replace(blob)
    assert project.run().out == "500000\n" and len(project.marks("started")) == 1
