from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Offsets = NDArray[np.int64]
_Words = NDArray[np.uint32]
_Tree = NDArray[np.uint8]

SOURCES: str

def read_fimi(blocks: Iterable[bytes], /) -> tuple[_Offsets, _Words, list[str]]: ...
def supports(offsets: _Offsets, items: _Words, item_count: int, /, cores: int = 1) -> _Words: ...
def ranked_rows(
    offsets: _Offsets, items: _Words, ranks: _Words, rank_count: int, /, cores: int = 1
) -> tuple[_Offsets, _Words, _Words]: ...
def frequent_rows(lengths: _Words, items: _Words, ranks: _Words, /) -> tuple[_Words, _Words]: ...
def pack_tree(offsets: _Offsets, items: _Words, weights: _Words, rank_count: int, /) -> _Tree: ...
def merge_trees(trees: Sequence[_Tree], rank_count: int, /) -> _Tree: ...
def tree_rows(trees: Sequence[_Tree], rank_count: int, /) -> tuple[_Offsets, _Words, _Words]: ...
def n_lists(
    offsets: _Offsets, items: _Words, weights: _Words, supports: _Words, /
) -> tuple[_Words, _Words]: ...
def row_index(
    offsets: _Offsets, items: _Words, weights: _Words, supports: _Words, /
) -> tuple[_Offsets, _Words]: ...
def count_sets(
    set_offsets: _Offsets, set_items: _Words, offsets: _Offsets, items: _Words, item_count: int, /
) -> _Words: ...
def measure(by: int, every: float, left: Any, right: Any, both: Any, /) -> NDArray[np.float64]: ...
def is_significant(
    log_levels: Any, every: float, left: Any, right: Any, both: Any, /
) -> NDArray[np.bool_]: ...
def depth_first(records: Sequence[_Words], /) -> _Words: ...
def instruction_sets() -> list[str]: ...
def use_instruction_set(name: str, /) -> None: ...

class Miner:
    def __init__(
        self,
        algorithm: str,
        offsets: _Offsets,
        items: _Words,
        weights: _Words,
        supports: _Words,
        transactions: int,
        universal: int,
        min_count: int,
        target: str,
        min_size: int,
        max_size: int,
        cores: int,
        index_starts: _Offsets,
        index_rows: _Words,
        /,
    ) -> None: ...
    def mine(
        self, start: Sequence[int], floor: int, end: int, budget: int, listing: bool, /
    ) -> tuple[list[tuple[int, int, int, int]], _Words, list[tuple[int, int]]]: ...

class Listing8:
    def __init__(
        self,
        nodes: _Words,
        labels: _Words,
        all_fixed: bool,
        min_size: int,
        max_size: int,
        required: Sequence[int],
        /,
    ) -> None: ...
    def fill(
        self, offsets: NDArray[np.int32], labels: NDArray[Any], counts: NDArray[np.int32], /
    ) -> tuple[int, int]: ...

class Listing16(Listing8): ...
class Listing32(Listing8): ...

class Rules:
    def __init__(
        self,
        offsets: _Offsets,
        items: _Words,
        counts: _Words,
        transactions: int,
        min_lift: float,
        drop_redundant: bool,
        /,
    ) -> None: ...
    def find(
        self, offsets: _Offsets, items: _Words, row: int, enough: int, min_confidence: float, /
    ) -> tuple[_Words, _Words, _Words, int]: ...

class RuleSearch:
    def __init__(self, *rows_and_index: NDArray[Any], **query: object) -> None: ...
    def search(
        self,
        size: int,
        start: Sequence[int],
        end: Sequence[int],
        budget: int,
        bar: Sequence[float],
        /,
    ) -> tuple[_Offsets, _Words, _Words, bool, list[list[int]]]: ...

class Recommender:
    def __init__(
        self,
        left_offsets: _Offsets,
        lefts: _Words,
        right_offsets: _Offsets,
        rights: _Words,
        kinds: _Words,
        /,
    ) -> None: ...
    def recommend(
        self, offsets: _Offsets, items: _Words, top: int, /
    ) -> tuple[_Offsets, _Words, _Words]: ...
