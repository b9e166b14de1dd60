"""Moves a blob in pieces, with a few under way at once.

Pieces to and from the Commander use its one port, so that a firewall needs only that one open.
"""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from dots._blobs.folder import blob_id, blob_size, read_file
from dots._protocol import messages as m
from dots._protocol.limits import PIECE_BYTES
from dots._wire.link import Post, Question

_WINDOW = 4


def upload(post: Post, blob: bytes, data: memoryview) -> bool:
    """Sends a blob, and returns whether it has arrived whole."""

    def question(offset: int, request: int) -> m.Upload:
        return m.Upload(request, blob, offset, bytes(data[offset : offset + PIECE_BYTES]))

    offsets = range(0, len(data) or 1, PIECE_BYTES)
    *_, last = _replies(post, (functools.partial(question, each) for each in offsets))
    return last.yes


def download(post: Post, blob: bytes, path: Path) -> bool:
    """Fetches a blob into the file, and returns whether it has arrived whole."""
    offsets = range(0, blob_size(blob), PIECE_BYTES)
    questions = (functools.partial(m.Download, blob=blob, offset=each) for each in offsets)
    with open(path, "wb") as file:
        for reply in _replies(post, questions):
            if not reply.data:
                return False
            file.write(reply.data)
    return blob_id(read_file(path)) == blob


def _replies(post: Post, questions: Iterable[Question]) -> Iterator[m.Reply]:
    awaited: deque[Callable[[], m.Reply]] = deque()
    for question in questions:
        awaited.append(post(question))
        if len(awaited) == _WINDOW:
            yield awaited.popleft()()
    while awaited:
        yield awaited.popleft()()
