"""What eviction, pruning and forgetting take from the history, and what they spare."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from dots._protocol import messages as m
from dots._protocol.control import Request
from dots._protocol.messages import NoteCaller
from dots_commander.history import lineages, opening
from dots_commander.scheduler import effects
from histories import JOBS, Opened, everywhere

A, B, C = JOBS
KEYS = [random.Random(n).randbytes(16) for n in range(1000)]
ALL = Request("prune", count=0)
FORMATS = Path(__file__).parents[2] / "system" / "commander" / "formats"


@pytest.fixture
def opened(tmp_path, request, where):
    with Opened(tmp_path, request, where, limit_bytes=50_000) as opened:
        opened.history.apply([effects.BeginJob(job) for job in JOBS])
        yield opened


def finish(opened, *jobs):
    opened.history.apply([effects.FinishJob(job) for job in jobs])


def reuse(opened, job, keys):
    opened.history.commit()
    opened.history.note_reuse([effects.Reuse(job.id, "app.f", b"", keys)])
    opened.history.finish_work()


def save(opened, job, key, function):
    checkpoint = m.Checkpoint(key, function, m.Value(b"state"), m.NOTHING)
    opened.history.apply([effects.SaveCheckpoint(job.id, checkpoint)])


@everywhere
@pytest.mark.parametrize("killed", [A, B, C], ids=["writer", "reuser", "refresher"])
def test_a_result_is_spared_until_each_job_that_used_it_has_finished(opened, killed):
    opened.record("app.f", {KEYS[0]: b"value"}, A, facts=b"a stamp")
    reuse(opened, B, KEYS[:1])
    opened.record("app.f", {KEYS[0]: b"value"}, C, facts=b"a new stamp", computed=False)
    finish(opened, *(job for job in JOBS if job is not killed))
    assert opened.ask(ALL).entries == 0
    finish(opened, killed)
    assert opened.ask(ALL, running=[killed.id]).entries == 0
    assert opened.ask(ALL).entries == 1


@everywhere
def test_a_checkpoint_is_spared_for_a_job_that_has_only_resumed_it(opened):
    save(opened, A, KEYS[0], "app.f")
    lineages.inherit(opened.history, m.Address(KEYS[0], "app.f"), B, lambda _: False)
    finish(opened, A)
    assert opened.ask(ALL).entries == 0
    finish(opened, B)
    assert opened.ask(ALL).entries == 1


@everywhere
def test_the_cap_takes_the_least_recently_used_results_and_nothing_else(opened):
    save(opened, A, KEYS[0], "app.f"), save(opened, A, KEYS[1], "the stored value 'best'")
    for key in KEYS[:100]:
        opened.record("app.f", {key: bytes(1000)})
    reuse(opened, B, KEYS[:1])
    finish(opened, A, B)
    opened.history.commit(), opened.history.maintain(()), opened.history.finish_work()
    left = opened.history.look_up("app.f", b"", KEYS)
    assert 30 < len(left) < 45 and KEYS[0] in left and KEYS[1] not in left
    assert sum(each.checkpoints for each in opened.usage()) == 2
    opened.ask(Request("prune", count=0, seconds=0))
    assert [each.function for each in opened.usage()] == ["the stored value 'best'"]


@everywhere
def test_only_the_keys_that_a_job_took_count_as_its_own(opened):
    opened.record("app.f", dict.fromkeys(KEYS[:2], b""))
    reuse(opened, B, KEYS[:1])
    for _ in range(2):
        found = opened.history.look_up("app.f", b"", KEYS[:2])
        assert [found[key].job for key in KEYS[:2]] == [B.id, A.id]
        opened.reopen()


@everywhere
def test_forgetting_takes_all_callers_and_names_them(opened):
    for name in "leaf", "parent", "other":
        opened.record(f"app.{name}", {KEYS[0]: b""})
    save(opened, A, KEYS[0], "app.root")
    calls = ["parent leaf", "leaf leaf", "unrecorded parent", "root unrecorded", "root other"]
    pairs = [[f"app.{name}" for name in each.split()] for each in calls]
    opened.history.apply([NoteCaller(*pair) for pair in pairs])
    deleted = opened.ask(Request("forget", "leaf"))
    assert (deleted.entries, deleted.callers) == (3, ["app.parent", "app.root"])
    assert [each.function for each in opened.usage()] == ["app.other"]


@pytest.mark.parametrize(
    ("folder", "function", "left"),
    [("study-3", "size", {"study.double", "study.label"}), ("2", "square", set())],
)
@pytest.mark.parametrize("moved", [False, True])
def test_forgetting_takes_the_possible_callers_of_earlier_formats(
    tmp_path, folder, function, left, moved
):
    with Opened(shutil.copytree(FORMATS / folder, tmp_path / "state")) as opened:
        for each in opened.ask(Request("list")) if moved else ():
            opened.history.look_up(each.function, b"", [bytes.fromhex(each.key)])
        assert opened.ask(Request("forget", function)).callers
        assert {each.function for each in opened.usage()} == left


@everywhere
def test_a_fresh_job_deletes_only_what_its_project_has_left(opened):
    opened.history.apply([effects.BeginJob(replace(B, project="another"))])
    for key, job in zip(KEYS, JOBS, strict=False):
        opened.record("app.f", {key: b""}, job)
    opened.history.apply([effects.ForgetFunction(C, "app.f")])
    assert set(opened.history.look_up("app.f", b"", KEYS)) == set(KEYS[1:3])


@everywhere
def test_neighbours_are_all_that_was_recorded_with_a_hit(opened):
    for keys in (KEYS[:10], KEYS[10:900], KEYS[900:]):
        opened.record("app.f", dict.fromkeys(keys, b""))
    found = opened.history.look_up("app.f", b"", KEYS[500:501], with_neighbours=True)
    assert set(found) == set(KEYS[10:900])


@everywhere
def test_inline_forks_learn_of_the_calls_that_were_worth_recording(opened):
    rows = [m.Result(key, b"", b"", n % 2, 0, key[::-1]) for n, key in enumerate(KEYS)]
    given = m.Results("app.f", b"recipe", (), m.NOTHING, rows)
    opened.history.apply([effects.RecordResults(A.id, given, 1.0)])
    told = opened.history.arguments_hashes("app.f", b"recipe", 0)
    assert {told[at : at + 16][::-1] for at in range(0, len(told), 16)} == set(KEYS[1::2])
    assert not opened.history.arguments_hashes("app.f", b"another", 0)


def test_a_new_sqlite_file_gets_the_tables_of_the_schema():
    command = sys.executable, "-m", "dots_commander.database.schema"
    assert subprocess.check_output(command, text=True) == opening.SQLITE_SCHEMA.read_text()
