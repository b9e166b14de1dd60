"""Blobs: pinning them, sending them, and finding a worker that holds one."""

from dots._protocol.messages.base import BlobId, Count, Id, MaybeId, Message, Name, Record


class Source(Record):
    """Where a worker serves its blobs."""

    worker: Id
    address: Name
    key: Name


class PinBlob(Message):
    """Keeps a blob from being swept until it is unpinned, and asks whether it is stored."""

    request: Count
    blob: BlobId


class PinnedBlobs(Message):
    """The pins of a peer that has reconnected."""

    blobs: tuple[BlobId, ...]


class UnpinBlobs(Message):
    blobs: tuple[BlobId, ...]


class Upload(Message):
    request: Count
    blob: BlobId
    offset: Count
    data: bytes


class Download(Message):
    """Also to a supervisor, from another worker or passed on by the Commander."""

    request: Count
    blob: BlobId
    offset: Count


class KeepBlobs(Message):
    """Makes them survive a power cut. Answered with the names of those that are not stored."""

    request: Count
    blobs: tuple[BlobId, ...]


class Locate(Message):
    """Answered when a source is free. If the reply names none, it is the Commander."""

    request: Count
    blob: BlobId
    worker: Id


class Fetched(Message):
    """Ends the transfer that a `Locate` began, if any."""

    request: Count
    blob: BlobId
    worker: Id
    held: bool  # That worker now has the blob.
    missed: MaybeId = b""  # This one did not.


class Holding(Message):
    """The large blobs in its cache. With no source, only the Commander can ask for them."""

    source: Source | None
    blobs: tuple[BlobId, ...]


class ForgetBlobs(Message):
    """No job needs them now."""

    blobs: tuple[BlobId, ...]
