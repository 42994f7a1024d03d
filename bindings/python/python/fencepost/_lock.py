"""Locks and jobs, as context managers and decorators."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

from . import _native, _options
from ._calls import block, run, run_unawaited
from ._errors import Error, Exhausted
from ._grant import Attempt, Grant, GrantSet, Holding, NotDue, kept

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., object])
T = TypeVar("T", bound=Holding | NotDue)
G = TypeVar("G", Grant, GrantSet)
Kind = TypeVar("Kind", Grant, GrantSet, Attempt)

# The thread or task that is in a block, and how many blocks of the same lock enclose that.
_Key = tuple[object, int]

_current: ContextVar[Holding] = ContextVar("fencepost.current_grant")


@overload
def current_grant() -> Grant: ...
@overload
def current_grant(kind: type[Kind]) -> Kind: ...
def current_grant(kind: type[Holding] = Grant) -> Holding:
    """The grant under which the innermost decorated function runs.

    Pass ``GrantSet`` under ``lock_all``, or ``Attempt`` under ``once``, to get that type. Raises
    ``LookupError`` if there is no such grant.
    """
    grant = _current.get(None)
    if isinstance(grant, kind):
        return grant
    raise LookupError(f"no decorated function is running under a {kind.__name__}")


def _task_or_thread() -> object:
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    return (asyncio and loop and asyncio.current_task(loop)) or threading.get_ident()


class _Scope(Generic[T]):
    """Acquires on entering a block or a function, and releases on leaving it."""

    def __init__(
        self,
        name: object,
        start: Callable[[], _native.Call[Any]],
        wrap: Callable[[Any], T],
    ) -> None:
        self._name, self._start, self._wrap = name, start, wrap
        # Threads and tasks can be inside one lock's blocks at once.
        self._open: dict[_Key, T] = {}

    def __enter__(self) -> T:
        entered = self._open[self._next_key()] = self._wrap(block(self._start()))
        return entered

    async def __aenter__(self) -> T:
        entered = self._open[self._next_key()] = self._wrap(await run(self._start()))
        return entered

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        key = entered = None
        try:
            key, entered = self._innermost()
            self._open.pop(key, None)
            if isinstance(entered, Holding):
                block(entered._end(error))
        except Error as failure:
            _raise_unless_raising(failure, error)
        except BaseException:
            self._leave_unawaited(key, entered, error)
            raise

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        key = entered = None
        try:
            key, entered = self._innermost()
            self._open.pop(key, None)
            if isinstance(entered, Holding):
                await run(entered._end(error))
        except Error as failure:
            _raise_unless_raising(failure, error)
        except BaseException:
            self._leave_unawaited(key, entered, error)
            raise

    def _next_key(self) -> _Key:
        owner, depth = _task_or_thread(), 0
        while (owner, depth) in self._open:
            depth += 1
        return owner, depth

    def _innermost(self) -> tuple[_Key, T]:
        owner, depth = self._next_key()
        if depth:
            return (owner, depth - 1), self._open[owner, depth - 1]
        # A framework may enter in one thread and leave in another.
        blocks = self._open.copy()
        if len(blocks) != 1:
            raise RuntimeError(
                "this thread or task did not enter this lock; call store.lock() for each block"
            )
        return blocks.popitem()

    def _leave_unawaited(
        self, key: _Key | None, entered: T | None, error: BaseException | None
    ) -> None:
        """A signal handler can raise before the release has begun, and renewal would never end."""
        if key is None or entered is None:
            try:
                key, entered = self._innermost()
            except RuntimeError:
                return
        self._open.pop(key, None)
        if isinstance(entered, Holding):
            run_unawaited(entered._end(error))

    def _decorate(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function):
            raise _options.wrong_type("what a lock decorates", "a function", function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(
            function
        ):
            raise TypeError(
                "a generator runs after its call returns; use `with` inside it"
            )

        def blocking(*args: object, **kwargs: object) -> object:
            with _Scope(self._name, self._start, self._wrap) as entered:
                if not isinstance(entered, Holding):
                    return None
                outer = _current.set(entered)
                try:
                    return _unless_deferred(function(*args, **kwargs))
                finally:
                    _current.reset(outer)

        async def awaiting(*args: object, **kwargs: object) -> object:
            async with _Scope(self._name, self._start, self._wrap) as entered:
                if not isinstance(entered, Holding):
                    return None
                outer = _current.set(entered)
                try:
                    return await function(*args, **kwargs)
                finally:
                    _current.reset(outer)

        is_async = inspect.iscoroutinefunction(function)
        return functools.wraps(function)(awaiting if is_async else blocking)

    def __repr__(self) -> str:
        return f"<fencepost.{type(self).__name__} {self._name!r}>"


def _unless_deferred(result: object) -> object:
    """A plain wrapper around an async function hides it, and its work would run with no lock."""
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(
            "this function returns a coroutine; decorate the `async def` itself"
        )
    return result


def _raise_unless_raising(failure: Error, error: BaseException | None) -> None:
    """The block's own exception wins: a handler for Ctrl-C or for ``Stale`` must still run."""
    if error is None:
        raise failure
    # What `add_note` does, which Python 3.10 lacks.
    vars(error).setdefault("__notes__", []).append(f"fencepost: {failure}")


class Lock(_Scope[G]):
    """A lock that can be acquired any number of times, by any threads and tasks.

    Use it in ``with`` or ``async with``, or as a decorator. Leaving raises ``Lost`` if the lock was
    not held to the end, unless the block is raising something itself.

    It is not re-entrant: a thread that asks for a lock that it holds waits for itself.
    """

    def acquire(self) -> G:
        """Waits for the lock. It is then held until its ``release``, or the end of the process.

        Raises ``Busy`` after ``wait``. Ctrl-C and cancellation leave the queue.
        """
        grant = self._wrap(block(self._start()))
        kept.add(grant._hold)
        return grant

    async def acquire_async(self) -> G:
        """As ``acquire``."""
        grant = self._wrap(await run(self._start()))
        kept.add(grant._hold)
        return grant

    def __call__(self, function: F) -> F:
        """Holds the lock during each call. ``current_grant`` gives the function its grant."""
        return cast(F, self._decorate(function))


class Once(_Scope[Attempt | NotDue]):
    """A job, from ``Store.once``. Each ``with``, or call of a decorated function, is one start.

    A block that ends normally records the period as done, and one that raises an ``Exception``
    as failed. Ctrl-C, cancellation and ``sys.exit`` count as a crash.
    """

    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]]
    ) -> Callable[P, Coroutine[Any, Any, R | None]]: ...
    @overload
    def __call__(self, function: Callable[P, R]) -> Callable[P, R | None]: ...
    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Runs the function if the period is due, and otherwise returns ``None``."""
        return self._decorate(function)


def begun(job: str, outcome: _native._Due | _native._NotDue) -> Attempt | NotDue:
    if len(outcome) != 2:
        return Attempt(outcome, store_is_named=True)
    reason, period = outcome
    if reason == "exhausted":
        raise Exhausted(
            f"job {job!r} has used up its attempts for {period}\n"
            "  once the cause is fixed, run it with force=True"
        )
    return NotDue(reason, period)
