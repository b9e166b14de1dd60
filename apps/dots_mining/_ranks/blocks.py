"""The data in numbered blocks. A block is the unit that is read, checkpointed and recovered."""

import io
import os
import re
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from xopen import xopen

from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._options import BLANKS, Options
from dots_mining._reading import building, lines, text
from dots_mining._reading.sources import is_cells, naming, read_with, suffixes_of

_BLOCKS_PER_RANK = 20  # So a checkpoint follows each twentieth of a share.
_LARGEST_BLOCK_BYTES = 2**23
READ_WHOLE = "mend the file, or mine it without fault tolerance"


class FileBlocks(NamedTuple):
    """Text with a basket on each line. A line belongs to the block in which it begins."""

    path: Path
    size_bytes: int  # Of the text, once it is decompressed.
    stored_bytes: int
    separator: str
    options: Options  # With the encoding.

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
                    yield self._baskets(data)
                except InputError as error:
                    raise InputError(
                        f"{self.path}, in the lines from byte {start:,} on: {error}"
                    ) from None

    def _baskets(self, data: bytes) -> Baskets:
        data, renamed = text.decoded(data, self.options)[0], None
        if self.separator == BLANKS:
            data, renamed = lines.without_spmf_marks(data)
        if renamed:
            raise InputError("SPMF's @ITEM lines must come before the baskets")
        baskets = lines.read_plain(data, self.separator, {}, self.options)
        if notes := baskets.layout.removeprefix(lines.FIMI):
            raise InputError(f"it must be read{notes[1:]}, which ranks cannot do; {READ_WHOLE}")
        return baskets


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
        with naming(source):
            if path.is_file() and (found := _cut_file(path, options.checked())):
                return found
    baskets = read_with(source, options)
    return BasketBlocks(baskets), baskets.layout


def _cut_file(path: Path, options: Options) -> tuple[Blocks, str] | None:
    """None unless the lines at both its ends are a basket each, and need no other line."""
    with xopen(path, "rb", threads=0) as file:
        ends, suffixes = file.read(text.HEAD_BYTES) + file.readline(), suffixes_of(path)
        if not is_cells(ends, suffixes) or b"\0" in ends or re.match(rb"\W*sep=", ends):
            return None
        size_bytes, last = len(ends), b""
        if isinstance(getattr(file, "raw", None), io.FileIO):
            size_bytes = file.seek(max(size_bytes, path.stat().st_size - text.HEAD_BYTES))
        while block := file.read(_LARGEST_BLOCK_BYTES):
            size_bytes, last = size_bytes + len(block), (last + block)[-text.HEAD_BYTES :]
    data, encoding = text.decoded(ends + last.partition(b"\n")[2], options)
    data, separator, renamed = lines.separated(data, suffixes, options)
    if renamed or not lines.are_plain(data, separator, options):
        return None
    options = options._replace(encoding="utf-8" if encoding == "ascii" else encoding)
    layout = lines.FIMI if separator == BLANKS else building.ROWS + text.described(separator)
    return FileBlocks(path, size_bytes, path.stat().st_size, separator, options), layout


def _count(size_bytes: int, ranks: int) -> int:
    return ranks * max(_BLOCKS_PER_RANK, -(-size_bytes // (ranks * _LARGEST_BLOCK_BYTES)))
