"""Gives a slot's loggers the program's levels, without making any logger.

A library may give its logger a class of its own, which it can do only if it is the first to ask.
"""

import logging


class LogLevels:
    def __init__(self) -> None:
        self._later: dict[str, int] = {}  # Of loggers that are yet to be made.
        manager, get = logging.root.manager, logging.root.manager.getLogger

        def get_logger(name: str) -> logging.Logger:
            logger = get(name)
            if self._later and (level := self._later.pop(name, 0)):
                logger.level = level
            return logger

        manager.getLogger = get_logger  # type: ignore[method-assign]

    def adopt(self, levels: dict[str, int]) -> None:
        known = {"": logging.root, **logging.root.manager.loggerDict}
        for name, level in levels.items():
            if not isinstance(logger := known.get(name), logging.Logger):
                self._later[name] = level
            elif logger.level != level:
                logging.Logger.setLevel(logger, level)
