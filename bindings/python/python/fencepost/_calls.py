"""Runs a native call, from a thread or from an asyncio task."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import weakref
from typing import TYPE_CHECKING, TypeVar

from . import _events, _native

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_keys = itertools.count()
_loops: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters]
_loops = weakref.WeakKeyDictionary()
# The first caller in a process takes this.
_not_set_up = [True]


def block(call: _native.Call[T]) -> T:
    """Blocks until the call ends. An exception from a signal handler stops it."""
    _prepare()
    try:
        return call.wait()
    finally:
        _events.deliver()


async def run(call: _native.Call[T]) -> T:
    """Awaits the call. Cancelling the task stops it."""
    import asyncio  # Here, since it would double the import time of other programs.

    _prepare()
    loop = asyncio.get_running_loop()
    waiters = _loops.get(loop)
    if waiters is None:
        waiters = _loops[loop] = _Waiters()
        loop.add_reader(waiters.notifier.fileno(), waiters.wake)
    key = next(_keys)
    ended = waiters.futures[key] = loop.create_future()
    try:
        call.start(waiters.notifier, key)
        await ended
        return call.result()
    finally:
        call.cancel()
        del waiters.futures[key]
        _events.deliver()


def run_unawaited(release: _native.Call[None]) -> None:
    """Starts a release, which goes on when its call is dropped."""
    release.start(_native.Notifier(), 0)


class _Waiters:
    """The calls of one event loop, which share a descriptor."""

    def __init__(self) -> None:
        self.notifier = _native.Notifier()
        self.futures: dict[int, asyncio.Future[None]] = {}

    def wake(self) -> None:
        for key in self.notifier.take():
            future = self.futures.get(key)
            if future is not None and not future.done():
                future.set_result(None)


def _prepare() -> None:
    _events.note_level()
    if _not_set_up:
        _set_up_process()


def _set_up_process() -> None:
    try:
        _not_set_up.pop()
    except IndexError:
        return
    # Python starts no thread once it is shutting down. Calls still log their own events then.
    if threading.main_thread().is_alive():
        _events.watch()
    # Its children end by os._exit, which runs no exit handlers but multiprocessing's own.
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _release_if_alone, exitpriority=-100)


def _release_if_alone() -> None:
    """Another thread may still be working under its lock, and is only joined after this."""
    others = set(threading.enumerate()) - {threading.current_thread()}
    if all(thread.daemon for thread in others):
        _native.release_all()


def _after_fork() -> None:
    _loops.clear()
    _not_set_up[:] = [True]


os.register_at_fork(after_in_child=_after_fork)
