"""GPU cards, for threads that ask for `resources={"gpu": N}`."""

from dots._program.clusters import current_parent, current_session


def gpus() -> tuple[int, ...]:
    """The cards that this thread asked for, which are its own until it ends.

    They are numbered as CUDA numbers those that the worker can see, so use the first as in
    `cupy.cuda.Device(dots.gpus()[0])`. A thread that asked for none gets none.
    """
    return current_parent().gpus()


def gpu_count() -> int:
    """How many cards the job's cluster has, as last heard."""
    return current_session().gpu_count()
