"""The stores that the other tests do not use."""

import pytest

import fencepost

SERVERS = ["mariadb", "s3", "kubernetes", "etcd"]


@pytest.fixture
def memory():
    return "memory:tests"


@pytest.mark.parametrize("url", [*SERVERS, "zookeeper", "memory"], indirect=True)
def test_locks_and_jobs(store, url, name):
    other = fencepost.open(url)
    with store.lock(name) as first:
        pytest.raises(fencepost.Busy, other.lock(name, wait=0).acquire)
        assert other.list(name)[0].token == first.token
    with other.lock(name) as second:
        assert second.token > first.token
    assert [one.once(name, key="k")(lambda: 7)() for one in (store, other)] == [7, None]
    assert [job.latest.state for job in other.jobs(name)] == ["done"]


@pytest.mark.parametrize("url", SERVERS, indirect=True)
def test_a_forked_child_connects_for_itself(store, name, python):
    program = python("""
        with store.lock(name):
            if child := os.fork():
                while len(store.list(name)) < 2:
                    time.sleep(0.01)
        if child:
            sys.exit(os.wait()[1] != 0)
        store.lock(name, ttl=3600).acquire()
    """)
    program.finish()
    assert store.list(name) == []


@pytest.mark.parametrize("url", ["zookeeper"], indirect=True)
def test_a_forked_child_is_told_that_it_cannot_use_zookeeper(store, name, python):
    program = python("""
        with store.lock(name) as grant:
            if not os.fork():
                try:
                    store.lock(name + "-child", wait=0).acquire()
                except fencepost.Unfit as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
            assert store.check(grant.sequencer)
    """)
    assert "only after the fork" in program.finish()


@pytest.mark.parametrize("url", ["mariadb", "s3", "kubernetes"], indirect=True)
def test_shared_mode_elections_detached_grants_and_revoke(store, url, name, python):
    other = fencepost.open(url)
    with store.lock(name, shared=True), other.lock(name, shared=True, wait=0):
        assert len(store.list(name)) == 2
        pytest.raises(fencepost.Busy, other.lock(name, wait=0).acquire)

    election = other.election(name)
    changes = election.observe()
    assert next(changes) is None
    with store.election(name).campaign("a:80") as term:
        assert next(changes).token == term.token
        assert election.leader().value == "a:80"
        pytest.raises(fencepost.Busy, election.campaign("b:80", wait=0).acquire)
    assert next(changes) is None

    handle = python("print(store.acquire_detached(name, ttl=600).handle)").finish()
    pytest.raises(fencepost.Busy, store.lock(name, wait=0).acquire)
    store.renew(handle)
    other.release(handle)
    pytest.raises(fencepost.Lost, store.renew, handle)

    revoked = store.lock(name, wait=0).acquire()
    assert [one.token for one in other.revoke(name)] == [revoked.token]
    assert not other.check(revoked.sequencer)
    with other.lock(name) as successor:
        assert successor.token > revoked.token
        pytest.raises(fencepost.Lost, revoked.release)
        assert store.check(successor.sequencer)
