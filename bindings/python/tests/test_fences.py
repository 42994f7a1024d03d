import os
import pathlib
import signal
import stat

import psycopg
import pytest
from servers import free_port, until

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
        except (fencepost.Stale, psycopg.OperationalError) as error:
            print(isinstance(error, fencepost.Stale), "was lost" in error.__notes__[0])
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
    # An open transaction is in the successor's way, so its connection is ended.
    assert resume(holder) == [str(not in_transaction), "True"]
    assert cert() == "fresh"


def test_files_and_directories(store, tmp_path):
    target = tmp_path / "cert.pem"
    with store.lock("cert") as grant:
        file = grant.enter(target, mode=0o644)
        for content in (
            "é",
            "é".encode(),
            bytearray("é".encode()),
            memoryview(b"\xc3\xa9"),
        ):
            file.write(content)
            assert target.read_text("utf-8") == "é"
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
