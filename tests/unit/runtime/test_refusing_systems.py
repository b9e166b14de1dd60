"""Sandboxes and file systems that refuse a call which DOTS can do without."""

import errno
import os

import pytest

from dots._os import system

pytestmark = pytest.mark.skipif(not system.LINUX, reason="These are Linux's calls.")


def refuse(monkeypatch, name, number):
    def call(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, name, call)


@pytest.mark.parametrize("name", ["sched_getscheduler", "sched_setscheduler"])
def test_zeromq_is_not_given_a_policy_that_is_refused(monkeypatch, name):
    refuse(monkeypatch, name, errno.ENOSYS)
    assert system.batch_policy() is None


def test_only_a_folder_may_go_unsynced(monkeypatch, tmp_path):
    refuse(monkeypatch, "fsync", errno.EINVAL)
    system.sync(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Invalid"):
        system.sync(tmp_path / "file")
