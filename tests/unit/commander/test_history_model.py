"""`History` against a plain dict, through commits, failures, reopenings and evictions."""

import copy
import random

import pytest

from dots._protocol.control import Request
from dots._protocol.messages import Footprint, Result, Results
from dots_commander.history import StorageError, chunks, key_index, results, upkeep
from dots_commander.scheduler import effects
from histories import JOBS, Opened, everywhere
from matrices import matrix

FUNCTIONS = "app.f", "app.g"
RECIPE = b"recipe"


@pytest.fixture(autouse=True)
def small_bounds(monkeypatch):
    """So that a few hundred keys reach every level of the index, and overflow every cache."""
    for module, name, value in [
        (key_index, "_LAG", 60),
        (key_index, "_KEYS_PER_BUFFER", 1),
        (key_index, "_BUFFER_ENTRIES", 4),
        (key_index, "_FILTERED_KEYS", 150),
        (chunks, "_CACHE_BYTES", 20_000),
        (results, "_PIECE_ROWS", 8),
        (results, "_PAGE_ROWS", 21),
        (results, "_YOUNG_KEYS", 300),
        (results, "_REMEMBERED_MISSES", 500),
        (upkeep, "_STALE_KEYS", 200),
    ]:
        monkeypatch.setattr(module, name, value)


class Model:
    """`known` has each key's pairs of value and facts, the latest first."""

    def __init__(self, opened, seed):
        self.opened, self.random = opened, random.Random(seed)
        self.known = {function: {} for function in FUNCTIONS}
        self.committed = copy.deepcopy(self.known)
        # They fall into a few buffers, and some differ only in bytes that the index leaves out.
        starts = [self.random.randbytes(4) + bytes([n % 3, n % 2, 0, 0]) for n in range(250)]
        self.keys = [self.random.choice(starts) + self.random.randbytes(8) for _ in range(400)]

    def some(self):
        count, start = self.random.choice([1, 1, 3, 40]), self.random.randrange(400)
        scattered = self.random.choices(self.keys, k=count)
        keys = self.random.choice([scattered, self.keys[start : start + count]])
        return self.random.choice(FUNCTIONS), keys

    def record(self):
        function, keys = self.some()
        facts = self.random.choice([b"", *[b"%d" % n for n in range(6) if function == "app.f"]])
        rows = [Result(key, self.random.randbytes(4), b"", 0.0) for key in keys]
        groups = self.random.choice([[rows], [[row] for row in rows]])
        given = [Results(function, RECIPE, (), Footprint(facts=facts), each) for each in groups]
        self.opened.history.apply([effects.RecordResults(JOBS[0].id, x, 1.0) for x in given])
        for row in rows:
            earlier = [x for x in self.known[function].get(row.key, ()) if x[1] not in (b"", facts)]
            self.known[function][row.key] = [(row.value, facts), *earlier[: 3 if facts else 0]]

    def confirm(self):
        if known := self.known["app.f"]:
            its = known[key := self.random.choice(sorted(known))]
            value, facts = its.pop(self.random.randrange(len(its)))
            facts = self.random.choice([facts, facts and self.random.randbytes(4)])
            its.insert(0, (value, facts))
            self.opened.record("app.f", {key: value}, facts=facts, computed=False, recipe=RECIPE)

    def forget(self):
        function, keys = self.some()
        self.opened.history.apply([effects.ForgetResult(function, b"", key) for key in keys])
        for key in keys:
            self.known[function].pop(key, None)

    def look_up(self):
        function, keys = self.some()
        neighbours, known = self.random.random() < 0.3, self.known[function]
        found = self.opened.history.look_up(function, RECIPE, keys, with_neighbours=neighbours)
        wanted = {*keys, *(found if neighbours else ())}
        assert {k: pairs(x) for k, x in found.items()} == {k: known[k] for k in wanted & {*known}}
        self.opened.history.note_reuse([effects.Reuse(JOBS[1].id, function, b"", list(found))])

    def commit(self):
        self.opened.history.commit()
        self.opened.history.maintain(())
        self.opened.history.work()
        self.committed = copy.deepcopy(self.known)

    def fail(self):
        history = self.opened.history
        history.guarded(0, history.database.run, "SELECT nothing FROM nowhere")
        with pytest.raises(StorageError):
            history.commit()
        self.known = copy.deepcopy(self.committed)

    def crash(self):
        self.opened.reopen()
        self.known = copy.deepcopy(self.committed)

    def end(self):
        self.commit()
        self.opened.history.finish_work()
        self.opened.reopen()

    def forget_function(self):
        self.commit()
        history, function = self.opened.history, self.random.choice(FUNCTIONS)
        deleted = history.complete(history.upkeep.forget(function))
        assert deleted.entries == sum(map(len, self.known[function].values()))
        self.known[function].clear()
        self.commit()

    def check_all(self):
        self.commit()
        for function, known in self.known.items():
            listed = self.opened.listed(function)
            assert {x.key: pairs(x.result) for x in listed} == known and len(listed) == len(known)
        counts = {name: sum(map(len, its.values())) for name, its in self.known.items() if its}
        usage = self.opened.usage()
        assert {each.function: each.results for each in usage} == counts
        entries = self.opened.ask(Request("list"))
        assert sum(x.size_bytes for x in entries) == sum(x.size_bytes for x in usage)


def pairs(found):
    return [(each.value.data, each.footprint.facts) for each in (found, *found.others)]


@everywhere
@matrix(seed=range(12), quick=2)
def test_it_answers_as_a_dict_would(tmp_path, request, where, seed):
    with Opened(tmp_path, request, where) as opened:
        model = Model(opened, seed)
        weights = {model.record: 30, model.look_up: 30, model.confirm: 8, model.forget: 5}
        weights |= {model.commit: 20, model.fail: 1, model.crash: 1, model.end: 1}
        weights |= {model.forget_function: 0.4, model.check_all: 0.6}
        for step in model.random.choices(list(weights), list(weights.values()), k=700):
            step()
        model.check_all()
