"""Whoever reads or writes a file, an edit runs that thread again, and nothing else does."""

import os
import shutil

import pytest

from matrices import matrix

# Each is how a file `$f` with the number `n` is written, and how it is read.
LIBRARIES = {
    "python": {
        "open.txt": ("open($f, 'w').write(str(n))", "open($f).read()"),
        "path.txt": ("Path($f).write_text(str(n))", "Path($f).resolve().read_text()"),
        "gzip.gz": ("gzip.open($f, 'wt').write(str(n))", "gzip.open($f).read()"),
        "zip.zip": (
            "zipfile.ZipFile($f, 'w').writestr('a', str(n))", "zipfile.ZipFile($f).read('a')",
        ),
        "atomic.txt": (
            "Path($f + '~').write_text(str(n)), os.replace($f + '~', $f)",
            "open(shutil.copy($f, tempfile.mkdtemp())).read()",
        ),
        "pool.txt": (
            "Path($f).write_text(str(n))",
            "ThreadPoolExecutor().submit(Path($f).read_text).result()",
        ),
        "sqlite.db": (
            "Path($f).unlink(True), sqlite3.connect($f).execute(f'create table t as select {n}')",
            "sqlite3.connect($f).execute('select * from t').fetchone()[0]",
        ),
    },
    "subprocesses": {
        "shell.txt": ("os.system(f'echo {n} > ' + $f)", "check_output('sort ' + $f, shell=True)"),
        "bare.txt": ("Path($f).write_text(str(n))", "check_output(['/bin/cat', $f], env={})"),
        "script.sh": ("Path($f).write_text(f'echo {n}')", "check_output(['sh', $f])"),
        "script.py": (
            "Path($f).write_text(f'print({n})')", "check_output([sys.executable, '-I', $f])",
        ),
        "inner.txt": (
            "Path($f).write_text(str(n))", "check_output('cat inner.*', shell=True, cwd='data')",
        ),
    },
    "packages": {
        "numpy.npy": ("np.save($f, [n])", "np.load($f, mmap_mode='r')[0]"),
        "pandas.csv": ("pd.DataFrame({'a': [n]}).to_csv($f)", "pd.read_csv($f).a[0]"),
        "pandas.parquet": ("pd.DataFrame({'a': [n]}).to_parquet($f)", "pd.read_parquet($f).a[0]"),
        "arrow.feather": (
            "feather.write_feather(pd.DataFrame({'a': [n]}), $f)",
            "feather.read_table($f)['a'][0].as_py()",
        ),
        "polars.parquet": ("pl.DataFrame([n]).write_parquet($f)", "pl.read_parquet($f).item()"),
        "lazy.csv": (
            "pl.LazyFrame([n]).sink_csv($f)", "pl.scan_csv($f[:-3] + '*').collect().item()",
        ),
        "h5py.h5": ("h5py.File($f, 'w').create_dataset('a', data=n)", "h5py.File($f)['a'][()]"),
        "duckdb.parquet": (
            "duckdb.sql(f'select {n}').write_parquet($f)",
            "duckdb.sql(f'from {$f!r}').fetchall()[0][0]",
        ),
    },
}  # fmt: skip
HEAD = """
import gzip, shutil, sqlite3, tempfile, zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import check_output
"""
PACKAGES = """
import duckdb, h5py, numpy as np, pandas as pd, polars as pl
from pyarrow import feather
"""
CASE = """
@dots.fork
def write{index}(n):
    mark("write {name}")
    {write}

@dots.fork
def read{index}():
    mark("read {name}")
    return int({read})

dots.join(write{index}(int(sys.argv[1])))
print(dots.join(read{index}()))
"""


@pytest.mark.slow
@matrix(kind=LIBRARIES, quick=2)
def test_an_edit_runs_the_reader_again_and_a_lost_output_its_writer(project, kind):
    def run(n):
        before = {each: len(project.marks(each)) for each in steps}
        assert project.run("app.py", n).out.split() == [str(n)] * len(cases)
        return [each for each in steps if len(project.marks(each)) > before[each]]

    cases = LIBRARIES[kind]
    writes, reads = ([f"{verb} {name}" for name in cases] for verb in ("write", "read"))
    steps, text = writes + reads, HEAD + PACKAGES * (kind == "packages")
    for index, (name, (write, read)) in enumerate(cases.items()):
        case = CASE.format(index=index, name=name, write=write, read=read)
        text += f"name{index} = {name!r}\n" + case.replace("{$f!r}", f'"data/{name}"')
        text = text.replace("$f", f"('data/' + name{index})")
    project.script(text)
    (data := project.folder / "data").mkdir()
    assert run(1) == steps
    # One may be read in the tick in which it was made. The other's folder has since had new files.
    assert set(run(1)) <= {"read sqlite.db", "read lazy.csv"}
    for path in data.iterdir():
        os.utime(path)
    assert run(1) == []
    assert run(2) == steps
    shutil.rmtree(data), data.mkdir()
    assert [each for each in run(2) if each in writes] == writes
