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
from psycopg.pq import TransactionStatus

from . import _options
from ._grant import Grant, GrantSet
from ._sql import Plan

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
    plan = _plan(source, grant)
    # Not `source.cursor()`, whose class may spell parameters differently.
    with plan.translating(Error), Cursor(source) as cursor:
        if plan.must_enter() and _is_idle(source):
            with source.transaction():
                for statement in plan.entering():
                    cursor.execute(*statement)
            plan.entered()
        with source.transaction():
            for statement in plan.presenting():
                cursor.execute(*statement)
            yield source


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
    plan = _plan(source, grant)
    with plan.translating(Error):
        async with AsyncCursor(source) as cursor:
            if plan.must_enter() and _is_idle(source):
                async with source.transaction():
                    for statement in plan.entering():
                        await cursor.execute(*statement)
                plan.entered()
            async with source.transaction():
                for statement in plan.presenting():
                    await cursor.execute(*statement)
                yield source


def _plan(
    connection: Connection[Any] | AsyncConnection[Any], grant: Grant | GrantSet
) -> Plan:
    info = connection.info
    return Plan(
        grant, "postgresql", (info.host, info.port, info.dbname), "%(sequencer)s"
    )


def _is_idle(connection: Connection[Any] | AsyncConnection[Any]) -> bool:
    return connection.info.transaction_status == TransactionStatus.IDLE
