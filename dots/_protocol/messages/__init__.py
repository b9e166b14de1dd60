"""Every message of the protocol, in one file for each conversation.

All but a blob's transfer is between the Commander and one peer.

A frame is the protocol version, then a msgpack list of messages. One connection delivers in order
and without loss. A peer that reconnects says hello again, and declares all it runs and awaits.
"""

# ruff: noqa: F403, F405
from collections.abc import Sequence

import msgspec

from dots._protocol.messages.attempts import *
from dots._protocol.messages.base import *
from dots._protocol.messages.calls import *
from dots._protocol.messages.forks import *
from dots._protocol.messages.history import *
from dots._protocol.messages.peers import *
from dots._protocol.messages.relayed import *
from dots._protocol.messages.submitted import *
from dots._protocol.messages.transfers import *

# Raise this with any change to a message. It leads each frame, so that all versions can read it.
VERSION = (15).to_bytes(2)

Hello = ProgramHello | SlotHello | WorkerHello | LauncherHello
FromHost = Hosting | ProgramOutput | ProgramEnded
BlobRequest = (
    PinBlob | PinnedBlobs | UnpinBlobs | Upload | Download | KeepBlobs | Locate | Fetched | Holding
    | Reply
)  # fmt: skip
ToCommander = (
    Hello | BlobRequest | Fork | Drop | Load | Save | Discard | Bye | Resume | Started | Timing
    | Active | GivenBack | Done | Stopped | Output | SlotExited | Listen | Broadcast | Exchange
    | Movable | Draining | Control | Describe | LookUp | Keep | ListHashes | ListResults
    | FromHost | Pace | Shown | Retiring | Awaiting | Appending | Split | Stuck | NoteCaller
    | Parted | Preview | Withdraw | Joining | Rejoin | Alone | Outdated | Tally | ThatCall
)  # fmt: skip
FromCommander = (
    Welcome | Dismissed | Ping | Reply | Finished | Reused | Serve | Run | Cancel | Acked | Resize
    | Kill | Output | Idle | Broadcast | Lost | Draining | Aborted | Launch | StopProgram
    | OutputKept
    | Download | ForgetBlobs | Flows | WhichCall
)  # fmt: skip


class Malformed(Exception):
    """The frame is not a list of messages."""


class OtherVersion(Malformed):
    """The frame comes from another version of the protocol."""


_encode = msgspec.msgpack.Encoder().encode
_to_commander = msgspec.msgpack.Decoder(list[ToCommander])
_from_commander = msgspec.msgpack.Decoder(list[FromCommander])


def encode(messages: Sequence[Message]) -> bytes:
    return VERSION + _encode(messages)


def decode(frame: bytes, *, at_commander: bool) -> Sequence[Message]:
    """Checks the type and range of every field."""
    if frame[:2] != VERSION:
        raise OtherVersion
    try:
        return (_to_commander if at_commander else _from_commander).decode(memoryview(frame)[2:])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Malformed(str(error)) from None
