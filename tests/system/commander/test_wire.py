"""Whatever arrives, the decoder gives messages or says Malformed, and the Commander carries on."""

import contextlib
import json
import math
import os
import random
import socket
import typing

import msgspec
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

from dots._frames.slack import UNFIT
from dots._protocol import limits
from dots._protocol import messages as m
from dots_commander.scheduler import Scheduler
from invariants import check

FEW_IDS = [bytes([n]) * 16 for n in range(4)]


def strategy(info, small):
    """Valid values of a msgspec type. With `small`, ids and numbers often refer to each other."""
    kinds = msgspec.inspect
    match info:
        case (
            kinds.StructType(cls=cls, fields=fields) | kinds.NamedTupleType(cls=cls, fields=fields)
        ):
            return st.builds(cls, *(strategy(field.type, small) for field in fields))
        case kinds.UnionType(types=types):
            return st.one_of([strategy(each, small) for each in types])
        case kinds.VarTupleType(item_type=kinds.StructType(cls=m.Recorded)):
            return st.just(())
        case kinds.ListType(item_type=item, min_length=least):
            return st.lists(strategy(item, small), min_size=least or 0, max_size=3)
        case kinds.VarTupleType(item_type=item):
            return st.lists(strategy(item, small), max_size=2).map(tuple)
        case kinds.DictType(key_type=key, value_type=value):
            return st.dictionaries(strategy(key, small), strategy(value, small), max_size=2)
        case kinds.TupleType(item_types=items):
            return st.tuples(*(strategy(each, small) for each in items))
        case kinds.BytesType(min_length=16) if small:
            return st.sampled_from(FEW_IDS)
        case kinds.BytesType(min_length=least, max_length=most):
            return st.binary(min_size=least or 0, max_size=most or 20)
        case kinds.IntType(ge=least, le=most):
            return st.integers(least, 4 if small else most)
        case kinds.FloatType(ge=least, le=most):
            return st.floats(least, most)
        case kinds.EnumType(cls=cls):
            return st.sampled_from(cls)
        case kinds.StrType():
            return st.just("") if small else st.text(max_size=5)
        case kinds.BoolType():
            return st.booleans()
        case kinds.NoneType():
            return st.none()
    raise NotImplementedError(info)


def messages(union, small=False):
    return st.one_of(
        [strategy(msgspec.inspect.type_info(t), small) for t in typing.get_args(union)]
    )


@given(st.lists(messages(m.ToCommander)), st.lists(messages(m.FromCommander)))
def test_every_message_survives_the_wire(inward, outward):
    assert m.decode(m.encode(inward), at_commander=True) == inward
    assert m.decode(m.encode(outward), at_commander=False) == outward


def test_a_slack_may_be_unfit_but_must_be_a_number():
    def sent(slack_s):
        outcome = m.Outcome(m.Ending.RETURNED, None, slack_s=slack_s)
        return m.decode(m.encode([m.Done(1, outcome, 0.0)]), at_commander=True)[0].outcome.slack_s

    assert sent(UNFIT) == UNFIT
    with pytest.raises(m.Malformed, match="float"):
        sent(math.nan)


@settings(max_examples=300)
@given(st.lists(messages(m.ToCommander), min_size=1, max_size=3), st.data())
def test_a_damaged_frame_is_refused_or_is_another_valid_one(batch, data):
    frame = bytearray(m.encode(batch))
    start = data.draw(st.integers(0, len(frame)))
    frame[start : start + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=6))
    with contextlib.suppress(m.Malformed):
        decoded = m.decode(bytes(frame), at_commander=True)
        assert m.decode(m.encode(decoded), at_commander=True) == decoded


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\x91" * 10**6,
        b"\xdd\xff\xff\xff\xff",
        b"\x91\x93\x02\xff\x00",
        b"\x91\xc6\xff\xff\xff\xff",
    ],
    ids=["empty", "deep", "long list", "negative", "long bytes"],
)
def test_hostile_shapes_are_malformed(body):
    with pytest.raises(m.Malformed):
        m.decode(m.VERSION + body, at_commander=True)


@pytest.mark.slow
@given(st.lists(st.tuples(st.sampled_from(FEW_IDS), messages(m.ToCommander, True)), min_size=30))
def test_valid_messages_in_any_order_keep_the_scheduler_sound(events):
    scheduler = Scheduler(epoch=0, now=0.0, grace_s=1.0)
    for now, (peer, message) in enumerate(events):
        scheduler.advance(now / 5)
        scheduler.receive(peer, [message])
        scheduler.run_timers()
        while wanted := scheduler.lookups():
            scheduler.found(wanted, {})
        scheduler.plan()
        check(scheduler.state)


def test_garbage_and_oversize_messages_do_not_disturb_a_running_job(project):
    project.script("""
        @dots.fork
        def work():
            mark("running")
            await_mark("go")
            return marks("running")
        print(dots.join(work()))
    """)
    commander = project.commander("--slots", "1")
    program = project.start()
    project.await_mark("running")
    access, noise = json.loads(project.access.read_text()), random.Random(1)
    host, port = access["address"].split(":")
    with socket.create_connection((host, int(port))) as raw:
        raw.sendall(noise.randbytes(10_000))
    with zmq.Context() as context, context.socket(zmq.DEALER) as peer:
        peer.linger, peer.rcvtimeo, peer.reconnect_ivl = 0, 60_000, 10
        me = os.urandom(16)
        peer.routing_id = b"p" + me + bytes(4)
        peer.curve_serverkey, peer.curve_publickey, peer.curve_secretkey = (
            access[name].encode() for name in ("server_public", "client_public", "client_secret")
        )
        peer.connect(f"tcp://{access['address']}")
        peer.send(m.encode([m.ProgramHello(m.JobInfo(me, "", me, "", False, False))]))
        for _ in range(200):
            peer.send(m.VERSION + noise.randbytes(noise.randrange(50)))
        peer.send_multipart([b"", b"several", b"parts"])
        blob = bytes(16) + b"\xff" * 8
        peer.send(m.encode([m.Upload(1, blob, 2**62, b"x"), m.Download(2, blob, 2**62)]))
        peer.send(
            m.encode([m.Save(3, 0, (m.Checkpoint(me, "f", m.Value(b"", (blob,)), m.NOTHING),))])
        )
        answered = set()
        while answered != {1, 2, 3}:
            batch = m.decode(peer.recv(), at_commander=False)
            answered |= {each.request for each in batch if isinstance(each, m.Reply)}
        with peer.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            peer.send(bytes(limits.MESSAGE_BYTES + 1))
            assert monitor.poll(60_000)
            peer.disable_monitor()
    project.mark("go")
    assert (program.finish().out, commander.err) == ("1\n", "")
