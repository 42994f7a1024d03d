"""Distributed locks that stay safe when the holder is paused.

A lock cannot stop a process that wakes after its lease has ended and overwrites newer data. So
each grant has a rising token, and a fence at the resource refuses a stale one::

    store = fencepost.open("postgres://localhost/shop")
    with store.lock("cert:shop", ttl=30, wait=5) as grant:
        grant.enter("cert.pem").write(b"fresh")

Durations are seconds or a ``timedelta``. Each method that blocks has a twin for asyncio, whose
name ends in ``_async``. Fenced transactions are in the modules ``psycopg``, ``mysql``,
``sqlite``, ``sqlalchemy`` and ``django`` of this package.
"""

from . import _native
from ._election import Election, Observer
from ._errors import (
    Busy,
    Denied,
    Error,
    Exhausted,
    InvalidInput,
    IoError,
    Lost,
    OutcomeUnknown,
    Refused,
    Stale,
    Unfit,
    Unreachable,
)
from ._fence import Entered, Fence, fence
from ._grant import Attempt, Grant, GrantSet, NotDue
from ._lock import Lock, Once, current_grant
from ._records import Contender, Detached, JobCheck, JobRecord, JobSummary, Mark, Period
from ._store import Store, open, open_async

__version__: str = _native.VERSION

__all__ = [
    "Attempt",
    "Busy",
    "Contender",
    "Denied",
    "Detached",
    "Election",
    "Entered",
    "Error",
    "Exhausted",
    "Fence",
    "Grant",
    "GrantSet",
    "InvalidInput",
    "IoError",
    "JobCheck",
    "JobRecord",
    "JobSummary",
    "Lock",
    "Lost",
    "Mark",
    "NotDue",
    "Observer",
    "Once",
    "OutcomeUnknown",
    "Period",
    "Refused",
    "Stale",
    "Store",
    "Unfit",
    "Unreachable",
    "current_grant",
    "fence",
    "open",
    "open_async",
]
