"""What a holder has."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Literal, NoReturn

from . import _native, _options
from ._calls import block, run
from ._errors import InvalidInput, Unfit
from ._fence import Entered, Target, settings
from ._options import Duration
from ._records import Period
from ._urls import SqlAlchemyUrl, translated

# What `acquire` has returned and no one has released. The garbage collector would release it.
kept: set[_native.Hold] = set()


class Holding:
    """What one grant and a set of grants have in common."""

    def __init__(self, hold: _native.Hold) -> None:
        self._hold = hold

    def is_held(self) -> bool:
        """Whether it is held, as far as this process knows. Once false, it stays false.

        The process can be paused before its next line. Only a fence makes a write safe.
        """
        return self._hold.remaining() > 0

    def remaining(self) -> float:
        """For how many seconds it stays held if no further renewal gets through."""
        return self._hold.remaining()

    def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Returns true once it is lost or released, or false after ``timeout``."""
        return block(self._hold.wait_lost(_options.limit("timeout", timeout)))

    async def wait_lost_async(self, timeout: Duration | None = None) -> bool:
        """As ``wait_lost``."""
        return await run(self._hold.wait_lost(_options.limit("timeout", timeout)))

    def release(self) -> None:
        """Releases it. A second call does nothing, and nor does one in a forked child.

        Raises ``Lost`` if it was not held to the end, and ``OutcomeUnknown`` if the store does not
        confirm that it was. If this is interrupted, the release goes on in the background.
        """
        block(self._end(None))

    async def release_async(self) -> None:
        """As ``release``."""
        await run(self._end(None))

    def _end(self, error: BaseException | None) -> _native.Call[None]:
        kept.discard(self._hold)
        if error is None:
            return self._hold.succeed()
        return (
            self._hold.fail()
            if isinstance(error, Exception)
            else self._hold.interrupt()
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a grant stays in its process; pass on its sequencer instead")


class Grant(Holding):
    """One grant of a lock. A native thread renews its lease until it is released."""

    lock: str
    """The lock's name."""
    ttl: float
    """The lease that the store gave, in seconds."""
    token: int | None
    """Higher than that of every earlier grant. ``None`` for ``purpose="efficiency"``."""
    sequencer: str | None
    """What to show to a fence. ``None`` for ``purpose="efficiency"``."""

    def __init__(
        self, hold: _native.Hold, granted: _native._Granted, store_is_named: bool
    ) -> None:
        super().__init__(hold)
        self.lock, self.ttl, self.token, self.sequencer = granted
        self._store_is_named = store_is_named
        self._entered_databases: set[Hashable] = set()

    def enter(
        self,
        target: Target | SqlAlchemyUrl,
        *,
        mode: int | None = None,
        content_type: str | None = None,
    ) -> Entered:
        """Moves the mark of a fence to this grant, durably. Call it before reading.

        ``target`` is a path or a URL. ``mode`` gives the permissions of a written file, such as
        ``0o644``; a new file is otherwise private. ``content_type`` is for an object in a bucket.

        Raises ``Stale`` if a newer grant has entered. A SQLite database that this process has open
        is refused: ``fencepost.sqlite.transaction`` enters it through your own connection.
        """
        return Entered(block(self._enter(target, mode, content_type)))

    async def enter_async(
        self,
        target: Target | SqlAlchemyUrl,
        *,
        mode: int | None = None,
        content_type: str | None = None,
    ) -> Entered:
        """As ``enter``."""
        return Entered(await run(self._enter(target, mode, content_type)))

    def _enter(
        self, target: Target | SqlAlchemyUrl, mode: int | None, content_type: str | None
    ) -> _native.Call[_native.Entered]:
        fence = _native.Fence(translated(target))
        return fence.enter(
            self._sequencer_for(fence.is_local), settings(mode, content_type)
        )

    def _sequencer_for(self, fence_is_local: bool) -> str:
        self._hold.require_own()
        if self.sequencer is None:
            raise Unfit(
                "a fence needs a token, and a lock for efficiency has none\n"
                '  pass purpose="correctness"'
            )
        if not (fence_is_local or self._store_is_named):
            raise no_default_store("a fence on the network")
        return self.sequencer

    def __repr__(self) -> str:
        state = "held" if self.is_held() else "ended"
        return f"<fencepost.{type(self).__name__} {self.lock!r} token={self.token} {state}>"


def no_default_store(what: str) -> InvalidInput:
    return InvalidInput(
        f"{what} has no default store, since other hosts could not share this user's own file\n"
        "  name one in open(), FENCEPOST_STORE or /etc/fencepost/config.toml; "
        'for one user on one host, open("embedded") will do'
    )


class GrantSet(Holding):
    """The grants of ``Store.lock_all``. To lose or release one is to lose or release all.

    ``grants[name]`` is the grant of one lock. Iterating gives them all, ordered by name.
    """

    def __init__(
        self, hold: _native.Hold, granted: list[_native._Granted], store_is_named: bool
    ) -> None:
        super().__init__(hold)
        self._grants = {one[0]: Grant(hold, one, store_is_named) for one in granted}

    def __getitem__(self, lock: str) -> Grant:
        return self._grants[lock]

    def __contains__(self, lock: object) -> bool:
        return lock in self._grants

    def __iter__(self) -> Iterator[Grant]:
        return iter(self._grants.values())

    def __len__(self) -> int:
        return len(self._grants)

    def __repr__(self) -> str:
        return f"<fencepost.GrantSet {list(self._grants)!r}>"


class Attempt(Grant):
    """One run of a job, which holds the job's lock. ``release`` records the period as done."""

    period: Period
    idempotency_key: str
    """The same for every attempt at this job and period. Pass it to what can spot a repeat."""
    number: int
    """Which attempt at this period it is, from 1."""
    follows_crash: bool
    """Whether the attempt before it crashed, so that some of its effects may have happened."""

    def __init__(self, due: _native._Due, store_is_named: bool) -> None:
        super().__init__(due[0], due[1], store_is_named)
        self.period, self.idempotency_key, self.number, self.follows_crash = due[2:]

    def __bool__(self) -> Literal[True]:
        return True


@dataclass(frozen=True)
class NotDue:
    """What ``Store.once`` gives in place of an attempt if there is nothing to do. It is false."""

    reason: Literal["done", "skipped", "superseded"]
    period: Period

    def __bool__(self) -> Literal[False]:
        return False
