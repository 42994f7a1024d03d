"""A busy interpreter, signals, the end of the process, and logging."""

import itertools
import logging
import signal
import sys
import threading

import pytest
from servers import until

import fencepost

on_each_store = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)


def test_a_lock_outlasts_three_leases_with_the_gil_held(store, name, python):
    holder = python("""
        import ctypes, logging
        logging.basicConfig(level="DEBUG")
        with store.lock(name, ttl=2):
            print("held")
            ctypes.PyDLL(None).sleep(6)  # PyDLL keeps the GIL.
            input()
    """)
    assert holder.line() == "held"
    pytest.raises(fencepost.Busy, store.lock(name, wait=6.2).acquire)
    holder.go_on()
    holder.finish()


@on_each_store
def test_ctrl_c_ends_a_wait_and_leaves_no_entry(store, name, python):
    with store.lock(name):
        waiter = python("store.lock(name, ttl=3600).acquire()")
        until(lambda: len(store.list(name)) == 2)
        waiter.send_signal(signal.SIGINT)
        waiter.finish(-signal.SIGINT)
        assert len(store.list(name)) == 1


def test_an_interrupt_while_a_block_is_left_still_releases(store, name):
    """It comes at each call that `__exit__` makes, in turn, as a signal handler's would."""
    lock = store.lock(name, ttl=3600)

    def is_interrupted(at_call):
        calls = itertools.count()

        def interrupt(_frame, event, _argument):
            if event == "call" and next(calls) == at_call:
                raise KeyboardInterrupt

        try:
            with lock as grant:
                sys.settrace(interrupt)
        except KeyboardInterrupt:
            until(lambda: not grant.is_held() and not store.list(name), limit=20)
            return True
        finally:
            sys.settrace(None)

    # Call 0 is that of `__exit__` itself, which no Python code can guard.
    assert len(list(itertools.takewhile(is_interrupted, itertools.count(1)))) > 5


def test_a_signal_that_is_handled_does_not_end_a_wait(store, name, python):
    with store.lock(name):
        waiter = python("""
            signal.signal(signal.SIGUSR1, lambda *_: print(len(store.list(name))))
            with store.lock(name):
                print("granted")
        """)
        until(lambda: len(store.list(name)) == 2)
        waiter.send_signal(signal.SIGUSR1)
        assert waiter.line() == "2"
    assert waiter.finish() == "granted"


@on_each_store
@pytest.mark.parametrize(("ending", "code"), [("pass", 0), ("1 / 0", 1)])
def test_an_exit_releases_what_any_thread_holds(store, name, python, ending, code):
    program = python(f"""
        import atexit
        atexit.register(lambda: print(store.check(grant.sequencer)))
        grant = store.lock(name, ttl=3600).acquire()

        def hold():
            with store.lock(name + "-daemon", ttl=3600):
                time.sleep(3600)

        for _ in range(3):
            threading.Thread(target=hold, daemon=True).start()
        while len(store.list(name)) < 4:
            pass
        {ending}
    """)
    assert program.finish(code) == "True", "an exit handler can still use its lock"
    assert store.list(name) == []


def test_events_reach_logging(store, caplog):
    caplog.set_level(logging.INFO, "fencepost")
    with store.lock("100%s") as grant:
        pass
    granted, released = caplog.records
    assert granted.getMessage().startswith("lock granted: lock='100%s' token=")
    assert granted.fencepost["token"] == grant.token
    assert (released.levelname, released.fencepost["event"]) == ("INFO", "released")


def test_a_loss_is_logged_between_calls(store, name, python):
    holder = python("""
        import logging
        logging.basicConfig(stream=sys.stdout)
        grant = store.lock(name, ttl=2).acquire()
        print("held")
        input()
    """)
    assert holder.line() == "held"
    store.revoke(name)
    assert holder.line().startswith("WARNING:fencepost:lock lost")


def test_a_handler_that_hangs_stops_no_renewal(store, caplog):
    caplog.set_level(logging.DEBUG, "fencepost")
    logger, stuck, free = (
        logging.getLogger("fencepost"),
        threading.Event(),
        threading.Event(),
    )

    def hang(record):
        if record.fencepost["event"] == "waiting":
            stuck.set()
            free.wait()
        return True

    logger.addFilter(hang)
    waiter = threading.Thread(target=lambda: store.lock("a").acquire().release())
    try:
        with store.lock("a", ttl=2) as grant:
            waiter.start()
            stuck.wait()
            assert not grant.wait_lost(2.5)
    finally:
        free.set()
        logger.removeFilter(hang)
    waiter.join()


def test_importing_starts_no_thread_and_loads_no_framework(start):
    code = (
        "import fencepost, os, sys;"
        "print(len(os.listdir('/proc/self/task')), {'asyncio', 'psycopg'} & set(sys.modules))"
    )
    assert start(sys.executable, "-c", code).finish() == "1 set()"
