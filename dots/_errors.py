"""The exceptions and the warning that DOTS itself raises."""


class DotsError(Exception):
    """DOTS could not do what was asked. The message names the cause and the next step."""

    __module__ = "dots"


class Cancelled(DotsError):
    """The joined thread was cancelled."""

    __module__ = "dots"


class Crashed(DotsError):
    """The joined thread killed its slot three times, or was a gang's member and lost its slot."""

    __module__ = "dots"


class NoCluster(DotsError):
    """The Commander that the program was told to use cannot be reached."""


class RemoteError(DotsError):
    """A thread raised something that cannot be raised here.

    The message holds the original type's name, its message and its traceback.
    """

    __module__ = "dots"


class ReuseWarning(UserWarning):
    """A reused result may not be what the program meant."""

    __module__ = "dots"


class Stop(BaseException):
    """Raised inside a cancelled thread. `except Exception` does not catch it."""


class DryRunEnd(SystemExit):
    """A dry run has come to a join of a call that would have to run."""


class RunRefused(SystemExit):
    """The run cannot go on until the user has chosen, which no `except Exception` must hide."""


class ThreadMisuse(TypeError):
    """A thread was met inside a value."""
