import concurrent.futures
import pathlib
import socket
import sys
import urllib.request

import celery
import pytest
from servers import until

import fencepost

on_each_store = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)

# Each worker adds one to a file, which loses counts if the lock does not exclude.
WORKER = """
import fencepost, os, pathlib, time
store, name = fencepost.open(), os.environ["LOCK"]
parents = store.lock(name + "-parent", ttl=3600).acquire()
counter = pathlib.Path("count")
counter.write_text("0")

def add(_=None):
    assert not parents.is_held() and store.check(parents.sequencer)
    with store.lock(name) as grant:
        file = grant.enter(counter)
        seen = int(counter.read_text())
        time.sleep(0.005)
        file.write(str(seen + 1))
    return f"{os.getpid()} {grant.token}"
"""


def assert_counted(replies):
    pids, tokens = zip(*(reply.split() for reply in replies))
    assert len(set(pids)) > 1 and len(set(tokens)) == len(replies)
    assert pathlib.Path("count").read_text() == str(len(replies))


@on_each_store
def test_a_child_holds_and_releases_nothing_of_its_parents(store, name, python):
    program = python("""
        with store.lock(name, ttl=3600) as grant:
            file = grant.enter("file")
            if os.fork() == 0:
                assert not grant.is_held() and grant.wait_lost()
                for use in (lambda: file.write("x"), lambda: grant.enter("file")):
                    try:
                        use()
                    except fencepost.Lost:
                        print("lost")
                try:
                    store.lock(name, wait=0).acquire()
                except fencepost.Busy:
                    print("busy")
                store.lock(name + "-child", ttl=3600).acquire()
                assert store.list(name + "-child")[0].pid == os.getpid()
                grant.release()
                sys.exit()
            assert os.wait()[1] == 0
            assert [one.lock for one in store.list(name)] == [name]
            file.write("the parent's")
    """)
    assert program.finish().split() == ["lost", "lost", "busy"]
    assert store.list(name) == []


def test_a_child_keeps_its_sqlite_lock_after_the_parent_has_gone(
    store, url, name, python
):
    # A child that relied on its parent's file locks would write to a log that is then deleted.
    program = python(
        """
        store.lock("warm").acquire().release()
        reader, writer = os.pipe()
        if os.fork():
            os.read(reader, 1)
            sys.exit()
        store.lock("warm").acquire().release()
        os.write(writer, b"x")
        input()
        with store.lock(name):
            print("held")
            input()
        """,
        FENCEPOST_STORE="sqlite:own.db",
    )
    assert program.wait() == 0
    program.go_on()
    assert program.line() == "held"
    with pytest.raises(fencepost.Busy):
        fencepost.open("sqlite:own.db").lock(name, wait=0).acquire()
    program.go_on()
    program.finish()


@on_each_store
def test_forks_while_other_threads_are_in_the_library(python):
    program = python("""
        import asyncio, logging
        logging.getLogger("fencepost").setLevel("DEBUG")

        def cycle(lock):
            with store.lock(lock) as grant:
                grant.enter(lock).write("x")

        def churn(lock):
            while True:
                cycle(lock)

        for number in range(3):
            threading.Thread(target=churn, args=[f"{name}{number}"], daemon=True).start()
        asyncio.run(store.list_async())
        for _ in range(20):
            if os.fork() == 0:
                signal.alarm(60)
                cycle(name)
                asyncio.run(store.list_async())
                os._exit(0)
            print(os.wait()[1])
    """)
    assert program.finish().split() == ["0"] * 20


@on_each_store
def test_multiprocessing(store, name, python):
    program = python(
        WORKER
        + """
import multiprocessing
fork = multiprocessing.get_context("fork")
with fork.Pool(3, maxtasksperchild=4) as pool:
    print(*pool.map(add, range(24), chunksize=1), sep="\\n")
child = fork.Process(target=store.lock(name, ttl=3600).acquire)
child.start()
child.join()
assert child.exitcode == 0 and parents.is_held()
"""
    )
    assert_counted(program.finish().splitlines())
    assert store.list(name) == []


@on_each_store
def test_gunicorn_with_preload(store, name, start):
    pathlib.Path("site_app.py").write_text(
        WORKER
        + """
def app(environ, start_response):
    body = add().encode()
    start_response("200 OK", [])
    return [body]
"""
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = ["--preload", "--workers=3", "--max-requests=6", "--no-control-socket"]
    server = start(
        sys.executable, "-m", "gunicorn", *options, "-b", address, "site_app:app"
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def listens():
        assert server.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0

    def get(_):
        with direct.open(f"http://{address}") as response:
            return response.read().decode()

    until(listens)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_counted(list(pool.map(get, range(24))))
    server.terminate()
    server.finish()
    assert store.list(name) == []


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_celery_prefork_worker(store, name, start, redis):
    pathlib.Path("tasks.py").write_text(
        WORKER
        + f"""
import celery
app = celery.Celery(broker={redis!r}, backend={redis!r})
app.task(name="add")(add)
"""
    )
    options = (
        "--pool=prefork -c2 --max-tasks-per-child=4 --without-mingle --without-gossip"
    )
    command = [
        sys.executable,
        "-m",
        "celery",
        "-A",
        "tasks",
        "worker",
        *options.split(),
    ]
    worker = start(*command, C_FORCE_ROOT="1")
    with celery.Celery(broker=redis, backend=redis) as app:
        results = [app.send_task("add") for _ in range(12)]
        assert_counted([result.get(timeout=90) for result in results])
    worker.terminate()
    worker.finish()
    assert store.list(name) == []
