"""Where locks live."""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import tzinfo
from functools import partial
from typing import Literal, NoReturn

from . import _native, _options
from ._admin import Admin
from ._calls import block, run
from ._election import Election
from ._errors import InvalidInput
from ._grant import Grant, GrantSet, no_default_store
from ._lock import Lock, Once, begun
from ._options import Duration, Purpose
from ._records import Detached
from ._urls import SqlAlchemyUrl, translated


def open(url: str | SqlAlchemyUrl | None = None) -> Store:
    """Connects to a store, and sets it up if this is its first use.

    ``url`` is any store's URL, also as frameworks spell it, or SQLAlchemy's ``engine.url``. Without
    one it is the store that the command would use: ``FENCEPOST_STORE``, else the config file's,
    else this user's embedded one.
    """
    url, is_named = _resolve(url)
    return Store(block(_native.open(url)), is_named)


async def open_async(url: str | SqlAlchemyUrl | None = None) -> Store:
    """As ``open``. A store from either works in threads and in any event loop."""
    url, is_named = _resolve(url)
    return Store(await run(_native.open(url)), is_named)


def _resolve(url: str | SqlAlchemyUrl | None) -> tuple[str, bool]:
    """The URL, and whether a user named it."""
    if url is None:
        url = _native.configured_url()
        # An enclosing `fencepost run` passes its store on, and says so if that was the default.
        return url or "embedded", url not in (
            None,
            os.environ.get("_FENCEPOST_DEFAULT_STORE"),
        )
    return _options.text("url", translated(url)), True


def _handle(grant: Detached | str) -> str:
    return grant.handle if isinstance(grant, Detached) else grant


