"""Looking results up, recording them and forgetting them, by key.

A key may have a few results, each in a chunk of its own footprint, so that going back to an earlier
input computes nothing. The newest chunk has the one that was last recorded or confirmed:

    record k, resting on a.txt = "one"     chunk 1 has k
    record k, resting on a.txt = "two"     chunks 2 and 1 have k
    confirm the first again                chunks 3 and 2 have k, and chunk 1 has lost it
"""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from dots._protocol.limits import KIB, MIB
from dots._protocol.messages import Listed, Recorded, Result, Value
from dots_commander.database.connection import Database
from dots_commander.database.entries import FORMAT, SealedValue
from dots_commander.history import arguments_hashes
from dots_commander.history.chunks import Body, ChunkTable, Places, StoredChunk, StoredResult
from dots_commander.history.imports import Imports
from dots_commander.scheduler.effects import RecordResults

if TYPE_CHECKING:
    from dots_commander._formats.results import OldResults

FOOTPRINTS = 4  # For each key.
_PIECE_ROWS, _PIECE_BYTES = 128, 256 * KIB
_PAGE_ROWS, _PAGE_BYTES = 5000, 4 * MIB  # Of `listed`.
_YOUNG_KEYS = 100_000
_REMEMBERED_MISSES = 50_000
_NO_VALUE = Value(b"")


