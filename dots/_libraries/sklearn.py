"""scikit-learn's configuration, and its estimators that remember addresses or queries."""

from typing import Any

import sklearn

from dots._keys.registry import carries, register
from dots._keys.settings import register_table


def _tree(tree: Any) -> object:
    """Leaves out the part of a tree's state that counts the queries it has answered."""
    state = tree.__getstate__()
    return state[:7], state[11:]


def _vectorizer(value: Any) -> object:
    if "_stop_words_id" not in (state := value.__getstate__()):
        return NotImplemented
    return {name: each for name, each in state.items() if name != "_stop_words_id"}


register("sklearn.BinaryTree64", key=_tree)
register("sklearn._VectorizerMixin", key=_vectorizer)
register_table(
    "scikit-learn's configuration",
    sklearn.get_config,
    lambda changes: sklearn.set_config(**changes),
    "sklearn",
    sklearn._config._global_config,
    per_os_thread=True,
)
carries("sklearn", "set_config|config_context")
