import concurrent.futures
import contextlib
import gc
import pickle
import subprocess
import threading
import time
from datetime import timedelta

import psycopg
import pytest
from servers import until

import fencepost

with_tokens = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)


@with_tokens
def test_a_lock_excludes_and_its_tokens_rise(store, name):
    with store.lock(name, ttl=timedelta(seconds=20), value="here") as first:
        assert (first.lock, first.ttl, first.is_held()) == (name, 20, True)
        assert 0 < first.remaining() <= 20 and store.check(first.sequencer)
        for wait in (0, 0.05):
            with pytest.raises(fencepost.Busy):
                store.lock(name, wait=wait).acquire()
        [holder] = store.list(name)
        assert (holder.state, holder.mode) == ("holding", "exclusive")
        assert (holder.token, holder.value) == (first.token, "here")
    assert not first.is_held() and not store.check(first.sequencer)
    first.release()
    with store.lock(name, wait=0) as second:
        assert second.token > first.token


def test_shared_locks_and_permits(store):
    readers = store.lock("a", shared=True, wait=0)
    with readers, readers, pytest.raises(fencepost.Busy):
        store.lock("a", wait=0).acquire()
    slots = store.lock("b", permits=2, wait=0)
    with slots, slots:
        assert [one.permits for one in store.list()] == [2, 2]
        with pytest.raises(fencepost.Busy):
            slots.acquire()
    assert store.list() == []


@pytest.mark.parametrize("url", ["redis"], indirect=True)
def test_redis_serves_efficiency_only(store, name):
    with pytest.raises(fencepost.Unfit, match='purpose="efficiency"'):
        store.lock(name).acquire()
    lock = store.lock(name, purpose=" Efficiency", wait=0)
    with lock as grant:
        assert grant.token is None and grant.sequencer is None
        pytest.raises(fencepost.Busy, lock.acquire)
        pytest.raises(fencepost.Unfit, grant.enter, "cert.pem")


def test_leaving_after_a_loss_raises_lost(store):
    with pytest.raises(fencepost.Lost), store.lock("a") as grant:
        assert store.revoke("a", token=grant.token + 1) == []
        assert store.revoke("a", token=grant.token)[0].token == grant.token


def test_the_blocks_own_exception_wins_and_tells_of_the_loss(store):
    with pytest.raises(KeyError) as raised, store.lock("a"):
        store.revoke("a")
        raise KeyError
    assert "was lost" in raised.value.__notes__[0]


def test_max_hold_ends_a_grant_and_lock_delay_follows(store):
    grant = store.lock("a", max_hold=0.1, lock_delay=60).acquire()
    assert grant.wait_lost() and not grant.is_held()
    until(lambda: [one.state for one in store.list()] == ["delaying"])
    pytest.raises(fencepost.Lost, grant.release)


def test_a_release_ends_a_wait_for_the_loss(store):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        with store.lock("a") as grant:
            waiting = pool.submit(grant.wait_lost)
            assert not grant.wait_lost(0.1)
        assert waiting.result()


def test_the_garbage_collector_does_not_release_an_acquired_lock(store):
    store.lock("a").acquire()
    gc.collect()
    pytest.raises(fencepost.Busy, store.lock("a", wait=0.2).acquire)


def test_a_block_that_is_never_left_is_released_with_its_lock(store):
    store.lock("a", ttl=3600).__enter__()
    store.lock("a", wait=30).acquire().release()


def test_several_locks_are_held_all_or_none(store):
    with store.lock_all(["b", "a", "b"]) as grants:
        assert [grant.lock for grant in grants] == ["a", "b"] and "a" in grants
        assert store.check(grants["b"].sequencer)
        pytest.raises(fencepost.Busy, store.lock_all(["0", "b"], wait=0).acquire)
        assert store.list("0") == []
    with pytest.raises(fencepost.Lost), store.lock_all(["a", "b"]):
        store.revoke("b")
    assert store.list() == []


