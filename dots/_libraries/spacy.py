"""spaCy's documents, whose pickles list strings by the hash seed, and its extension attributes."""

from typing import Any

from dots._keys.registry import register, repeated


def _key(doc: Any) -> object:
    contents, vocabulary = doc.to_dict(), doc.vocab
    contents["strings"] = sorted(contents["strings"])
    hooks = doc.user_hooks, doc.user_token_hooks, doc.user_span_hooks
    return contents, hooks, vocabulary.lang, vocabulary.vectors.data, vocabulary.vectors.key2row


register("spacy.Doc", key=_key)
repeated.update(f"spacy.tokens.{each}.remove_extension" for each in ("Doc", "Span", "Token"))
