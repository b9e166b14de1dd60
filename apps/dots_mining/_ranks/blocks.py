"""The data in numbered blocks. A block is the unit that is read, checkpointed and recovered."""

import os
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from xopen import xopen

from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._reading import text
from dots_mining._reading.cells import Options
from dots_mining._reading.sources import checked, is_text, read_with

_BLOCKS_PER_RANK = 20  # So a checkpoint follows each twentieth of a share.
_LARGEST_BLOCK_BYTES = 2**23


class FileBlocks(NamedTuple):
    """Text with a basket on each line. A line belongs to the block in which it begins."""

    path: Path
    size_bytes: int  # Of the text, once it is decompressed.
    stored_bytes: int
    separator: str
    encoding: str | None

    def block_count(self, ranks: int) -> int:
        return _count(self.size_bytes, ranks)

    def read(self, blocks: Iterable[int], count: int) -> Iterator[Baskets]:
        """Takes rising numbers, since a compressed file is slow to seek back in."""
        if not self.path.is_file() or self.path.stat().st_size != self.stored_bytes:
            raise InputError(
                f"{self.path} is missing or differs on the host {socket.gethostname()}; "
                "each rank reads "
                "its own share, so all hosts need the file at this path"
            )
        with xopen(self.path, "rb", threads=0) as file:
            at_line = 0  # Where the next unread line begins.
            for block in blocks:
                start, end = (self.size_bytes * each // count for each in (block, block + 1))
                if start > at_line:
                    file.seek(start - 1)
                    at_line = start - 1 + len(file.readline())
                data = file.read(max(0, end - at_line))
                data += file.readline() if data[-1:] not in (b"", b"\n") else b""
                at_line += len(data)
                try:
                    yield text.read_lines(data, self.separator, self.encoding)
                except InputError as error:
                    raise InputError(
                        f"{self.path}, in the lines from byte {start:,} on: {error}"
                    ) from None


class BasketBlocks(NamedTuple):
    """Data that had to be read whole, such as long form, where a basket's rows may be anywhere."""

    baskets: Baskets

    def block_count(self, ranks: int) -> int:
        return _count(self.baskets._codes.nbytes, ranks)

    def read(self, blocks: Iterable[int], count: int) -> Iterator[Baskets]:
        whole = self.baskets
        for block in blocks:
            first, last = (len(whole) * each // count for each in (block, block + 1))
            offsets = whole._offsets[first : last + 1]
            codes = whole._codes[offsets[0] : offsets[-1]]
            yield Baskets(offsets - offsets[0], codes, whole.items, whole.layout)


Blocks = FileBlocks | BasketBlocks


def cut(source: Any, options: Options) -> tuple[Blocks, str]:
    """Also returns the layout, in words."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser().absolute()
        try:
            if path.is_file() and is_text(path) and (found := _cut_file(path, checked(options))):
                return found
        except InputError as error:
            raise InputError(f"{os.fspath(source)}: {error}") from None
    baskets = read_with(source, options)
    return BasketBlocks(baskets), baskets.layout


def _cut_file(path: Path, options: Options) -> tuple[Blocks, str] | None:
    if (found := text.line_layout(path, options)) is None:
        return None
    with text.explained(options.encoding), xopen(path, "rb", threads=0) as file:
        size_bytes = file.seek(0, os.SEEK_END)
    separator, layout = found
    return FileBlocks(path, size_bytes, path.stat().st_size, separator, options.encoding), layout


def _count(size_bytes: int, ranks: int) -> int:
    return ranks * max(_BLOCKS_PER_RANK, -(-size_bytes // (ranks * _LARGEST_BLOCK_BYTES)))
