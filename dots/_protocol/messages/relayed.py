"""What the Commander only passes on: printed output, and broadcasts on channels."""

import enum
import struct

from dots._protocol.messages.base import Count, Message, Name


class Stream(enum.IntEnum):
    STDOUT = 1
    STDERR = 2
    LOG = 3  # A JSON log record.
    NOTICE = 4  # From the Commander.
    WARNING = 5  # From the Commander, as a ReuseWarning.
    DISPLAY = 6  # A piece of a pickle, which says what a notebook is to show.


# It leads each such piece: the slot's id, where the piece starts, and the size of the whole.
DISPLAY_HEADER = struct.Struct("<16sQQ")


class Output(Message):
    """Passed on to the program."""

    stream: Stream
    data: bytes

    def weight_bytes(self) -> int:
        return 256 + len(self.data)


class Shown(Message):
    """The program has dealt with this much `Output`."""

    size_bytes: Count


class Pace(Message):
    """Answered when the program has room for more output."""

    request: Count


class Listen(Message):
    request: Count
    topic: Name


class Broadcast(Message):
    """Passed on to the job's listeners."""

    topic: Name
    sender: Count
    data: bytes


class Idle(Message):
    slots: Count
