"""Each driver yields `run(grant, *statements)`, which is one transaction, fenced if there is a grant.

Each has one connection, so anything left on it would show. A statement that is a function is
called at that point of the block.
"""

import asyncio
import contextlib
import sqlite3
import urllib.parse

import django.conf
import django.db
import psycopg
import psycopg_pool
import pymysql
import sqlalchemy
import sqlalchemy.ext.asyncio as sqlalchemy_asyncio
import sqlalchemy.orm

import fencepost
import fencepost.django
import fencepost.mysql
import fencepost.psycopg
import fencepost.sqlalchemy
import fencepost.sqlite


def each(statements):
    for statement in statements:
        if callable(statement):
            statement()
        else:
            yield statement


@contextlib.contextmanager
def through_psycopg(database, pooled):
    def configure(connection):
        connection.isolation_level = psycopg.IsolationLevel.SERIALIZABLE

    options = {"kwargs": {"cursor_factory": psycopg.RawCursor}, "configure": configure}
    with psycopg_pool.ConnectionPool(
        database, min_size=1, open=True, **options
    ) as pool:
        source = pool if pooled else pool.getconn()
        plain = pool.connection if pooled else source.transaction

        def run(grant, *statements):
            with (
                fencepost.psycopg.transaction(source, grant)
                if grant
                else plain() as got
            ):
                for sql in each(statements):
                    getattr(got, "connection", got).execute(sql)

        yield run


@contextlib.contextmanager
def through_async_psycopg(database):
    pool = psycopg_pool.AsyncConnectionPool(database, min_size=1, open=False)

    async def run(grant, *statements):
        fenced = fencepost.psycopg.transaction_async
        async with fenced(pool, grant) if grant else pool.connection() as connection:
            for sql in each(statements):
                await connection.execute(sql)

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(pool.open())
        yield lambda *arguments: loop.run_until_complete(run(*arguments))
        loop.run_until_complete(pool.close())


def one_connection(database):
    level = (
        {} if database.startswith("sqlite") else {"isolation_level": "REPEATABLE READ"}
    )
    return {"pool_size": 1, "max_overflow": 0, **level}


@contextlib.contextmanager
def through_sqlalchemy(database, driver, make_source):
    engine = sqlalchemy.create_engine(
        database.replace(":", f"+{driver}:", 1), **one_connection(database)
    )
    source = make_source(engine)

    def run(grant, *statements):
        with (
            fencepost.sqlalchemy.transaction(source, grant)
            if grant
            else engine.begin() as got
        ):
            for sql in each(statements):
                got.execute(sqlalchemy.text(sql))

    yield run
    engine.dispose()


@contextlib.contextmanager
def through_async_sqlalchemy(database, driver, make_source):
    url = database.replace(":", f"+{driver}:", 1)
    engine = sqlalchemy_asyncio.create_async_engine(url, **one_connection(database))
    source = make_source(engine)

    async def run(grant, *statements):
        fenced = fencepost.sqlalchemy.transaction_async
        async with fenced(source, grant) if grant else engine.begin() as got:
            for sql in each(statements):
                await got.execute(sqlalchemy.text(sql))

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        yield lambda *arguments: loop.run_until_complete(run(*arguments))
        loop.run_until_complete(engine.dispose())


@contextlib.contextmanager
def through_dbapi(database, options):
    url = urllib.parse.urlsplit(database)
    if url.scheme == "sqlite":
        connection, fenced = (
            sqlite3.connect(url.path, **options),
            fencepost.sqlite.transaction,
        )
    else:
        address = {"host": url.hostname, "port": url.port, "database": url.path[1:]}
        connection = pymysql.connect(user="root", **address, **options)
        fenced = fencepost.mysql.transaction

    def run(grant, *statements):
        with fenced(connection, grant) if grant else contextlib.ExitStack() as plain:
            if not grant:
                plain.callback(connection.rollback)
            for sql in each(statements):
                connection.cursor().execute(sql)

    run.connection, run.fenced = connection, fenced
    with contextlib.closing(connection):
        yield run


@contextlib.contextmanager
def through_django(database):
    if not django.conf.settings.configured:
        pymysql.install_as_MySQLdb()
        django.conf.settings.configure()
        django.setup()
    url = urllib.parse.urlsplit(database.replace("sqlite:///", "sqlite3://"))
    settings = {"ENGINE": f"django.db.backends.{url.scheme}", "NAME": url.path}
    if url.hostname:
        settings |= {
            "NAME": url.path[1:],
            "USER": url.username,
            "HOST": url.hostname,
            "PORT": url.port,
        }
    if url.scheme == "postgresql":
        level = psycopg.IsolationLevel.SERIALIZABLE
        settings |= {
            "PASSWORD": "a&b=/ @%",
            "OPTIONS": {"isolation_level": level, "sslmode": "disable"},
        }
    connection = django.db.ConnectionHandler({"default": settings})["default"]
    django.db.connections["default"] = connection

    def run(grant, *statements):
        with (
            fencepost.django.atomic(grant) if grant else django.db.transaction.atomic()
        ):
            for sql in each(statements):
                connection.cursor().execute(sql)

    with contextlib.closing(connection):
        yield run


def itself(engine):
    return engine


def scoped(engine):
    return sqlalchemy.orm.scoped_session(sqlalchemy.orm.sessionmaker(engine))


sessions, async_sessions = (
    sqlalchemy.orm.sessionmaker,
    sqlalchemy_asyncio.async_sessionmaker,
)

ERRORS = (
    psycopg.Error,
    pymysql.Error,
    sqlite3.Error,
    sqlalchemy.exc.DBAPIError,
    django.db.Error,
)

# The kind of database, the driver, and its arguments.
ALL = [
    ("postgres", through_psycopg, [False]),
    ("postgres", through_psycopg, [True]),
    ("postgres", through_async_psycopg, []),
    ("postgres", through_sqlalchemy, ["psycopg", itself]),
    ("postgres", through_sqlalchemy, ["psycopg2", sessions]),
    ("postgres", through_sqlalchemy, ["psycopg", scoped]),
    ("postgres", through_async_sqlalchemy, ["asyncpg", itself]),
    ("postgres", through_async_sqlalchemy, ["psycopg", async_sessions]),
    ("postgres", through_django, []),
    ("mariadb", through_dbapi, [{}]),
    ("mariadb", through_dbapi, [{"autocommit": True}]),
    ("mariadb", through_sqlalchemy, ["pymysql", itself]),
    ("mariadb", through_sqlalchemy, ["pymysql", sessions]),
    ("mariadb", through_async_sqlalchemy, ["aiomysql", async_sessions]),
    ("mariadb", through_django, []),
    ("sqlite", through_dbapi, [{}]),
    ("sqlite", through_dbapi, [{"isolation_level": None}]),
    ("sqlite", through_sqlalchemy, ["pysqlite", itself]),
    ("sqlite", through_sqlalchemy, ["pysqlite", sessions]),
    ("sqlite", through_async_sqlalchemy, ["aiosqlite", async_sessions]),
    ("sqlite", through_django, []),
]
