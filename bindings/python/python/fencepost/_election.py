"""Leader election: an exclusive lock whose holder advertises a value."""

from __future__ import annotations

from collections.abc import Callable

from . import _native
from ._calls import block, run
from ._grant import Grant
from ._lock import Lock
from ._options import Duration
from ._records import Contender


class Observer:
    """Yields who leads, in ``for`` or ``async for``: at once, and then at each change.

    ``None`` means that no one does. It never yields an older leader after a newer one, and can miss
    a very short term. After an error it can be asked again.
    """

    def __init__(self, native: _native.Observer) -> None:
        self._native = native

    def __iter__(self) -> Observer:
        return self

    def __next__(self) -> Contender | None:
        return block(self._native.next())

    def __aiter__(self) -> Observer:
        return self

    async def __anext__(self) -> Contender | None:
        return await run(self._native.next())


class Election:
    """An election, from ``Store.election``. The leader holds the lock with the same name."""

    def __init__(
        self, store: _native.Store, name: str, lock: Callable[..., Lock[Grant]]
    ) -> None:
        self._store, self._name, self._lock = store, name, lock

    def campaign(self, value: str, *, wait: Duration | None = None) -> Lock[Grant]:
        """A lock whose holder leads and advertises ``value``. Release it to resign.

        A leader can be replaced without knowing it: watch ``Grant.wait_lost``, and fence its writes.
        """
        return self._lock(value=value, wait=wait)

    def leader(self) -> Contender | None:
        """Who leads now, if anyone. It does not join the queue."""
        return block(self._store.leader(self._name))

    async def leader_async(self) -> Contender | None:
        """As ``leader``."""
        return await run(self._store.leader(self._name))

    def observe(self) -> Observer:
        """Follows who leads, without joining the queue."""
        return Observer(self._store.observe(self._name))
