"""Live threads that use one copy of a global, on the understanding that none of them changes it.

No reading of code can prove that. So the copy is checked whenever one of them stops or saves. If it
has changed, those who may have seen that run again, and the slot never shares that global again.
"""

from typing import Any, Generic, TypeVar

from dots._keys.watch import WatchedValue

T = TypeVar("T")


class Sharing(Generic[T]):
    def __init__(
        self, members: list[T], values: list[tuple[Any, WatchedValue]], guest: T | None
    ) -> None:
        """A `guest` has resumed beside the others. Without one, they take turns."""
        self.members = members
        self._values = values
        self._guest = guest

    def takes_turns(self) -> bool:
        return self._guest is None

    def changed(self) -> set[Any]:
        return {name for name, contents in self._values if not contents.unchanged()}

    def disturbed_by(self, member: T) -> list[T]:
        """Who cannot go on, given a change that was found as this member stopped."""
        return [each for each in self.members if self._guest is not None or each is not member]

    def leave(self, member: T) -> None:
        self.members.remove(member)
        # A guest may hold both copies for good. For anyone else, being alone ends the matter.
        if member is self._guest or (self._guest is None and len(self.members) == 1):
            self.members.clear()
