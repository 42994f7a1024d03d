import contextlib
import faulthandler
import os
import signal
import subprocess
import sys
import textwrap
import uuid

import pytest
import servers
import sqlalchemy

import fencepost


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """A folder and a home of its own. A test that hangs is failed by an alarm."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for variable in list(os.environ):
        if variable.startswith(("FENCEPOST_", "_FENCEPOST_", "PG", "AWS_", "MYSQL_")):
            monkeypatch.delenv(variable)

    def hung(*_):
        faulthandler.dump_traceback(sys.__stderr__)
        pytest.fail("the test hangs")

    signal.signal(signal.SIGALRM, hung)
    signal.alarm(120)
    yield
    signal.alarm(0)


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as url:
        yield url


@pytest.fixture(scope="session")
def redis():
    with servers.redis() as url:
        yield url


@pytest.fixture(scope="session")
def mariadb():
    with servers.mariadb() as url:
        yield url


@pytest.fixture(scope="session")
def etcd():
    with servers.etcd() as url:
        yield url


@pytest.fixture(scope="session")
def zookeeper():
    with servers.zookeeper() as url:
        yield url


@pytest.fixture(scope="session")
def kubernetes():
    with servers.kubernetes() as url:
        yield url


@pytest.fixture(scope="session")
def minio():
    with servers.minio() as variables:
        yield variables


@pytest.fixture
def s3(minio, monkeypatch):
    for variable, value in minio.items():
        monkeypatch.setenv(variable, value)
    return "s3://locks"


@pytest.fixture
def url(request, tmp_path):
    """A store's URL: SQLite's, unless the test is parametrized with a server."""
    kind = getattr(request, "param", "sqlite")
    if kind == "sqlite":
        return f"sqlite:{tmp_path}/locks.db"
    return request.getfixturevalue(kind)


@pytest.fixture
def store(url):
    return fencepost.open(url)


@pytest.fixture
def name():
    return f"lock-{uuid.uuid4().hex}"


def sql(url, *statements):
    """Runs statements on a connection of their own, and returns the last one's first value."""
    url = url.replace("mysql:", "mysql+pymysql:")
    options = {"poolclass": sqlalchemy.NullPool, "isolation_level": "AUTOCOMMIT"}
    with sqlalchemy.create_engine(url, **options).connect() as connection:
        result = [connection.exec_driver_sql(one) for one in statements][-1]
        return result.scalar() if result.returns_rows else None


@pytest.fixture
def database(request, tmp_path):
    """The URL of a new database, whose table `certs` is guarded by the lock `cert:{domain}`.

    It is on Postgres, unless the test is parametrized with another kind.
    """
    kind, name = getattr(request, "param", "postgres"), f"test_{uuid.uuid4().hex}"
    if kind == "sqlite":
        url = f"sqlite:///{tmp_path}/app.db"
    else:
        server = request.getfixturevalue(kind)
        sql(server, f"CREATE DATABASE {name}")
        url = f"{server.rpartition('/')[0]}/{name}"
    sql(
        url,
        "CREATE TABLE certs (domain varchar(20) PRIMARY KEY, cert text)",
        "INSERT INTO certs VALUES ('shop', 'old'), ('blog', 'old')",
    )
    guard = ["fencepost", "fence", "guard", url, "certs", "--lock", "cert:{domain}"]
    subprocess.run(guard, check=True)
    return url


@pytest.fixture
def cert(database):
    return lambda domain="shop": sql(
        database, f"SELECT cert FROM certs WHERE domain = '{domain}'"
    )


class Program(subprocess.Popen):
    def line(self):
        return self.stdout.readline().strip()

    def go_on(self):
        self.stdin.write("\n")
        self.stdin.flush()

    def finish(self, code=0):
        self.stdin.close()
        output = self.stdout.read()
        assert self.wait() == code, output
        return output.strip()


@pytest.fixture
def start(url, name):
    """Starts a process with the store and the lock's name in its environment."""
    programs = []

    def start(*command, **variables):
        environment = os.environ | {"FENCEPOST_STORE": url, "LOCK": name} | variables
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        programs.append(
            Program(command, env=environment, start_new_session=True, **pipes)
        )
        return programs[-1]

    yield start
    for program in programs:
        with program, contextlib.suppress(ProcessLookupError):
            if program.returncode is None:
                os.killpg(program.pid, signal.SIGKILL)


@pytest.fixture
def python(start):
    """Starts a Python program that has `store` and `name`."""
    prelude = (
        "import fencepost, os, signal, sys, threading, time\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "store, name = fencepost.open(), os.environ['LOCK']\n"
    )

    def python(code, **variables):
        program = prelude + textwrap.dedent(code)
        return start(sys.executable, "-u", "-c", program, **variables)

    return python