class Store(Admin):
    """Where locks live, from ``fencepost.open``. All its locks share a few connections.

    Threads and event loops can share it. A forked child can use it too, and connects for itself.
    Calls ride out an outage of up to 10 s, and then raise ``Unreachable``.
    """

    def __init__(self, native: _native.Store, is_named: bool) -> None:
        self._native, self._is_named = native, is_named

    def lock(
        self,
        name: str,
        *,
        ttl: Duration = 30,
        wait: Duration | None = None,
        shared: bool = False,
        permits: int | None = None,
        purpose: Purpose = "correctness",
        lock_delay: Duration = 0,
        max_hold: Duration | None = None,
        value: str = "",
    ) -> Lock[Grant]:
        """Describes a lock. Nothing is held until it is entered, called or acquired.

        Args:
            name: 1 to 512 bytes, with no control characters.
            ttl: How long a holder that has died keeps the lock, from 100 ms to 24 h. It does not
                limit the work, since the lease is renewed.
            wait: How long to wait before raising ``Busy``. 0 does not wait; ``None`` has no limit.
            shared: Holds the lock beside other shared holders.
            permits: Holds one of this many permits, from 1 to 1,000.
            purpose: ``"efficiency"`` says that the lock only saves work. Its grant has no token,
                and any store will do, Redis included.
            lock_delay: Keeps everyone out for this long, at most 60 s, after a grant that ended
                without a release.
            max_hold: Ends the grant after this long, even if its holder hangs.
            value: What this holder tells others, such as its address; up to 1,024 bytes.
        """
        request = _options.request(
            ttl, wait, purpose, lock_delay, value, shared, permits, max_hold
        )
        start = partial(request.acquire, self._native, _options.text("name", name))
        return Lock(name, start, lambda got: Grant(got[0], got[1], self._is_named))

    def lock_all(
        self,
        names: Iterable[str],
        *,
        ttl: Duration = 30,
        wait: Duration | None = None,
        shared: bool = False,
        permits: int | None = None,
        purpose: Purpose = "correctness",
        lock_delay: Duration = 0,
        max_hold: Duration | None = None,
        value: str = "",
    ) -> Lock[GrantSet]:
        """Describes 1 to 1,000 locks that are held all or none, in an order that cannot deadlock.

        The options are those of ``lock``.
        """
        if isinstance(names, str):
            raise _options.wrong_type("names", "a list of names", names)
        names = [_options.text("each name", name) for name in names]
        request = _options.request(
            ttl, wait, purpose, lock_delay, value, shared, permits, max_hold
        )
        start = partial(request.acquire_all, self._native, names)
        return Lock(names, start, lambda got: GrantSet(got[0], got[1], self._is_named))

    def election(
        self,
        name: str,
        *,
        ttl: Duration = 30,
        purpose: Purpose = "correctness",
        lock_delay: Duration = 0,
    ) -> Election:
        """Describes an election. The options are those of ``lock``."""
        lock = partial(self.lock, name, ttl=ttl, purpose=purpose, lock_delay=lock_delay)
        lock()  # Checks the arguments now.
        return Election(self._native, name, lock)

    def once(
        self,
        name: str,
        *,
        every: str | Duration | None = None,
        cron: str | None = None,
        key: str | None = None,
        tz: str | tzinfo | None = None,
        keep: Duration | None = None,
        on_crash: Literal["retry", "skip"] = "retry",
        attempts: int | None = None,
        force: bool = False,
        ttl: Duration = 30,
        wait: Duration | None = None,
        purpose: Purpose = "efficiency",
        lock_delay: Duration = 0,
        max_hold: Duration | None = None,
        value: str = "",
    ) -> Once:
        """Describes a job that runs once for each period, however many hosts start it.

        Its block gets an ``Attempt`` if the period is due, and otherwise a false ``NotDue``. Give
        one of ``every``, ``cron`` and ``key``. The options after ``force`` are those of ``lock``;
        to use a fence, pass ``purpose="correctness"``.

        Args:
            every: ``"minute"``, ``"hour"``, ``"day"``, ``"week"``, ``"month"``, or a duration.
            cron: A period runs from one firing of this expression to the next.
            key: A name of your own for the period.
            tz: The period's time zone. By default it is the job's, else this host's.
            keep: Forgets the key after this long.
            on_crash: Whether to repeat or give up a period whose attempt crashed in mid-job.
            attempts: After this many failures or crashes in a period, starts raise ``Exhausted``.
            force: Runs a period that is done or exhausted.
        """
        if sum(period is not None for period in (every, cron, key)) != 1:
            raise TypeError("once() needs exactly one of every, cron and key")
        if key is not None and tz is not None:
            raise InvalidInput("tz goes with every or cron, not with key")
        if key is None and keep is not None:
            raise InvalidInput("keep goes with key, not with every or cron")
        if not self._is_named:
            raise no_default_store("a job")
        job = _native.Job(
            every
            if every is None or isinstance(every, str)
            else _options.seconds("every", every),
            cron,
            key,
            str(tz).replace("UTC+", "+").replace("UTC-", "-")
            if isinstance(tz, tzinfo)
            else tz,
            _options.limit("keep", keep),
            _options.choice("on_crash", on_crash, "retry", "skip") == "skip",
            _options.count("attempts", attempts),
            force,
        )
        request = _options.request(
            ttl, wait, purpose, lock_delay, value, max_hold=max_hold
        )
        start = partial(job.begin, self._native, _options.text("name", name), request)
        return Once(name, start, partial(begun, name))

    def acquire_detached(
        self,
        name: str,
        *,
        ttl: Duration,
        wait: Duration | None = None,
        shared: bool = False,
        permits: int | None = None,
        purpose: Purpose = "correctness",
        lock_delay: Duration = 0,
        value: str = "",
    ) -> Detached:
        """Acquires a lock for no process: nothing renews it, and no exit releases it.

        It ends after ``ttl``, unless someone passes its handle to ``renew`` or ``release``. The
        options are those of ``lock``.
        """
        request = _options.request(
            ttl, wait, purpose, lock_delay, value, shared, permits
        )
        return block(request.acquire_detached(self._native, name))

    async def acquire_detached_async(
        self,
        name: str,
        *,
        ttl: Duration,
        wait: Duration | None = None,
        shared: bool = False,
        permits: int | None = None,
        purpose: Purpose = "correctness",
        lock_delay: Duration = 0,
        value: str = "",
    ) -> Detached:
        """As ``acquire_detached``."""
        request = _options.request(
            ttl, wait, purpose, lock_delay, value, shared, permits
        )
        return await run(request.acquire_detached(self._native, name))

    def renew(self, grant: Detached | str) -> None:
        """Starts the lease of a detached grant, or its handle, afresh. Raises ``Lost`` if it ended."""
        block(self._native.renew(_handle(grant)))

    async def renew_async(self, grant: Detached | str) -> None:
        """As ``renew``."""
        await run(self._native.renew(_handle(grant)))

    def release(self, grant: Detached | str) -> None:
        """Releases a detached grant. Raises ``Lost`` if it had ended; a newer one is untouched."""
        block(self._native.release(_handle(grant)))

    async def release_async(self, grant: Detached | str) -> None:
        """As ``release``."""
        await run(self._native.release(_handle(grant)))

    def __repr__(self) -> str:
        return f"<fencepost.Store {self._native.name}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a store cannot be pickled; open it in each process, or before the fork"
        )
