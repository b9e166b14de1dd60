"""`dots.register_joblib`."""

from dots._errors import DotsError


def register_joblib() -> None:
    """Add the joblib backend "dots", for `joblib.parallel_config(backend="dots")`.

    That call also takes the options of `dots.fork`. With `checkpoint=True`, each call that joblib
    makes is recorded by itself, so a rerun makes only those that had not finished.
    """
    try:
        import joblib

        from dots._adapters.joblib_backend import DotsBackend
    except ImportError:
        raise DotsError("dots.register_joblib needs joblib; run `pip install joblib`") from None
    joblib.register_parallel_backend("dots", DotsBackend)
