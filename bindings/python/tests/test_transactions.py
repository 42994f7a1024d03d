"""One story for every driver. Each has one connection, so anything left on it would show."""

import asyncio
import contextlib
import urllib.parse

import django.conf
import django.db
import psycopg
import psycopg_pool
import pytest
import sqlalchemy
import sqlalchemy.ext.asyncio as sqlalchemy_asyncio
import sqlalchemy.orm

import fencepost
import fencepost.django
import fencepost.psycopg
import fencepost.sqlalchemy


def update(value, domain="shop"):
    return f"UPDATE certs SET cert = '{value}' WHERE domain = '{domain}'"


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
                for sql in statements:
                    getattr(got, "connection", got).execute(sql)

        yield run


@contextlib.contextmanager
def through_async_psycopg(database):
    pool = psycopg_pool.AsyncConnectionPool(database, min_size=1, open=False)

    async def run(grant, *statements):
        fenced = fencepost.psycopg.transaction_async
        async with fenced(pool, grant) if grant else pool.connection() as connection:
            for sql in statements:
                await connection.execute(sql)

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(pool.open())
        yield lambda *arguments: loop.run_until_complete(run(*arguments))
        loop.run_until_complete(pool.close())


ONE_CONNECTION = {
    "pool_size": 1,
    "max_overflow": 0,
    "isolation_level": "REPEATABLE READ",
}


@contextlib.contextmanager
def through_sqlalchemy(database, driver, make_source):
    engine = sqlalchemy.create_engine(
        database.replace(":", f"+{driver}:", 1), **ONE_CONNECTION
    )
    source = make_source(engine)

    def run(grant, *statements):
        with (
            fencepost.sqlalchemy.transaction(source, grant)
            if grant
            else engine.begin() as got
        ):
            for sql in statements:
                got.execute(sqlalchemy.text(sql))

    yield run
    engine.dispose()


@contextlib.contextmanager
def through_async_sqlalchemy(database, driver, make_source):
    url = database.replace(":", f"+{driver}:", 1)
    engine = sqlalchemy_asyncio.create_async_engine(url, **ONE_CONNECTION)
    source = make_source(engine)

    async def run(grant, *statements):
        fenced = fencepost.sqlalchemy.transaction_async
        async with fenced(source, grant) if grant else engine.begin() as got:
            for sql in statements:
                await got.execute(sqlalchemy.text(sql))

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        yield lambda *arguments: loop.run_until_complete(run(*arguments))
        loop.run_until_complete(engine.dispose())


@contextlib.contextmanager
def through_django(database):
    url = urllib.parse.urlsplit(database)
    if not django.conf.settings.configured:
        options = {
            "isolation_level": psycopg.IsolationLevel.SERIALIZABLE,
            "sslmode": "disable",
        }
        default = {"ENGINE": "django.db.backends.postgresql", "OPTIONS": options}
        django.conf.settings.configure(DATABASES={"default": default})
        django.setup()
    connection = django.db.connections["default"]
    connection.settings_dict.update(
        NAME=url.path[1:],
        USER="app",
        PASSWORD="a&b=/ @%",
        HOST=url.hostname,
        PORT=url.port,
    )

    def run(grant, *statements):
        with (
            fencepost.django.atomic(grant) if grant else django.db.transaction.atomic()
        ):
            for sql in statements:
                connection.cursor().execute(sql)

    with contextlib.closing(connection):
        yield run


def scoped(engine):
    return sqlalchemy.orm.scoped_session(sqlalchemy.orm.sessionmaker(engine))


DRIVER_ERRORS = (psycopg.Error, sqlalchemy.exc.DBAPIError, django.db.Error)
DRIVERS = {
    "psycopg": (through_psycopg, False),
    "psycopg pool": (through_psycopg, True),
    "psycopg async pool": (through_async_psycopg,),
    "sqlalchemy engine": (through_sqlalchemy, "psycopg", lambda engine: engine),
    "sqlalchemy sessionmaker": (
        through_sqlalchemy,
        "psycopg2",
        sqlalchemy.orm.sessionmaker,
    ),
    "sqlalchemy scoped session": (through_sqlalchemy, "psycopg", scoped),
    "sqlalchemy async engine": (
        through_async_sqlalchemy,
        "asyncpg",
        lambda engine: engine,
    ),
    "sqlalchemy async sessionmaker": (
        through_async_sqlalchemy,
        "psycopg",
        sqlalchemy_asyncio.async_sessionmaker,
    ),
    "django": (through_django,),
}


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_fenced_transaction(store, database, cert, driver):
    connect, *arguments = DRIVERS[driver]
    with connect(database, *arguments) as run:
        with store.lock("cert:shop") as never_entered:
            pass
        with store.lock("cert:shop") as old:
            run(old, update("first"))
            assert cert() == "first"

            with pytest.raises(DRIVER_ERRORS, match="no sequencer was presented"):
                run(None, update("unfenced"))
            with pytest.raises(fencepost.Refused):
                run(old, update("half"), update("not its row", "blog"))
            with pytest.raises(DRIVER_ERRORS, match="division by zero"):
                run(old, update("half"), "SELECT 1 / 0")
            assert cert() == "first"

        with store.lock_all(["cert:shop", "cert:blog"]) as both:
            run(both, update("second"), update("second", "blog"))
        for stale in (old, never_entered):
            with pytest.raises(fencepost.Stale, match=f"token {stale.token} is stale"):
                run(stale, update("stale"))
        assert cert() == cert("blog") == "second"


def test_inside_an_open_transaction_the_grant_must_have_entered(database, cert):
    with through_django(database) as run:
        store = fencepost.open(fencepost.django.url())
        assert store.issuer() == fencepost.open(database).issuer()
        with store.lock("cert:shop") as grant, django.db.transaction.atomic():
            pytest.raises(fencepost.Refused, run, grant, update("early"))
            grant.enter(fencepost.django.url())
        with django.db.transaction.atomic():
            run(grant, update("nested"))
    assert cert() == "nested"


def test_what_cannot_be_fenced_is_refused(store, database, postgres):
    def engine(url, **options):
        return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, **options)

    with store.lock("cert:shop") as grant:
        for source, error in [
            (engine(database, isolation_level="AUTOCOMMIT"), fencepost.InvalidInput),
            (engine(postgres.replace("/postgres", "/template1")), fencepost.Unfit),
            (engine("sqlite://"), fencepost.Unfit),
            (database, TypeError),
        ]:
            with pytest.raises(error), fencepost.sqlalchemy.transaction(source, grant):
                pytest.fail("the block ran")
