"""Passes the library's events to the logger ``fencepost``.

The thread that renews leases only queues them, so no handler can delay a renewal.
"""

import atexit
import logging
import select
import threading

from . import _native

_logger = logging.getLogger("fencepost")
_logger.addHandler(logging.NullHandler())


def note_level() -> None:
    """Tells the native module which events are worth queueing."""
    _native.set_log_level(_logger.getEffectiveLevel())


def deliver() -> None:
    """Logs the events that are queued."""
    for level, name, created, pairs in _native.take_events():
        if not _logger.isEnabledFor(level):
            continue
        fields = dict(pairs)
        message = fields.pop("message", name)
        shown = " ".join(f"{key}={value!r}" for key, value in fields.items())
        extra = {"fencepost": {"event": name, **fields}}
        record = _logger.makeRecord(
            _logger.name,
            level,
            __file__,
            0,
            f"{message}: %s",
            (shown,),
            None,
            extra=extra,
        )
        record.created, record.msecs = created, created % 1 * 1000 // 1
        _logger.handle(record)


def watch() -> None:
    """Starts a thread for the events that come between calls, such as a loss."""
    notifier, delivering = _native.Notifier(), threading.Lock()
    _native.watch_events(notifier)

    def run() -> None:
        readable = select.poll()
        readable.register(notifier, select.POLLIN)
        while readable.poll():
            notifier.take()
            with delivering:
                deliver()

    def stop() -> None:
        # Python aborts if it ends while a daemon thread is writing to stderr.
        if thread.is_alive():
            delivering.acquire(timeout=1)
            deliver()

    thread = threading.Thread(target=run, name="fencepost-events", daemon=True)
    thread.start()
    atexit.register(stop)
