"""What mypy makes of a user's code. `lint` checks it, and nothing runs it."""

from typing import Any

import psycopg
import psycopg_pool
from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import Session, sessionmaker
from typing_extensions import assert_type

import fencepost
from fencepost import psycopg as fenced_psycopg
from fencepost import sqlalchemy as fenced_sqlalchemy

store = fencepost.open()


@store.lock("a")
def locked(number: int) -> str:
    return assert_type(fencepost.current_grant(), fencepost.Grant).lock


@store.once("a", every="day")
async def job(number: int) -> str:
    return fencepost.current_grant(fencepost.Attempt).idempotency_key


async def use(
    engine: Engine,
    sessions: sessionmaker[Session],
    async_sessions: async_sessionmaker[AsyncSession],
    pool: psycopg_pool.ConnectionPool,
) -> None:
    fencepost.open(engine.url)
    assert_type(locked(1), str)
    assert_type(await job(1), str | None)
    locked("one")  # type: ignore[arg-type]
    store.lock("a", ttl="30")  # type: ignore[arg-type]
    with store.once("a", every="day") as attempt:
        if attempt:
            assert_type(attempt, fencepost.Attempt)
        else:
            assert_type(attempt, fencepost.NotDue)
    async with store.lock_all(["a", "b"]) as grants:
        grant = assert_type(grants["a"], fencepost.Grant)
    with fenced_sqlalchemy.transaction(engine, grant) as connection:
        assert_type(connection, Connection)
    with fenced_sqlalchemy.transaction(sessions, grants) as session:
        assert_type(session, Session)
    async with fenced_sqlalchemy.transaction_async(async_sessions, grant) as awaited:
        assert_type(awaited, AsyncSession)
    with fenced_psycopg.transaction(pool, grant) as pooled:
        assert_type(pooled, psycopg.Connection[tuple[Any, ...]])
