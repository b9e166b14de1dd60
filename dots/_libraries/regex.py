"""The patterns of the regex package, whose compiled code follows the hash seed."""

from dots._keys.registry import register

register("regex.Pattern", key=lambda x: (x.pattern, x.flags, x.named_lists))
register("_regex.Pattern", key=lambda x: (x.pattern, x.flags, x.named_lists))
