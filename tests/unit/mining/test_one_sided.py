"""AMFT's checkpoints, between two ranks whose steps the test orders."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from dots_mining._ranks.checkpointers import OneSidedCheckpointer, Record, Ring
from dots_mining._ranks.counting import Rows
from dots_mining._ranks.pieces import Pieces
from dots_mining._ranks.team import Gone

BLOCKS, BLOCK_BYTES = 10, 4000


class Window:
    def __init__(self, memories, rank, pieces):
        self.memories, self.cut_off_at, memories[rank] = memories, None, Pieces(pieces)

    def put(self, rank, offset, data):
        self.memories[rank].write(offset, data[: self.cut_off_at])
        if self.cut_off_at is not None:
            raise Gone

    def get(self, rank, offset, size_bytes):
        return np.frombuffer(self.memories[rank].read(offset, size_bytes), np.uint8)

    def add(self, rank, offset, amount):
        counter = self.get(rank, offset, 8).view(np.int64)
        self.memories[rank].write(offset, (counter + amount).tobytes())
        return int(counter[0])


class Rank:
    def __init__(self, memories, rank):
        owners = {each: list(range(each * BLOCKS, (each + 1) * BLOCKS)) for each in (0, 1)}
        self.rows = {
            block: Rows(np.ones(BLOCK_BYTES // 2, "u1"), np.full(BLOCK_BYTES // 2, block, "u1"))
            for block in owners[rank]
        }
        team = SimpleNamespace(
            rank=rank, exchange=lambda _: {}, window=lambda pieces: Window(memories, rank, pieces)
        )
        self.window = OneSidedCheckpointer.open_window(team, self.rows)
        self.checkpointer = OneSidedCheckpointer(
            Ring(team, owners), self.window, self.rows, self.rows.get
        )

    def build(self, blocks, tree_bytes=500):
        for block in list(self.rows)[:blocks]:
            self.checkpointer.save(Record(block, np.full(tree_bytes, block, np.uint8)))
            self.checkpointer._putting.result()
            del self.rows[block]

    def held(self):
        assert all((rows.codes == block).all() for block, rows in self.rows.items())
        found = {}
        for kept in self.checkpointer.holdings([0]):
            content = self.checkpointer.fetch(1, kept).content
            assert ((content if kept.is_tree else content.codes) == kept.block).all()
            found[kept.block] = "tree" if kept.is_tree else "rows"
        return found


@pytest.fixture
def pair():
    memories = {}
    return Rank(memories, 0), Rank(memories, 1)


def test_a_tree_waits_for_room_and_never_lands_on_unprocessed_transactions(pair):
    sender, neighbour = pair
    sender.build(2, tree_bytes=3000)
    assert neighbour.held() == {}
    neighbour.build(1), sender.build(1, tree_bytes=3000)
    assert neighbour.held() == {0: "tree"}
    neighbour.build(2), sender.checkpointer.finish()
    assert neighbour.held() == dict.fromkeys(range(3), "tree")


def test_unprocessed_transactions_are_saved_once_they_fit(pair):
    sender, neighbour = pair
    neighbour.build(4), sender.build(4)
    assert neighbour.held() == dict.fromkeys(range(4), "tree")
    neighbour.build(3), sender.build(3)
    assert neighbour.held() == dict.fromkeys(range(7), "tree") | dict.fromkeys(range(7, 10), "rows")


@pytest.mark.parametrize("cut_off_at", [0, 3, 8, 16, 300, -1])
def test_a_put_that_is_cut_off_leaves_the_last_good_checkpoint(pair, cut_off_at):
    sender, neighbour = pair
    neighbour.build(3), sender.build(2)
    sender.window.cut_off_at = cut_off_at
    sender.build(1)
    assert neighbour.held() == {0: "tree", 1: "tree"}


def test_pieces_act_as_one_run_of_bytes():
    for offset, size in itertools.product(range(14), repeat=2):
        arrays = [np.zeros(1, "u4"), np.zeros(0, "u2"), np.zeros(3, "u2"), np.zeros(1, "u1")]
        data = bytes(range(1, size + 1))
        (pieces := Pieces(arrays)).write(offset, data)
        expected = (bytes(offset) + data + bytes(11))[:11]
        assert b"".join(each.tobytes() for each in arrays) == expected
        assert pieces.read(offset, size) == expected[offset : offset + size]
