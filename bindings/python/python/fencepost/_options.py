"""Checks the types of arguments. The library checks their ranges, before it acquires anything."""

import math
from datetime import timedelta
from numbers import Real
from typing import Literal, TypeAlias

from . import _native
from ._errors import InvalidInput

Duration: TypeAlias = float | timedelta
Purpose: TypeAlias = Literal["correctness", "efficiency"]

_CENTURY = 100 * 365 * 24 * 3600


def wrong_type(name: str, wanted: str, given: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(given).__name__}")


def text(name: str, given: str) -> str:
    if not isinstance(given, str):
        raise wrong_type(name, "a str", given)
    return given


def seconds(name: str, given: Duration) -> float:
    if isinstance(given, timedelta):
        given = given.total_seconds()
    elif isinstance(given, bool) or not isinstance(given, (int, float, Real)):
        raise wrong_type(name, "a number of seconds or a timedelta", given)
    if not 0 <= given <= _CENTURY:
        raise InvalidInput(f"{name} must be from 0 seconds to 100 years")
    return float(given)


def limit(name: str, given: Duration | None) -> float | None:
    """``None`` and infinity both mean that there is no limit."""
    return None if given is None or given == math.inf else seconds(name, given)


def count(name: str, given: int | None, bits: int = 32) -> int | None:
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, int):
        raise wrong_type(name, "an int", given)
    if given < 0 or given >> bits:
        raise InvalidInput(f"{name} is out of range")
    return given


def choice(name: str, given: str, first: str, second: str) -> str:
    word = text(name, given).strip().lower()
    if word not in (first, second):
        raise InvalidInput(f"{name} must be {first!r} or {second!r}, not {given!r}")
    return word


def request(
    ttl: Duration,
    wait: Duration | None,
    purpose: Purpose,
    lock_delay: Duration,
    value: str,
    shared: bool = False,
    permits: int | None = None,
    max_hold: Duration | None = None,
) -> _native.Request:
    if shared and permits is not None:
        raise InvalidInput("a lock is either shared or has permits")
    return _native.Request(
        seconds("ttl", ttl),
        limit("wait", wait),
        shared,
        count("permits", permits),
        choice("purpose", purpose, "correctness", "efficiency") == "correctness",
        seconds("lock_delay", lock_delay),
        limit("max_hold", max_hold),
        text("value", value),
    )
