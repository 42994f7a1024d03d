import math
import pathlib
import random
from datetime import timedelta

import pytest
import sqlalchemy

import fencepost


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"ttl": "30"}, TypeError),
        ({"ttl": None}, TypeError),
        ({"wait": False}, TypeError),
        ({"permits": 1.5}, TypeError),
        ({"shared": "yes"}, TypeError),
        ({"value": b"x"}, TypeError),
        ({"ttl": 0}, ValueError),
        ({"ttl": math.inf}, ValueError),
        ({"wait": -1}, ValueError),
        ({"wait": math.nan}, ValueError),
        ({"wait": timedelta.max}, ValueError),
        ({"permits": 0}, ValueError),
        ({"permits": 2**70}, ValueError),
        ({"permits": 2, "shared": True}, ValueError),
        ({"purpose": "speed"}, ValueError),
        ({"value": "\ud800"}, ValueError),
        ({"value": "x" * 1025}, ValueError),
    ],
)
def test_bad_options_raise_the_usual_errors(store, options, error):
    with pytest.raises(error):
        store.lock("a", **options).acquire()
    assert store.list() == []


def test_no_argument_causes_a_panic(store):
    odd = [None, True, -1, 0, 1e-9, 1, 3e9, 2**63, 10**400, math.inf, math.nan]
    odd += ["", " ", "a\0", "\ud800", "x" * 5000, b"a", [], object(), timedelta.min]
    good = store.lock("held", shared=True).acquire()
    calls = [
        lambda x: store.lock(x).acquire().release(),
        lambda x: store.lock_all(x).acquire().release(),
        lambda x: store.lock("a", ttl=x).acquire().release(),
        lambda x: store.lock("a", wait=x).acquire().release(),
        lambda x: store.lock("a", max_hold=x).acquire().release(),
        lambda x: store.lock("a", lock_delay=x).acquire().release(),
        lambda x: store.revoke("a", token=x),
        lambda x: store.check_job("a", grace=x),
        lambda x: store.once("a", every=x),
        lambda x: store.once("a", cron=x),
        lambda x: store.once("a", every="day", tz=x),
        lambda x: store.once("a", key="k", keep=x, force=True)(print)(),
        lambda x: store.election(x).leader(),
        lambda x: good.enter("file", mode=x),
        lambda x: fencepost.fence(x).marks(),
        *(store.list, store.check, store.renew, store.release, store.job_history),
    ]
    cases = [(call, value) for call in calls for value in odd]
    for call, value in random.Random(33).sample(cases, len(cases)):
        try:
            call(value)
        except (TypeError, ValueError, fencepost.Error) as error:
            assert "cut short" not in str(error), (calls.index(call), value)


def test_one_name_is_not_a_list_of_letters(store):
    pytest.raises(TypeError, store.lock_all, "abc")


def test_a_password_is_never_shown(postgres):
    url = postgres.replace("app@", "app:hunter2@")
    assert "hunter2" not in repr(fencepost.open(url)) + repr(fencepost.fence(url))
    for bad in (url + "_missing", "nosuch://app:hunter2@127.0.0.1"):
        error = pytest.raises(fencepost.Error, fencepost.open, bad).value
        assert "hunter2" not in repr(error)


def test_the_urls_of_sqlalchemy_name_the_same_store(postgres):
    issuer = fencepost.open(postgres).issuer()
    for driver in ("psycopg", "psycopg2", "asyncpg"):
        url = postgres.replace("postgresql:", f"postgresql+{driver}:")
        assert fencepost.open(url).issuer() == issuer
        assert fencepost.open(sqlalchemy.make_url(url)).issuer() == issuer
    fencepost.open(sqlalchemy.make_url("sqlite:///relative.db"))
    assert pathlib.Path("relative.db").exists()


def test_sqlalchemys_spellings_mean_what_they_do_there(store, database):
    url = sqlalchemy.make_url(database).set(query={"options": "-c search_path=app"})
    assert fencepost.open(url).issuer() == fencepost.open(database).issuer()
    with store.lock("cert:shop") as grant:
        grant.enter(url)
    assert fencepost.fence(url).marks()[0].token == grant.token

    for spelling in ("///./a.db", "///a.db", f"///{pathlib.Path.cwd()}/a.db"):
        opened = fencepost.open(f"sqlite+aiosqlite:{spelling}")
        assert opened.issuer() == fencepost.open("sqlite:a.db").issuer()
    for no_file in ("sqlite:///:memory:", "sqlite+aiosqlite://"):
        with pytest.raises(fencepost.InvalidInput, match="needs a file"):
            fencepost.open(no_file)


def test_the_default_store_is_the_commands(store, url, monkeypatch):
    embedded = fencepost.open()
    assert embedded.issuer() == fencepost.open("embedded").issuer() != store.issuer()
    with pytest.raises(fencepost.InvalidInput, match="no default store"):
        embedded.once("a", every="day")
    with embedded.lock("a") as grant:
        grant.enter("local").write("fine")
        with pytest.raises(fencepost.InvalidInput, match="no default store"):
            grant.enter("postgres://127.0.0.1:1/db")
    monkeypatch.setenv("FENCEPOST_STORE", url)
    assert fencepost.open().issuer() == store.issuer()
    pytest.raises(fencepost.InvalidInput, fencepost.open, "")
