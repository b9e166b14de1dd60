"""The place in a formula that patsy's errors point to, which refuses to be pickled."""

from dots._keys.registry import register

register("patsy.Origin", reduce=lambda x: (type(x), (x.code, x.start, x.end)))
