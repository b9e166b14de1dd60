"""A batch of itemsets in flat arrays."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dots_mining._ragged import running, taken


class Sets(NamedTuple):
    """Itemsets, as in an Arrow list of dictionary indices."""

    offsets: NDArray[Any]
    labels: NDArray[Any]
    counts: NDArray[np.int32]

    def frozensets(self, names: Sequence[Any]) -> list[frozenset[Any]]:
        items = np.fromiter(names, object, len(names))[self.labels].tolist()
        return [frozenset(items[a:b]) for a, b in itertools.pairwise(self.offsets.tolist())]

    def for_kernels(self) -> tuple[NDArray[np.int64], NDArray[np.uint32]]:
        return self.offsets.astype(np.int64, copy=False), self.labels.astype(np.uint32)

    def renamed(self, names: Sequence[Any], others: Sequence[Any]) -> "Sets":
        """With labels among `others`, which has all of `names`."""
        if names is others:
            return self
        places = {name: place for place, name in enumerate(others)}
        return self._replace(labels=np.array([places[x] for x in names], np.int32)[self.labels])

    def take(self, rows: NDArray[Any]) -> "Sets":
        offsets, places = taken(self.offsets, rows)
        return Sets(offsets, self.labels[places], self.counts[rows])

    @staticmethod
    def none(label: Any = np.int32) -> "Sets":
        return Sets(np.zeros(1, np.int32), np.zeros(0, label), np.zeros(0, np.int32))

    @staticmethod
    def joined(parts: Sequence["Sets"]) -> "Sets":
        return Sets(
            running(np.concatenate([np.diff(each.offsets) for each in parts])),
            np.concatenate([each.labels for each in parts]),
            np.concatenate([each.counts for each in parts]),
        )
