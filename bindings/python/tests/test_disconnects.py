"""A fenced transaction whose connection ends. `Stale` must mean that nothing was written."""

import contextlib
import socket
import threading
import urllib.parse

import django.db
import drivers
import psycopg
import pytest
import sqlalchemy
from test_transactions import engine_for, on, update

import fencepost
import fencepost._sql
import fencepost.psycopg
import fencepost.sqlalchemy

with_each_driver = pytest.mark.parametrize(
    ("database", "connect", "arguments"),
    [one for one in drivers.ALL if one[0] != "sqlite"],
    indirect=["database"],
)


class Proxy:
    """Relays connections to a database on loopback, and can end them."""

    def __init__(self, url):
        self.port, self.sockets = urllib.parse.urlsplit(url).port, []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self.port}/", f":{self.listener.getsockname()[1]}/")
        # If set, the next commit lands, this is called, and the client gets no reply.
        self.after_commit = self.withholding = None
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self.port))
                self.sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self.relay, args=ends, daemon=True).start()

    def relay(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if source is self.withholding:
                    then, self.after_commit = self.after_commit, None
                    then()
                    self.cut()
                elif self.after_commit and b"COMMIT" in data:
                    self.withholding = sink
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        ended, self.sockets = self.sockets, []
        for one in ended:
            with one, contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy(database):
    proxy = Proxy(database)
    with proxy.listener:
        yield proxy
        proxy.listener.shutdown(socket.SHUT_RDWR)
    proxy.cut()


@pytest.fixture
def take_over(store, database):
    def take_over():
        store.revoke("cert:shop")
        with store.lock("cert:shop") as successor:
            successor.enter(database)

    return take_over


def acquire(store):
    return store.lock("cert:shop", ttl=3600).acquire()


@pytest.mark.parametrize(
    ("database", "connect", "arguments"),
    [
        ("postgres", drivers.through_sqlalchemy, ["psycopg", drivers.itself]),
        ("mariadb", drivers.through_dbapi, [{}]),
    ],
    indirect=["database"],
)
def test_a_successor_ends_the_connection(
    store, database, cert, take_over, connect, arguments
):
    with connect(database, *arguments) as run, pytest.raises(fencepost.Stale):
        run(acquire(store), update("stale"), take_over)
    assert cert() == "old"


@with_each_driver
def test_a_connection_that_ends(
    store, cert, proxy, take_over, connect, arguments, monkeypatch
):
    # The proxy ends the connection, which spares each case the successor's wait of 3 s.
    monkeypatch.setattr(fencepost._sql, "_PING_AFTER", 0)

    def fails(errors, *steps):
        store.revoke("cert:shop")
        with connect(proxy.url, *arguments) as run, pytest.raises(errors):
            run(acquire(store), update("new"), *steps)
        return cert()

    def lose_the_commits_reply():
        proxy.after_commit = take_over

    assert fails(drivers.ERRORS, proxy.cut) == "old"
    assert fails(fencepost.Stale, proxy.cut, take_over) == "old"
    assert fails(fencepost.Stale, proxy.cut, take_over, update("more")) == "old"
    assert fails(fencepost.OutcomeUnknown, lose_the_commits_reply) == "new"


@on("mariadb")
def test_a_block_that_commits_for_itself(store, cert, proxy, take_over):
    with drivers.through_dbapi(proxy.url, {}) as run:
        grant = acquire(store)
        run(grant)
        proxy.after_commit = take_over
        with pytest.raises(fencepost.OutcomeUnknown):
            run(grant, update("landed"), run.connection.commit)
    assert cert() == "landed"


@on("postgres", "mariadb", "sqlite")
def test_an_earlier_refusal_is_not_raised_again(store, database):
    with drivers.through_django(database) as run:
        with store.lock("cert:shop") as old:
            pass
        with store.lock("cert:shop") as new:
            run(new)
            with pytest.raises(drivers.ERRORS, match="missing"):
                try:
                    run(old)
                except fencepost.Stale:
                    run(new, "SELECT * FROM missing")


@on("postgres", "mariadb")
def test_a_refusal_after_the_commit_is_not_the_blocks(store, database, cert, take_over):
    def hook():
        take_over()
        django.db.connection.cursor().execute(update("late"))

    with drivers.through_django(database) as run, pytest.raises(django.db.Error):
        run(
            acquire(store),
            update("landed"),
            lambda: django.db.connection.on_commit(hook),
        )
    assert cert() == "landed"


def test_a_block_that_catches_a_refusal_does_not_seem_to_commit(store, database, cert):
    with (
        store.lock("cert:shop") as grant,
        psycopg.connect(database) as connection,
        pytest.raises(psycopg.errors.InFailedSqlTransaction),
        fencepost.psycopg.transaction(connection, grant),
    ):
        connection.execute(update("half"))
        with contextlib.suppress(psycopg.Error):
            connection.execute(update("not its row", "blog"))
    assert cert() == "old"


def test_a_ping_that_fails_leaves_the_connection_usable(
    store, database, cert, monkeypatch
):
    monkeypatch.setattr(fencepost._sql, "_PING_AFTER", 0)
    engine = engine_for(database, poolclass=sqlalchemy.NullPool)
    fenced = fencepost.sqlalchemy.transaction
    with store.lock("cert:shop") as grant, engine.connect() as connection:
        with (
            pytest.raises(sqlalchemy.exc.DBAPIError, match="is aborted"),
            fenced(connection, grant),
            contextlib.suppress(sqlalchemy.exc.DBAPIError),
        ):
            connection.exec_driver_sql(update("not its row", "blog"))
        with fenced(connection, grant):
            connection.exec_driver_sql(update("next"))
    assert cert() == "next"
