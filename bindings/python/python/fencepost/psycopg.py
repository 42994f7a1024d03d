"""Fenced transactions for psycopg 3."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, Protocol, TypeVar

from psycopg import AsyncConnection, AsyncCursor, Connection, Cursor, Error
from psycopg.conninfo import make_conninfo
from psycopg.pq import TransactionStatus

from . import _options
from ._grant import Grant, GrantSet
from ._sql import PING, Plan

__all__ = ["transaction", "transaction_async"]

_Row_co = TypeVar("_Row_co", covariant=True)


class _Pool(Protocol[_Row_co]):
    def connection(self) -> AbstractContextManager[Connection[_Row_co]]: ...


class _AsyncPool(Protocol[_Row_co]):
    def connection(self) -> AbstractAsyncContextManager[AsyncConnection[_Row_co]]: ...


@contextmanager
def transaction(
    source: Connection[_Row_co] | _Pool[_Row_co], grant: Grant | GrantSet
) -> Iterator[Connection[_Row_co]]:
    """Runs the block in a fenced transaction, on a connection or on one from a pool.

    The first one of a grant enters the fence. ``Stale`` means that a newer grant has entered, and
    that nothing was written. Nothing stays on the connection afterwards.

    Inside an open transaction this is a savepoint, as ``Connection.transaction`` is, and the grant
    must have entered before.
    """
    if not isinstance(source, Connection):
        if not hasattr(source, "getconn"):
            raise _options.wrong_type(
                "source", "a psycopg 3 Connection or pool", source
            )
        with source.connection() as pooled, transaction(pooled, grant):
            yield pooled
        return
    plan, commits = _plan(source, grant), _is_idle(source)
    try:
        # Not `source.cursor()`, whose class may spell parameters differently.
        with plan.translating(Error), Cursor(source) as cursor:
            if plan.must_enter() and commits:
                with source.transaction():
                    for statement in plan.entering():
                        cursor.execute(*statement)
                plan.entered()
            with source.transaction():
                for statement in plan.presenting():
                    cursor.execute(*statement)
                yield source
                if plan.needs_ping() or _has_failed(source):
                    cursor.execute(*PING)
                plan.commit_may_be_sent = commits
    except Error as error:
        if source.broken:
            with (
                plan.explaining_disconnect(error),
                Connection.connect(_conninfo(source)) as other,
            ):
                for statement in plan.checking():
                    other.execute(*statement)
        raise


@asynccontextmanager
async def transaction_async(
    source: AsyncConnection[_Row_co] | _AsyncPool[_Row_co], grant: Grant | GrantSet
) -> AsyncIterator[AsyncConnection[_Row_co]]:
    """As ``transaction``."""
    if not isinstance(source, AsyncConnection):
        if not hasattr(source, "getconn"):
            raise _options.wrong_type(
                "source", "a psycopg 3 AsyncConnection or pool", source
            )
        async with source.connection() as pooled, transaction_async(pooled, grant):
            yield pooled
        return
    plan, commits = _plan(source, grant), _is_idle(source)
    try:
        with plan.translating(Error):
            async with AsyncCursor(source) as cursor:
                if plan.must_enter() and commits:
                    async with source.transaction():
                        for statement in plan.entering():
                            await cursor.execute(*statement)
                    plan.entered()
                async with source.transaction():
                    for statement in plan.presenting():
                        await cursor.execute(*statement)
                    yield source
                    if plan.needs_ping() or _has_failed(source):
                        await cursor.execute(*PING)
                    plan.commit_may_be_sent = commits
    except Error as error:
        if source.broken:
            with plan.explaining_disconnect(error):
                async with await AsyncConnection.connect(_conninfo(source)) as other:
                    for statement in plan.checking():
                        await other.execute(*statement)
        raise


def _plan(
    connection: Connection[Any] | AsyncConnection[Any], grant: Grant | GrantSet
) -> Plan:
    info = connection.info
    return Plan(
        grant, "postgresql", (info.host, info.port, info.dbname), "%(sequencer)s"
    )


def _is_idle(connection: Connection[Any] | AsyncConnection[Any]) -> bool:
    return connection.info.transaction_status == TransactionStatus.IDLE


def _has_failed(connection: Connection[Any] | AsyncConnection[Any]) -> bool:
    """The block has caught an error. psycopg would end it with no commit and no exception."""
    status = connection.pgconn.transaction_status
    return status in (TransactionStatus.INERROR, TransactionStatus.UNKNOWN)


def _conninfo(connection: Connection[Any] | AsyncConnection[Any]) -> str:
    info = connection.info
    return make_conninfo(info.dsn, password=info.password or None, connect_timeout=5)
