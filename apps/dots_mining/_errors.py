"""What the miner refuses, or warns of."""


class InputError(ValueError):
    """The data cannot be read as baskets, or could be read in more than one way."""

    __module__ = "dots_mining"


class TooLarge(ValueError):
    """The result is too large to list. The message gives its size, and what to try."""

    __module__ = "dots_mining"


class InputWarning(UserWarning):
    """The data was read, but the result suggests that it was meant in another way."""

    __module__ = "dots_mining"
