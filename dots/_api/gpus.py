"""GPU cards, for threads that ask for `resources={"gpu": N}`."""

from dots._program.clusters import current_parent, current_session


def gpus() -> tuple[int, ...]:
    """The cards that this thread was given, as CUDA numbers them in its process.

    That process sees no others, so they count from 0, and a plain `.cuda()` takes the first. A
    share of a card counts as one. A thread that asked for none gets none.
    """
    return current_parent().gpus()


def gpu_count() -> int:
    """How many cards the job's cluster has, as last heard."""
    return current_session().gpu_count()
