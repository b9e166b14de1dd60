"""The levels of the program's loggers, which a slot takes on without making any logger.

A library may give its logger a class of its own, which it can do only if it is the first to ask.
"""

import logging

changes = [0]  # How often a level has been set in this process.
_manager = logging.root.manager
_clear_cache = vars(type(_manager))["_clear_cache"]


def _count_change() -> None:
    changes[0] += 1
    _clear_cache(_manager)


vars(_manager)["_clear_cache"] = _count_change  # Every `setLevel` calls it.


def present() -> dict[str, int]:
    levels = {name: each.level for name, each in _loggers().items()}
    return {name: level for name, level in levels.items() if level or not name}


def _loggers() -> dict[str, logging.Logger]:
    known = {"": logging.root, **_manager.loggerDict}
    return {name: each for name, each in known.items() if isinstance(each, logging.Logger)}


class SlotLevels:
    def __init__(self) -> None:
        self._wanted: dict[str, int] = {}
        self._imported: dict[str, int] = {}  # As imports have left them.
        self._changes, get = -1, _manager.getLogger

        def get_logger(name: str) -> logging.Logger:
            is_new = not isinstance(_manager.loggerDict.get(name), logging.Logger)
            logger = get(name)
            if is_new and name in self._wanted:
                logger.level = self._wanted[name]
            return logger

        vars(_manager)["getLogger"] = get_logger

    def adopt(self, levels: dict[str, int]) -> None:
        """Also takes back what earlier threads have set."""
        if levels is self._wanted and self._changes == changes[0]:
            return
        for name, logger in _loggers().items():
            usual = self._imported.setdefault(name, 0 if name in self._wanted else logger.level)
            if logger.level != (level := levels.get(name, usual)):
                logging.Logger.setLevel(logger, level)
        self._wanted, self._changes = levels, changes[0]
