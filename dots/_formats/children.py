"""Reads an unjoined child that a checkpoint of format 3 holds, as one flat array."""

import msgspec

from dots._protocol.messages import Call, Template

_FIELDS = (
    "name key own_scope function code_id code arguments recordable retries timeout_s resources "
    "random gang_rank recipe former lineage parameters checksums variables emptied max_age_s "
    "ignored for_checkpoint reuse_only arguments_hash kind cores outline files"
).split()


def read(saved: bytes) -> tuple[Template, Call] | None:
    """None if the child is of today's format."""
    values = msgspec.msgpack.decode(saved)
    if type(values[0]) is not bytes:
        return None
    old = dict(zip(_FIELDS, values, strict=True))
    old |= {"number": 0, "name": b"", "variables": ()}
    old["arguments"], old["blobs"] = old["arguments"]

    def fields(kind: type[msgspec.Struct]) -> list[object]:
        return [old.get(each.name, each.default) for each in msgspec.structs.fields(kind)]

    return msgspec.convert((fields(Template), fields(Call)), tuple[Template, Call])