class ResultStore:
    def __init__(self, database: Database, imports: Imports, old: "OldResults | None") -> None:
        self._database, self._imports, self.old = database, imports, old
        self.chunks = ChunkTable(database, imports)
        self._missed: defaultdict[str, set[bytes]] = defaultdict(set)  # Lately, by function.
        self._young: dict[tuple[str, bytes], set[bytes]] = {}
        self._young_keys = 0

    def look_up(
        self,
        function: str,
        recipe: bytes,
        keys: Sequence[bytes],
        formers: Iterable[tuple[bytes, bytes]],
        with_neighbours: bool,
    ) -> dict[bytes, Recorded]:
        young = self._keys_if_young(function, recipe)
        if young is not None and not (keys := [key for key in keys if key in young]):
            return {}
        places = self._locate(function, keys, formers)
        if not places:
            if sum(map(len, self._missed.values())) + 100 * len(self._missed) > _REMEMBERED_MISSES:
                self._missed.clear()
            self._missed[function].update(keys)
        elif with_neighbours:
            ids: set[int] = set()
            for chunk in {its[0] for its in places.values()}:
                at, body = chunk.summary.id, chunk.body
                ids.update(range(at - body.pieces_before, at + body.pieces_after + 1))
            more = [key for each in self.chunks.load(ids) for key in each.rows if key not in places]
            places |= self._locate(function, more)
        return self._recorded(places)

    def record(self, writes: Sequence[RecordResults]) -> None:
        """Records results of one function and recipe."""
        function, recipe = writes[0].results.function, writes[0].results.recipe
        keys = [row.key for write in writes for row in write.results.rows]
        young = self._keys_if_young(function, recipe)
        # Mostly all keys are new, and that is known from their lookups.
        count = len(missed := self._missed[function])
        missed.difference_update(keys)
        are_new = count - len(missed) == len(keys) or (
            len(set(keys)) == len(keys)
            and not self._locate(
                function, keys if young is None else list(young.intersection(keys))
            )
        )
        for write in _merged(writes) if are_new else writes:
            if are_new:
                self._insert(write, write.results.rows)
            else:
                self._replace(write)
        (sums := self.chunks.sums.add(function, 0, 0)).note_recipe(recipe)
        for write in writes:
            sums.forms |= 1 << write.results.form
        if young is not None:
            young.update(keys)
            self._young_keys += len(keys)

    def usual_seconds(self, function: str) -> float | None:
        """Returns the mean time of its latest results, whatever their code was."""
        query = "SELECT id FROM chunks WHERE function = ? ORDER BY id DESC LIMIT 32"
        chunks = self.chunks.load(self._database.column(int, query, function))
        times = [row.seconds for chunk in chunks for row in chunk.rows.values()]
        return sum(times) / len(times) if times else None

    def roll_back(self) -> None:
        self._missed.clear()
        self._young.clear()
        self.chunks.roll_back()

    def forget(self, function: str, keys: Sequence[bytes]) -> None:
        self._remove(self._locate(function, keys))

    def note_reuse(self, job: bytes, function: str, keys: Sequence[bytes]) -> None:
        places = self._locate(function, keys)
        for its, some in itertools.groupby(places, places.__getitem__):
            self.chunks.note_reuse(its[0], job, list(some))

    def listed(self, function: str, after: bytes) -> tuple[bytes, list[Listed]]:
        """Returns where the next page begins, which is a chunk and a place in it, and this page."""
        if self.old and len(after) != 10:
            after, old = self.old.listed(function, after)
            return after or bytes(10), old
        first, skipped = int.from_bytes(after[:8]) % 2**63, int.from_bytes(after[8:])
        query = "SELECT id FROM chunks WHERE function = ? AND id >= ? ORDER BY id LIMIT 512"
        ids = self._database.column(int, query, function, first)
        found: list[Listed] = []
        size_bytes = 0
        for chunk, place, listed in self._walk(function, ids):
            if (chunk, place) < (first, skipped):
                continue
            if len(found) >= _PAGE_ROWS or size_bytes > _PAGE_BYTES:
                return chunk.to_bytes(8) + place.to_bytes(2), found
            found.append(listed)
            size_bytes += len(listed.arguments)
            for each in (listed.result, *listed.result.others):
                size_bytes += len(each.value.data) + len(each.footprint.facts)
                if each.footprint.imports:
                    each.footprint = replace(each.footprint, imports=())
        return ((ids[-1] + 1).to_bytes(8) + bytes(2) if len(ids) == 512 else b""), found

    def _walk(self, function: str, ids: list[int]) -> Iterator[tuple[int, int, Listed]]:
        """Yields each key with the chunk that has its latest result, and its place there."""
        for start in range(0, len(ids), 8):
            for chunk in reversed(self.chunks.load(ids[start : start + 8])):
                at, places = chunk.summary.id, self._locate(function, list(chunk.rows))
                results = self._recorded({k: x for k, x in places.items() if x[0].summary.id == at})
                for place, (key, row) in enumerate(chunk.rows.items()):
                    if key in results:
                        yield at, place, Listed(key, results[key], row.arguments)

    def _keys_if_young(self, function: str, recipe: bytes) -> set[bytes] | None:
        """Returns all keys of a recipe that has had no result before this Commander's time.

        New and edited code thus reads nothing of the key index, however large that is.
        """
        if self._young_keys > _YOUNG_KEYS:
            self._young, self._young_keys = {}, 0
        found = self._young.get((function, recipe))
        if found is None and not (self.old or self.chunks.sums.of(function).may_have(recipe)):
            found = self._young[function, recipe] = set()
            self._young_keys += 10
        return found

    def _locate(
        self, function: str, keys: Sequence[bytes], formers: Iterable[tuple[bytes, bytes]] = ()
    ) -> Places:
        """A result that an earlier format stored moves into a chunk when it is first asked for."""
        self.chunks.trim_cache()
        places = self._search(function, keys)
        if self.old:
            missed = [key for key in keys if key not in places]
            moved = self.old.take(function, missed, [x for x in formers if x[1] not in places])
            for key, row, entry, rank, hashes in moved:
                result = StoredResult(entry.data, entry.arguments, row.seconds, entry.blobs)
                body = Body(replace(entry, data=b"", blobs=(), arguments=b""), [result])
                self.chunks.insert(function, row.job, row.used_at, [key], body, rank, hashes)
                self.chunks.sums.of(function).note_recipe(b"")
            self._missed[function].difference_update(keys := [each[0] for each in moved])
            places |= self._search(function, keys)
        return places

    def _search(self, function: str, keys: Sequence[bytes]) -> Places:
        chunks, sums = self.chunks, self.chunks.sums.of(function)
        if not sums.results:
            return {}
        index, cached = chunks.index, chunks.cached[function]
        if sums.has_alternatives:
            wanted, places = set(keys), defaultdict(list)
            for chunk in chunks.load(index.chunks_of(keys)):
                if chunk.summary.function == function:
                    for key in wanted.intersection(chunk.rows):
                        places[key].append(chunk)
            return dict(places)
        # Keys mostly come in the order of their recording, so a few lead to the chunks of all.
        sample = [*keys[:: _PIECE_ROWS // 2], keys[-1]] if len(keys) > 4 else []
        for some in (sample, keys):
            if unknown := [key for key in some if key not in cached] if cached else some:
                chunks.load(index.chunks_of(unknown))
        return {key: cached[key] for key in keys if key in cached} if cached else {}

    def _recorded(self, places: Places) -> dict[bytes, Recorded]:
        found = {}
        for its, keys in itertools.groupby(places, places.__getitem__):
            chunk, shared = its[0], its[0].body.shared
            rows, footprint, reused_by = chunk.rows, chunk.footprint, chunk.reused_by
            job, finished_at, is_old = chunk.summary.job, shared.finished_at, shared.format < FORMAT
            committed = chunk.summary.id not in self.chunks.uncommitted
            for key in keys:
                row, user = rows[key], reused_by.get(key, job)
                value = Value(row.value, row.blobs)
                found[key] = Recorded(
                    value, footprint, user, row.seconds, finished_at, committed, is_old
                )
                if len(its) > 1:
                    found[key].others = tuple(self._recorded({key: (x,)})[key] for x in its[1:])
        return found

    def _replace(self, write: RecordResults) -> None:
        """Records results whose keys may have others, and takes out those that they supersede."""
        given, footprint = write.results, write.results.footprint
        rows = {row.key: row for row in given.rows}
        superseded: Places = {}
        refreshed: set[StoredChunk] = set()
        has_alternatives = False
        for key, its in self._locate(given.function, list(rows)).items():
            kept = [
                chunk
                for chunk in (its if footprint.facts else ())
                if chunk.footprint.facts
                and (chunk.footprint.facts, chunk.footprint.imports)
                != (footprint.facts, footprint.imports)
            ]
            if not write.computed and (same := _refreshed(its, rows[key], write)):
                kept = [chunk for chunk in kept if chunk is not same]
                refreshed.add(same)
                rows[key] = replace(rows[key], arguments=same.rows[key].arguments)
            superseded[key] = [chunk for chunk in its if chunk not in kept[: FOOTPRINTS - 1]]
            has_alternatives |= bool(kept)
        # Whichever job needed a result also needs its refreshed copy.
        users = {job for _, job in self.chunks.users([each.summary.id for each in refreshed])}
        users.update(each.summary.job for each in refreshed)
        self._remove(superseded)
        for chunk_id in self._insert(write, list(rows.values())):
            for job in users - {write.job}:
                self.chunks.add_user(chunk_id, job, b"")
        self.chunks.sums.add(given.function, 0, 0).has_alternatives |= has_alternatives

    def _remove(self, places: Places) -> None:
        by_chunk = defaultdict(set)
        for key, its in places.items():
            for chunk in its:
                by_chunk[chunk].add(key)
        for chunk, keys in by_chunk.items():
            self.chunks.remove(chunk, keys)

    def _insert(self, write: RecordResults, rows: Sequence[Result]) -> list[int]:
        given, now, ids = write.results, time.time(), []
        imports = given.footprint.imports and self._imports.store(given.footprint.imports)
        shared = SealedValue.of(_NO_VALUE, given.footprint, imports)
        shared.finished_at, shared.parameters = write.finished_at, given.parameters
        size_bytes = sum([_PIECE_BYTES if row.blobs else len(row.value) for row in rows])
        step = min(_PIECE_ROWS, len(rows) * _PIECE_BYTES // (size_bytes or 1)) or 1
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            stored = [StoredResult(x.value, x.arguments, x.seconds, x.blobs) for x in some]
            body = Body(shared, stored, start // step, (len(rows) - start - 1) // step)
            ranked = arguments_hashes.ranked(given, some, write.finished_at)
            keys = [row.key for row in some]
            ids.append(self.chunks.insert(given.function, write.job, now, keys, body, *ranked))
        return ids


def _merged(writes: Sequence[RecordResults]) -> Sequence[RecordResults]:
    """Joins lone results that arrived together and have all else in common."""

    def common(write: RecordResults) -> object:
        given = write.results
        if len(given.rows) != 1 or given.rows[0].blobs:
            return id(write)
        return write.job, write.finished_at, given.parameters, given.footprint, given.form

    if len(writes) == 1:
        return writes
    merged = []
    for _, (first, *rest) in itertools.groupby(writes, common):
        rows = first.results.rows + [each.results.rows[0] for each in rest]
        merged.append(first._replace(results=replace(first.results, rows=rows)) if rest else first)
    return merged


def _refreshed(its: Sequence[StoredChunk], new: Result, write: RecordResults) -> StoredChunk | None:
    """Returns the chunk of the result that a slot has confirmed, perhaps with new stamps."""

    def distance(chunk: StoredChunk) -> tuple[bool, bool]:
        other_time = chunk.body.shared.finished_at != write.finished_at
        return chunk.footprint.facts != write.results.footprint.facts, other_time

    rows = [(chunk, chunk.rows[new.key]) for chunk in its]
    equal = [chunk for chunk, row in rows if (row.value, row.blobs) == (new.value, new.blobs)]
    return min(equal, key=distance, default=None)
