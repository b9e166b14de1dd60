import datetime
import email.utils
import io
import time
import urllib.error
from types import SimpleNamespace

import pytest

import dots
from dots._protocol.messages import Policy
from dots._slot.retry_after import seconds_of


def policy_of(**options):
    return Policy(*dots.fork(print, **options)._options.policy)


@pytest.mark.parametrize(
    ("rate", "starts", "period_s"),
    [
        ("100/min", 100, 60),
        (" 1,000 per Hour", 1000, 3600),
        ("10/5s", 10, 5),
        ("3 / 2 days", 3, 172_800),
        ("0.5/s", 1, 2),
    ],
)
def test_a_rate_is_read_as_people_write_it(rate, starts, period_s):
    assert (policy_of(rate=rate).starts, policy_of(rate=rate).period_s) == (starts, period_s)


@pytest.mark.parametrize(
    ("name", "values", "spelling"),
    [
        ("rate", ["100", 100, "0/s", "5/0s", "1,5/s", "-1/s", "5/ms", ""], 'rate="100/min"'),
        ("concurrency", [0, -1, 2.5, "8", True], "concurrency=50"),
        ("retry_on", ["ValueError", ValueError(), (), (KeyError, int)], "retry_on=.TimeoutError"),
        ("retry_delay", [-1, "1s", float("nan"), float("inf"), True], "retry_delay=0.5"),
        ("cores", [-1, 0.5], "cores=0"),
    ],
)
def test_a_bad_option_shows_the_right_spelling_at_the_decorator(name, values, spelling):
    for value in values:
        with pytest.raises((TypeError, ValueError), match=spelling):
            dots.fork(**{name: value})


@pytest.mark.parametrize("options", [{"cores": 1}, {"resources": {"gpu": 1}}])
def test_a_coroutine_cannot_have_a_core_or_a_card(options):
    async def wait():
        pass

    with pytest.raises(ValueError, match="takes no core"):
        dots.fork(wait, **options)


def test_later_options_keep_the_earlier_ones():
    function = dots.fork(print, rate="1/s", retry_on=OSError).options(concurrency=2, rate=None)
    policy = Policy(*function._options.policy)
    assert (policy.concurrency, policy.starts) == (2, 0)
    assert policy.covers(ConnectionError) and not policy.covers(ValueError)


def test_retry_after_is_found_wherever_clients_keep_it():
    def error(cause=None, **attributes):
        vars(made := Exception()).update(attributes)
        made.__cause__ = cause
        return made

    later = email.utils.formatdate(time.time() + 3600, usegmt=True)
    assert 3000 < seconds_of(error(headers={"Retry-After": later})) <= 3600
    with urllib.error.HTTPError("", 429, "", {"retry-after": "7"}, io.BytesIO()) as found:
        assert seconds_of(found) == 7
    for found in (
        error(error(response=SimpleNamespace(headers={"Retry-After-Ms": "7000"}))),
        error(response={"ResponseMetadata": {"HTTPHeaders": {"retry-after": "7"}}}),
        error(retry_after=datetime.timedelta(seconds=7)),
    ):
        assert seconds_of(found) == 7
    for text in ("soon", "-3", "nan", None):
        assert seconds_of(error(headers={"Retry-After": text})) == 0
