"""Mends the quotes of text whose writer did not escape them, before a CSV parser sees it.

CSV wants a name with a quote in it to be put in quotes, with its own doubled. Many programs do
neither, or only the first. A parser would then drop quotes from the name, or run on into the next
rows. So a cell that opens with a quote and is not properly closed is written anew:

    "Best" tea       is the name   "Best" tea
    "12" pizza"      is the name   12" pizza
    "12\\" pizza"     is the name   12" pizza
"""

import re
from collections.abc import Iterable

import numpy as np

from dots_mining._errors import InputError

_PAIRED = re.compile(rb'(?:"[^"\s](?:[^"]*[^"\s\\])?"(?![\w"])|[^"])*+')


def are_regular(blocks: Iterable[bytes], separator: str) -> bool:
    """Whether each quote opens a cell, closes one or is doubled. The blocks are whole lines."""
    is_edge, is_open = np.zeros(256, np.bool_), 0
    is_edge[[*b'\r\n"', ord(separator)]] = True
    for block in blocks:
        octets = np.frombuffer(b"\n" + block + b"\n", np.uint8)
        places = np.flatnonzero(octets == ord('"'))
        before, after = octets[places[is_open::2] - 1], octets[places[1 - is_open :: 2] + 1]
        if not (is_edge[before].all() and is_edge[after].all()):
            return False
        is_open ^= len(places) % 2
    return True


def mended(data: bytes, separator: str) -> bytes:
    edge = re.escape(separator)
    opening = rf'"(?:(?<![^{edge}\r\n]")|(?<=[{edge}\n] "))'
    proper = rf'(?:[^"]++|"")*+"(?= *+(?![^{edge}\r\n]))'
    improper = rf'(?:[^"\\\r\n]|\\"(?![{edge}\r\n])|\\)*+"[^{edge}\r\n]*'

    def requoted(found: re.Match[bytes]) -> bytes:
        if found["proper"]:
            return found[0]
        if not found["improper"]:
            line = data.count(b"\n", 0, found.start()) + 1
            raise InputError(f"a quote that opens on line {line} is never closed")
        name = found[0].rstrip()
        if name.endswith(b'"') and not _PAIRED.fullmatch(name):
            name = name[1:-1].replace(b'\\"', b'"')
        return b'"' + name.replace(b'"', b'""') + b'"'

    cell = f"{opening}(?:(?P<proper>{proper})|(?P<improper>{improper})|)"
    return re.sub(cell.encode(), requoted, data)
