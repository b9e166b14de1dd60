"""toolz's curried functions, whose own pickles name what they wrap."""

from typing import Any

from dots._keys.registry import register, stored_in


@stored_in("dots._keys.remade")
def _curried(kind: Any, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return kind(function, *args, **keywords)


register("toolz.curry", reduce=lambda x: (_curried, (type(x), x.func, x.args, x.keywords)))
