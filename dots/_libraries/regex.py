"""The patterns of the regex package, whose compiled code follows the hash seed."""

import functools

import regex

from dots._keys.registry import register

register(
    regex.Pattern,
    reduce=lambda x: (functools.partial(regex.compile, **x.named_lists), (x.pattern, x.flags)),
)
