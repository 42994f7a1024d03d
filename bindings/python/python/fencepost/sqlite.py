"""Fenced transactions for the standard library's ``sqlite3``."""

from collections.abc import Iterator
from contextlib import contextmanager
from sqlite3 import Connection, Error
from typing import Literal

from . import _options
from ._dialects import already_open
from ._grant import Grant, GrantSet
from ._sql import Plan, execute

__all__ = ["transaction"]


@contextmanager
def transaction(
    connection: Connection, grant: Grant | GrantSet
) -> Iterator[Connection]:
    """Runs the block in a fenced transaction, and commits it, or rolls it back if the block raises.

    It enters the fence through ``connection``. ``Stale`` means that a newer grant has entered, and
    that nothing was written. Nothing stays on the connection afterwards.

    The connection must have no transaction open. With ``autocommit=False`` it always has one, which
    becomes the fenced one.
    """
    if not isinstance(connection, Connection):
        raise _options.wrong_type("connection", "a sqlite3 Connection", connection)
    plan = Plan(grant, "sqlite", connection, ":sequencer")
    if connection.in_transaction and not _is_always_open(connection):
        raise already_open()
    with plan.translating(Error):
        try:
            if plan.must_enter() and not connection.in_transaction:
                _begin(connection)
                execute(connection, plan.entering())
                _end(connection, "COMMIT")
                plan.entered()
            _begin(connection)
            execute(connection, plan.presenting())
            yield connection
            execute(connection, plan.withdrawing())
            _end(connection, "COMMIT")
        except BaseException:
            _end(connection, "ROLLBACK")
            # The rollback has removed the trigger, unless the block itself committed.
            execute(connection, plan.withdrawing())
            _end(connection, "COMMIT")
            raise


def _is_always_open(connection: Connection) -> bool:
    return getattr(connection, "autocommit", None) is False


def _begin(connection: Connection) -> None:
    if not connection.in_transaction:
        connection.execute("BEGIN")


def _end(connection: Connection, how: Literal["COMMIT", "ROLLBACK"]) -> None:
    """In SQL, since the methods do nothing with ``autocommit=True``. A refusal has ended it already."""
    if connection.in_transaction:
        connection.execute(how)
    if _is_always_open(connection):
        connection.execute("BEGIN")
