import concurrent.futures
import contextlib
import os
import pathlib
import signal
import sqlite3
import stat
import subprocess
import sys

import psycopg
import pytest
from servers import free_port, s3_request, until

import fencepost
import fencepost.psycopg


def pause(program):
    program.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, program.pid, os.WSTOPPED)


def resume(program):
    program.send_signal(signal.SIGCONT)
    program.go_on()
    return program.finish().split()


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_paused_holder_cannot_overwrite_a_file(store, name, python):
    holder = python("""
        try:
            with store.lock(name, ttl=2) as grant:
                file = grant.enter("cert.pem")
                print("entered")
                input()
                try:
                    file.write("stale")
                except fencepost.Stale:
                    print("Stale")
        except fencepost.Lost:
            print("Lost")
    """)
    assert holder.line() == "entered"
    pause(holder)
    with store.lock(name) as grant:
        grant.enter("cert.pem").write("fresh")
    assert resume(holder) == ["Stale", "Lost"]
    assert pathlib.Path("cert.pem").read_text() == "fresh"


@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_paused_holder_cannot_overwrite_a_guarded_table(
    database, cert, python, in_transaction
):
    holder = python(
        f"""
        import fencepost.psycopg, psycopg
        url = os.environ["FENCEPOST_STORE"]
        connection = psycopg.connect(url)

        def be_paused():
            print("entered")
            input()

        try:
            with store.lock("cert:shop", ttl=2) as grant:
                grant.enter(url)
                {in_transaction} or be_paused()
                with fencepost.psycopg.transaction(connection, grant):
                    connection.execute("UPDATE certs SET cert = 'stale' WHERE domain = 'shop'")
                    {in_transaction} and be_paused()
        except fencepost.Stale as error:
            print("Stale", "was lost" in error.__notes__[0])
        """,
        FENCEPOST_STORE=database,
    )
    assert holder.line() == "entered"
    pause(holder)
    with (
        fencepost.open(database).lock("cert:shop") as grant,
        psycopg.connect(database) as connection,
        fencepost.psycopg.transaction(connection, grant),
    ):
        connection.execute("UPDATE certs SET cert = 'fresh' WHERE domain = 'shop'")
    assert resume(holder) == ["Stale", "True"]
    assert cert() == "fresh"


def test_files_and_directories(store, tmp_path):
    target = tmp_path / "cert.pem"
    with store.lock("cert") as grant:
        file = grant.enter(target, mode=0o644)
        assert file.read() is None
        for content in (
            "é",
            "é".encode(),
            bytearray("é".encode()),
            memoryview(b"\xc3\xa9"),
        ):
            file.write(content)
            assert target.read_bytes() == file.read() == "é".encode()
        assert stat.S_IMODE(target.stat().st_mode) == 0o644
        pytest.raises(TypeError, file.write, 5)
        pytest.raises(OSError, file.copy_from, "missing")
        pathlib.Path("new").mkdir()
        pathlib.Path("new/key").write_text("key")
        grant.enter("keys").copy_from("new")
        assert pathlib.Path("keys/key").read_text() == "key"
    fence = fencepost.fence(target)
    assert fence.marks() == [fencepost.Mark("cert", store.issuer(), grant.token)]
    with store.lock("other") as other:
        pytest.raises(fencepost.Refused, other.enter, target)
        fence.reset(store.issuer(), "other")
        fence.enter(other.sequencer)
        fence.resume(other.sequencer).write("other's")
    assert target.read_text() == "other's"


def test_a_gate(store, start):
    address = f"127.0.0.1:{free_port()}"
    options = ["--listen", address, "--lock", "cert", "--state", "gate.state"]
    gate = start(
        "fencepost", "gate", *options, "--upstream", f"http://127.0.0.1:{free_port()}"
    )
    fence = fencepost.fence(f"http://{address}")

    def is_up():
        assert gate.poll() is None
        try:
            return fence.probe() is None
        except fencepost.Unreachable:
            return False

    until(is_up)
    with store.lock("cert") as old:
        pass
    with store.lock("cert") as new:
        new.enter(f"http://{address}")
        pytest.raises(fencepost.Stale, fence.enter, old.sequencer)
    assert (fence.kind, fence.marks()[0].token) == ("http", new.token)


def test_an_object_in_a_bucket(store, s3, name):
    target = f"{s3}/{name}"
    with store.lock(name) as old:
        stale = old.enter(target)
        assert stale.read() is None
        stale.write("first")
    with store.lock(name) as new:
        fresh = new.enter(target, content_type="text/x-test")
        assert fresh.read() == b"first"
        fresh.write("second")
    pytest.raises(fencepost.Stale, stale.write, "stale")
    pytest.raises(fencepost.Stale, stale.read)
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    get = s3_request(endpoint, f"locks/{name}", "-w", " %{content_type}")
    assert subprocess.check_output(get) == b"second text/x-test"


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_sqlite_file_that_the_program_has_open_is_left_alone(store, url, database):
    os.symlink("app.db", "link.db")
    fence = fencepost.fence(database)
    with store.lock("cert:shop") as grant:
        with contextlib.closing(sqlite3.connect("app.db")) as connection:
            connection.execute("BEGIN IMMEDIATE")
            for call in (
                fence.marks,
                fence.probe,
                lambda: grant.enter("SQLite:link.db"),
                lambda: grant.enter("sqlite+pysqlite:app.db"),
                lambda: grant.enter("jdbc:sqlite:app.db"),
            ):
                with pytest.raises(fencepost.InvalidInput, match="sqlite.transaction"):
                    call()
            with pytest.raises(fencepost.InvalidInput, match="a file of its own"):
                fencepost.open(database)
            write = "import sqlite3; sqlite3.connect('app.db', 0).execute('BEGIN IMMEDIATE')"
            other = subprocess.run(
                [sys.executable, "-c", write], capture_output=True, check=False
            )
            assert b"database is locked" in other.stderr
        # The library's own descriptors do not count.
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(grant.enter, [database] * 24))
            list(pool.map(fencepost.open, [url, "sqlite:new.db"] * 8))
    assert fence.marks()[0].token == grant.token