def test_a_decorated_function_holds_the_lock(store):
    @store.lock("a", wait=0)
    def work(number):
        """Its docstring."""
        assert store.check(fencepost.current_grant().sequencer)
        return number + 1

    assert (work(1), work(number=2), work.__doc__) == (2, 3, "Its docstring.")
    pytest.raises(LookupError, fencepost.current_grant)
    with store.lock("a"):
        pytest.raises(fencepost.Busy, work, 1)


def test_work_that_would_run_after_the_release_is_refused(store):
    async def later():
        pass

    pytest.raises(TypeError, store.lock("a"), lambda: (yield))
    pytest.raises(TypeError, store.lock("a")(lambda: later()))


@with_tokens
def test_threads_share_one_lock_object(store, name):
    lock, count = store.lock(name), [0]

    def add():
        for _ in range(15):
            with lock:
                seen = count[0]
                time.sleep(0.001)
                count[0] = seen + 1

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for thread in [pool.submit(add) for _ in range(8)]:
            thread.result()
    assert count == [120]


def test_each_thread_releases_its_own_grant(store):
    lock = store.lock("a", shared=True)
    with concurrent.futures.ThreadPoolExecutor(1) as other:
        with lock as own:
            theirs = other.submit(lock.__enter__).result()
        assert theirs.is_held() and not own.is_held()
        other.submit(lock.__exit__, None, None, None).result()


def test_a_block_can_be_left_in_another_thread(store):
    stack = contextlib.ExitStack()
    stack.enter_context(store.lock("a"))
    thread = threading.Thread(target=stack.close)
    thread.start()
    thread.join()
    assert store.list() == []


def test_thousands_of_locks_share_a_few_connections(database):
    store = fencepost.open(database)
    with contextlib.ExitStack() as stack, psycopg.connect(database) as connection:
        for number in range(2000):
            stack.enter_context(store.lock(f"lock:{number}"))
        query = (
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        )
        assert connection.execute(query).fetchone()[0] <= 5
        assert len(store.list("lock:")) == 2000


def test_an_election(store):
    election = store.election("scheduler")
    changes = election.observe()
    assert election.leader() is None and next(changes) is None
    with election.campaign("10.0.0.7:8080") as term:
        assert election.leader().value == "10.0.0.7:8080"
        assert next(changes).token == term.token
        pytest.raises(fencepost.Busy, election.campaign("other", wait=0).acquire)
    assert next(changes) is None


def test_a_detached_grant_outlives_its_process(store, name, python):
    handle = python("print(store.acquire_detached(name, ttl=600).handle)").finish()
    pytest.raises(fencepost.Busy, store.acquire_detached, name, ttl=5, wait=0)
    store.renew(handle)
    store.release(handle)
    newer = store.acquire_detached(name, ttl=600, wait=0)
    pytest.raises(fencepost.Lost, store.release, handle)
    assert store.check(newer.sequencer) and newer.ttl == 600
    store.release(newer)


def test_the_command_and_python_exclude_each_other(store, url, name, start):
    command = ["fencepost", "--store", url, "run", "-n", name, "--"]
    with store.lock(name) as grant:
        assert subprocess.call([*command, "true"]) == 75
    holder = start(*command, "sh", "-c", "echo $FENCEPOST_TOKEN; cat")
    assert int(holder.line()) > grant.token
    pytest.raises(fencepost.Busy, store.lock(name, wait=0).acquire)
    holder.finish()


def test_exceptions_cross_processes_and_grants_do_not(store):
    with store.lock("a") as grant:
        pytest.raises(TypeError, pickle.dumps, grant)
        busy = pytest.raises(fencepost.Error, store.lock("a", wait=0).acquire).value
    copy = pickle.loads(pickle.dumps(busy))
    assert (type(copy), str(copy)) == (fencepost.Busy, 'lock "a" is busy')
