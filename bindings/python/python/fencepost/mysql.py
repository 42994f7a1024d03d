"""Fenced transactions for MySQL and MariaDB, with PyMySQL or mysqlclient."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from copy import copy
from traceback import walk_tb
from typing import Any, Protocol, TypeVar

from . import _options
from ._dialects import already_open
from ._grant import Grant, GrantSet
from ._sql import Plan, execute

__all__ = ["transaction"]

_TRANSACTION_IN_PROGRESS = 1568


class _Connection(Protocol):
    @property
    def Error(self) -> type[Exception]: ...
    @property
    def open(self) -> object: ...
    def __hash__(self) -> int: ...
    def cursor(self) -> Any: ...
    def commit(self) -> None: ...
    def rollback(self) -> None: ...
    def close(self) -> None: ...


_C = TypeVar("_C", bound=_Connection)


@contextmanager
def transaction(connection: _C, grant: Grant | GrantSet) -> Iterator[_C]:
    """Runs the block in a fenced transaction, and commits it, or rolls it back if the block raises.

    The first one of a grant enters the fence. ``Stale`` means that a newer grant has entered, and
    that nothing was written. Nothing stays on the connection afterwards. It must have no
    transaction open.
    """
    if not hasattr(connection, "Error"):
        raise _options.wrong_type("connection", "a MySQL connection", connection)
    plan = Plan(grant, "mysql", connection, "%(sequencer)s")
    _require_idle(connection)
    with plan.translating(connection.Error):
        try:
            if plan.must_enter():
                execute(connection, plan.entering())
                plan.entered()
            execute(connection, [("START TRANSACTION",), *plan.presenting()])
            yield connection
            execute(connection, plan.withdrawing())
            plan.commit_may_be_sent = True
            connection.commit()
        except BaseException as error:
            if not _clean_up(connection, plan) and isinstance(error, connection.Error):
                _explain_disconnect(connection, plan, error)
            raise


def _require_idle(connection: _Connection) -> None:
    """START TRANSACTION would commit an open one. This statement fails inside one instead."""
    try:
        execute(connection, [("SET TRANSACTION READ WRITE",)])
    except connection.Error as error:
        if error.args[:1] == (_TRANSACTION_IN_PROGRESS,):
            raise already_open() from None
        raise


def _clean_up(connection: _Connection, plan: Plan) -> bool:
    """Returns whether the connection still works."""
    try:
        connection.rollback()
        execute(connection, plan.withdrawing())
    except connection.Error:
        # It may still present the grant, so no one else must get it.
        # PyMySQL raises at a second close, which would hide this error from the caller.
        if connection.open:
            with suppress(connection.Error):
                connection.close()
        return False
    return True


def _explain_disconnect(connection: Any, plan: Plan, error: Exception) -> None:
    # The driver lets the block commit for itself.
    calls = [frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)]
    plan.commit_may_be_sent |= "commit" in calls
    with plan.explaining_disconnect(error):
        # mysqlclient cannot open a connection again.
        if hasattr(connection, "connect"):
            other = copy(connection)
            other.connect()
            with closing(other):
                execute(other, [("START TRANSACTION",), *plan.checking()])
