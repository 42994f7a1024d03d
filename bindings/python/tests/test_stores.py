"""The stores that the other tests do not use."""

import pytest

import fencepost


@pytest.fixture
def memory():
    return "memory:tests"


@pytest.mark.parametrize("url", ["mariadb", "s3", "memory"], indirect=True)
def test_locks_and_jobs(store, url, name):
    other = fencepost.open(url)
    with store.lock(name) as first:
        pytest.raises(fencepost.Busy, other.lock(name, wait=0).acquire)
        assert other.list(name)[0].token == first.token
    with other.lock(name) as second:
        assert second.token > first.token
    assert [one.once(name, key="k")(lambda: 7)() for one in (store, other)] == [7, None]
    assert [job.latest.state for job in other.jobs(name)] == ["done"]


@pytest.mark.parametrize("url", ["mariadb", "s3"], indirect=True)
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
