"""Fenced transactions for SQLAlchemy 2."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import TYPE_CHECKING, Any, TypeVar, overload

from sqlalchemy import Connection, Engine, event, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from . import _options
from ._errors import InvalidInput
from ._grant import Grant, GrantSet
from ._sql import PING, Plan, Statement, execute

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import (
        AsyncConnection,
        AsyncEngine,
        AsyncSession,
        async_scoped_session,
        async_sessionmaker,
    )

__all__ = ["transaction", "transaction_async"]

_S = TypeVar("_S", bound=Session)
_A = TypeVar("_A", bound="AsyncSession")


@overload
def transaction(
    source: Engine | Connection, grant: Grant | GrantSet
) -> AbstractContextManager[Connection]: ...
@overload
def transaction(
    source: sessionmaker[_S] | scoped_session[_S] | _S, grant: Grant | GrantSet
) -> AbstractContextManager[_S]: ...
def transaction(source: Any, grant: Grant | GrantSet) -> AbstractContextManager[Any]:
    """Takes the place of ``source.begin()``, and fences that transaction.

    An engine or a connection gives the block a connection; a session or its factory gives it a
    session. The first transaction of a grant enters the fence. ``Stale`` means that a newer grant
    has entered, and that nothing was written. Nothing stays on the connection afterwards.
    """
    return _transaction(source, grant)


@contextmanager
def _transaction(
    source: object, grant: Grant | GrantSet
) -> Iterator[Connection | Session]:
    with ExitStack() as stack:
        if isinstance(source, Engine):
            source = stack.enter_context(source.connect())
        elif isinstance(source, sessionmaker):
            source = stack.enter_context(source())
        elif isinstance(source, scoped_session):
            source = source()
        if not isinstance(source, (Connection, Session)):
            raise _options.wrong_type(
                "source", "an engine, connection or session", source
            )
        plan = _plan(source, grant)
        try:
            with plan.translating(DBAPIError):
                _enter(source, plan)
                with source.begin():
                    _present(source, plan, stack)
                    yield source
        except DBAPIError as error:
            _explain_disconnect(source, plan, error)
            raise


@overload
def transaction_async(
    source: AsyncEngine | AsyncConnection, grant: Grant | GrantSet
) -> AbstractAsyncContextManager[AsyncConnection]: ...
@overload
def transaction_async(
    source: async_sessionmaker[_A] | async_scoped_session[_A] | _A,
    grant: Grant | GrantSet,
) -> AbstractAsyncContextManager[_A]: ...
def transaction_async(
    source: Any, grant: Grant | GrantSet
) -> AbstractAsyncContextManager[Any]:
    """As ``transaction``."""
    return _transaction_async(source, grant)


@asynccontextmanager
async def _transaction_async(
    source: object, grant: Grant | GrantSet
) -> AsyncIterator[AsyncConnection | AsyncSession]:
    # Here, since it needs greenlet, which a program that blocks may not have.
    from sqlalchemy.ext import asyncio

    async with AsyncExitStack() as stack:
        if isinstance(source, asyncio.AsyncEngine):
            source = await stack.enter_async_context(source.connect())
        elif isinstance(source, asyncio.async_sessionmaker):
            source = await stack.enter_async_context(source())
        elif isinstance(source, asyncio.async_scoped_session):
            source = source()
        if not isinstance(source, (asyncio.AsyncConnection, asyncio.AsyncSession)):
            raise _options.wrong_type(
                "source", "an async engine, connection or session", source
            )
        plan = await source.run_sync(_plan, grant)
        try:
            with plan.translating(DBAPIError):
                await source.run_sync(_enter, plan)
                async with source.begin():
                    await source.run_sync(_present, plan, stack)
                    yield source
        except DBAPIError as error:
            await source.run_sync(_explain_disconnect, plan, error)
            raise


def _engine(source: Connection | Session) -> Engine:
    return (source.get_bind() if isinstance(source, Session) else source).engine


def _plan(source: Connection | Session, grant: Grant | GrantSet) -> Plan:
    engine = _engine(source)
    return Plan(grant, engine.dialect.name, engine, ":sequencer")


def _enter(source: Connection | Session, plan: Plan) -> None:
    if plan.must_enter():
        with source.begin():
            _execute(_connection(source), plan.entering())
        plan.entered()


def _present(
    source: Connection | Session, plan: Plan, stack: ExitStack | AsyncExitStack
) -> None:
    connection = _connection(source)

    def withdraw(_: Connection) -> None:
        if plan.withdrawing() and not connection.invalidated:
            try:
                execute(connection.connection, plan.withdrawing())
            except BaseException as error:
                # It may still present the grant, so no one else must get it.
                connection.invalidate(error)
                raise

    def before_commit(_: Connection) -> None:
        if plan.needs_ping():
            try:
                _execute(connection, [PING])
            except DBAPIError:
                # SQLAlchemy takes a commit that fails to have ended the transaction.
                if not connection.invalidated:
                    withdraw(connection)
                    connection.connection.rollback()
                raise
        withdraw(connection)
        plan.commit_may_be_sent = True

    # A session flushes just before these events, and gives its connection back right after.
    for ending, listener in (("commit", before_commit), ("rollback", withdraw)):
        event.listen(connection, ending, listener)
        stack.callback(event.remove, connection, ending, listener)
    _execute(connection, plan.presenting())


def _explain_disconnect(
    source: Connection | Session, plan: Plan, error: DBAPIError
) -> None:
    if error.connection_invalidated:
        with plan.explaining_disconnect(error), _engine(source).connect() as other:
            _execute(other, plan.checking())


def _connection(source: Connection | Session) -> Connection:
    connection = source.connection() if isinstance(source, Session) else source
    if _autocommits(connection):
        raise InvalidInput(
            "a connection in AUTOCOMMIT has no transaction to fence\n"
            "  give it another isolation_level, with execution_options()"
        )
    return connection


def _autocommits(connection: Connection) -> bool:
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        # A program may turn the driver's transactions off, and send BEGIN itself.
        if driver.in_transaction or driver.isolation_level is None:
            return not driver.in_transaction
    elif hasattr(driver, "get_autocommit"):
        return bool(driver.get_autocommit())
    return getattr(connection.connection.dbapi_connection, "autocommit", False) is True


def _execute(connection: Connection, statements: list[Statement]) -> None:
    for sql, *parameters in statements:
        connection.execute(text(sql), *parameters)
