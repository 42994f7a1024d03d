import django.db
import drivers
import pytest
import sqlalchemy
import sqlalchemy.orm

import fencepost
import fencepost.django
import fencepost.sqlalchemy


def on(*kinds):
    return pytest.mark.parametrize("database", kinds, indirect=True)


def update(value, domain="shop"):
    return f"UPDATE certs SET cert = '{value}' WHERE domain = '{domain}'"


def assert_nothing_is_presented(run):
    with pytest.raises(drivers.ERRORS, match="no sequencer was presented"):
        run(None, update("unfenced"))


def engine_for(url, **options):
    return sqlalchemy.create_engine(url.replace("mysql:", "mysql+pymysql:"), **options)


@pytest.mark.parametrize(
    ("database", "connect", "arguments"), drivers.ALL, indirect=["database"]
)
def test_a_fenced_transaction(store, database, cert, connect, arguments):
    with connect(database, *arguments) as run:
        with store.lock("cert:shop") as never_entered:
            pass
        with store.lock("cert:shop") as old:
            run(old, update("first"))
            assert cert() == "first"
            assert_nothing_is_presented(run)

            with pytest.raises(fencepost.Refused):
                run(old, update("half"), update("not its row", "blog"))
            assert_nothing_is_presented(run)
            with pytest.raises(drivers.ERRORS, match="missing"):
                run(old, update("half"), "SELECT * FROM missing")
            assert_nothing_is_presented(run)
            assert cert() == "first"

        with store.lock_all(["cert:shop", "cert:blog"]) as both:
            run(both, update("second"), update("second", "blog"))
        for stale in (old, never_entered):
            # Before any statement, so that writes to tables with no guard are fenced too.
            with pytest.raises(fencepost.Stale, match="is stale"):
                run(stale)
        assert cert() == cert("blog") == "second"


@on("postgres", "mariadb")
def test_inside_an_open_transaction_the_grant_must_have_entered(database, cert):
    with drivers.through_django(database) as run:
        store = fencepost.open(fencepost.django.url())
        assert store.issuer() == fencepost.open(database).issuer()
        with store.lock("cert:shop") as grant:
            with django.db.transaction.atomic():
                pytest.raises(fencepost.Refused, run, grant, update("early"))
            grant.enter(fencepost.django.url())
            with django.db.transaction.atomic():
                run(grant, update("nested"))
        assert_nothing_is_presented(run)
    assert cert() == "nested"


@on("postgres", "mariadb", "sqlite")
def test_djangos_blocks_nest(store, database, cert):
    with drivers.through_django(database) as run, store.lock("cert:shop") as shop:
        with store.lock("cert:blog") as blog:
            run(blog)
            with fencepost.django.atomic(shop):
                run(blog, update("inner", "blog"))
                run(None, update("outer"))
        with pytest.raises(fencepost.Refused), fencepost.django.atomic(shop):
            run(None, update("half"), update("not its row", "blog"))
        assert_nothing_is_presented(run)
    assert (cert(), cert("blog")) == ("outer", "inner")


@on("mariadb", "sqlite")
def test_a_plain_connection_with_a_transaction_of_its_own(store, database, cert):
    with drivers.through_dbapi(database, {}) as run, store.lock("cert:shop") as grant:
        run.connection.cursor().execute("BEGIN")
        with pytest.raises(fencepost.InvalidInput, match="has a transaction open"):
            run(grant)
        run.connection.rollback()
        with pytest.raises(KeyError), run.fenced(run.connection, grant):
            run.connection.commit()
            raise KeyError
        assert_nothing_is_presented(run)


class Base(sqlalchemy.orm.DeclarativeBase):
    pass


class Cert(Base):
    __tablename__ = "certs"
    domain = sqlalchemy.Column(sqlalchemy.Text, primary_key=True)
    cert = sqlalchemy.Column(sqlalchemy.Text)


@on("postgres", "mariadb", "sqlite")
def test_what_a_session_flushes_at_its_commit_is_fenced(store, database, cert):
    engine = engine_for(database, pool_size=1, max_overflow=0)
    sessions, fenced = (
        sqlalchemy.orm.sessionmaker(engine),
        fencepost.sqlalchemy.transaction,
    )
    with store.lock("cert:shop") as grant:
        with fenced(sessions, grant) as session:
            session.get(Cert, "shop").cert = "flushed"
        with pytest.raises(fencepost.Refused), fenced(sessions, grant) as session:
            session.get(Cert, "blog").cert = "not its row"
        with fenced(sessions, grant) as session:
            session.commit()
    with (
        pytest.raises(drivers.ERRORS, match="no sequencer"),
        engine.begin() as connection,
    ):
        connection.exec_driver_sql(update("unfenced"))
    engine.dispose()
    assert (cert(), cert("blog")) == ("flushed", "old")


@on("postgres", "mariadb", "sqlite")
def test_what_cannot_be_fenced_is_refused(store, database):
    other = {"postgresql": "template1", "mysql": "test", "sqlite": "empty.db"}
    no_fence = f"{database.rpartition('/')[0]}/{other[database.partition(':')[0]]}"
    unpooled = {"poolclass": sqlalchemy.NullPool}
    with store.lock("cert:shop") as grant:
        for source, error in [
            (
                engine_for(database, isolation_level="AUTOCOMMIT", **unpooled),
                fencepost.InvalidInput,
            ),
            (engine_for(no_fence, **unpooled), fencepost.Unfit),
            (database, TypeError),
        ]:
            with pytest.raises(error), fencepost.sqlalchemy.transaction(source, grant):
                pytest.fail("the block ran")
