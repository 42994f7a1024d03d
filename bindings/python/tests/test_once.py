import subprocess
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

import fencepost


@pytest.mark.parametrize("url", ["sqlite", "postgres", "redis"], indirect=True)
def test_a_period_runs_once(store, name):
    job = store.once(name, every=timedelta(days=366), tz=ZoneInfo("Europe/Berlin"))
    with job as attempt:
        assert attempt and attempt.number == 1 and len(attempt.idempotency_key) == 32
        assert attempt.period.start <= datetime.now(timezone.utc) < attempt.period.end
        assert attempt.period.zone == "Europe/Berlin" and store.job(name).running
    with job as again:
        assert not again and (again.reason, again.period) == ("done", attempt.period)
    [summary] = store.jobs(name)
    assert summary.latest.state == summary.last_success.state == "done"
    assert store.check_job(name) and not store.check_job("no such job")
    assert store.clear_job(name) and store.job(name) is None


def test_failures_are_repeated_up_to_the_limit(store):
    keys = []

    def fail():
        keys.append(fencepost.current_grant(fencepost.Attempt).idempotency_key)
        raise KeyError

    job = store.once("a", key="v1", attempts=2, on_crash="skip")(fail)
    for error in (KeyError, KeyError, fencepost.Exhausted):
        pytest.raises(error, job)
    assert len(keys) == 2 and keys[0] == keys[1]
    assert store.once("a", key="v1", attempts=2, force=True)(lambda: 7)() == 7
    assert store.once("a", key="v1")(lambda: 7)() is None
    assert [one.state for one in store.job_history("a")] == ["done", "failed", "failed"]
    assert store.job("a", key="v1").number == 3
    assert store.clear_job("a", key="v1") and store.job("a", key="v1") is None


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_an_interrupted_attempt_is_a_crash(store, stop):
    for key in ("retried", "skipped"):
        with pytest.raises(stop), store.once("a", key=key):
            raise stop
    with store.once("a", key="retried") as attempt:
        assert attempt.follows_crash
    with store.once("a", key="skipped", on_crash="skip") as attempt:
        assert attempt.reason == "skipped"


def test_a_lost_attempt_is_not_done(store):
    job = store.once("a", key="k", purpose="correctness")
    with pytest.raises(fencepost.Lost), job as attempt:
        attempt.enter("report").write("text")
        store.revoke("a")
    assert store.job("a").state == "started"


def test_the_command_sees_what_python_has_done(store, url):
    with store.once("a", every="month", tz=timezone(timedelta(hours=2))) as attempt:
        assert attempt.period.zone == "+02:00"
    once = ["fencepost", "--store", url, "once", "a", "--every", "month", "--", "false"]
    assert subprocess.call(once) == 0


def test_a_job_needs_one_kind_of_period(store):
    pytest.raises(TypeError, store.once, "a")
    pytest.raises(TypeError, store.once, "a", every="day", key="k")
    pytest.raises(ValueError, store.once, "a", every="fortnight")
    pytest.raises(ValueError, store.once, "a", cron="@daily", keep=5)
