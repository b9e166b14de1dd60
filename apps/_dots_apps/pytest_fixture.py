"""The `dots_cluster` fixture. pytest loads this in every run, so it imports DOTS only when used."""

from collections.abc import Iterator
from pathlib import Path

import pytest


@pytest.fixture
def dots_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """Runs the test's forks on a cluster with an empty state folder of its own, and gives that."""
    import dots

    with dots.local(dir=(folder := tmp_path_factory.mktemp("dots-state"))):
        yield folder
