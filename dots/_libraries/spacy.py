"""spaCy's extension attributes, whose removal a slot must repeat as it does their setting."""

from dots._keys.registry import repeated

repeated.update(f"spacy.tokens.{each}.remove_extension" for each in ("Doc", "Span", "Token"))
