"""What listings return. The native module fills the fields in order. Durations are seconds."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal


@dataclass(frozen=True)
class Contender:
    """One holder or waiter. A field is ``None`` where the store does not know it."""

    lock: str
    state: Literal["holding", "waiting", "delaying"]
    mode: Literal["exclusive", "shared", "permits"]
    permits: int | None
    token: int | None
    host: str | None
    pid: int | None
    value: str | None
    age: float | None
    """The time since it asked for the lock."""
    held_for: float | None
    lease_left: float | None
    delay_left: float | None
    """What is left of the lock-delay of a grant that ended without a release."""


@dataclass(frozen=True)
class Detached:
    """A grant that belongs to no process. It ends after ``ttl``, unless it is renewed."""

    lock: str
    handle: str = field(repr=False)
    """Lets any process renew or release it. The command takes it as ``FENCEPOST_HANDLE``."""
    ttl: float
    token: int | None
    sequencer: str | None


@dataclass(frozen=True)
class Mark:
    """The newest grant that has entered a fence. After a reset it has no token."""

    lock: str
    issuer: str
    token: int | None


@dataclass(frozen=True)
class Period:
    """What a job runs once for: a span of time, given in UTC, or a key."""

    text: str
    start: datetime | None
    end: datetime | None
    zone: str | None
    key: str | None

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class JobRecord:
    """One attempt at a job. One that is ``"started"`` and not ``running`` has crashed."""

    period: Period
    state: Literal["started", "done", "failed", "skipped"]
    running: bool
    number: int
    host: str
    pid: int
    started: datetime | None
    updated: datetime
    duration: float | None
    exit_code: int | None
    """Only for attempts that the command ran."""


@dataclass(frozen=True)
class JobSummary:
    """One job. If its record cannot be read, ``latest`` is ``None`` and ``error`` says why."""

    name: str
    latest: JobRecord | None
    last_success: JobRecord | None
    error: str | None


@dataclass(frozen=True)
class JobCheck:
    """True if the latest period that is due is done. ``message`` says why in one line."""

    ok: bool
    health: Literal[
        "ok", "unknown", "missed", "running", "failed", "crashed", "skipped", "ahead"
    ]
    message: str

    def __bool__(self) -> bool:
        return self.ok
