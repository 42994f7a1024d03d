"""Real servers on loopback, for the tests and the benchmark."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

# Read now, since each test has a home of its own.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def until(condition, what="the condition", limit=60):
    deadline = time.monotonic() + limit
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(command, probe, stop=signal.SIGTERM, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def is_ready():
        assert server.poll() is None, f"{command[0]} has ended"
        return subprocess.call(probe, **quiet) == 0

    with subprocess.Popen(command, **quiet, **options) as server:
        try:
            until(is_ready, command[0])
            yield
        finally:
            server.send_signal(stop)


@contextlib.contextmanager
def redis():
    port = str(free_port())
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with serving(command, ["redis-cli", "-h", "127.0.0.1", "-p", port, "ping"]):
        yield f"redis://127.0.0.1:{port}"


@contextlib.contextmanager
def postgres(durable=False):
    versions = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    programs = max(versions, key=lambda path: int(path.parts[-3])).parent
    port = str(free_port())
    with tempfile.TemporaryDirectory(prefix="fencepost-python-") as data:
        options = {"cwd": data}
        if os.geteuid() == 0:
            shutil.chown(data, "postgres")
            options["user"] = "postgres"
        create = [programs / "initdb", "-NA", "trust", "-U", "app", "-E", "UTF8", data]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **options)
        address = ["-h", "127.0.0.1", "-p", port]
        command = [programs / "postgres", "-D", data, "-k", "", *address]
        command += [] if durable else ["-F"]
        probe = [programs / "pg_isready", *address]
        with serving(command, probe, signal.SIGQUIT, **options):
            yield f"postgresql://app@127.0.0.1:{port}/postgres"


@contextlib.contextmanager
def mariadb():
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="fencepost-python-") as folder:
        common = [
            "--no-defaults",
            f"--datadir={folder}/data",
            "--innodb-log-file-size=16M",
        ]
        common += ["--skip-name-resolve", "--innodb-flush-method=nosync"]
        create = [
            "mariadb-install-db",
            *common,
            "--auth-root-authentication-method=normal",
        ]
        subprocess.run(create, check=True, capture_output=True)
        socket_file = f"{folder}/socket"
        command = [
            "/usr/sbin/mariadbd",
            *common,
            "--user=root",
            f"--socket={socket_file}",
        ]
        command += ["--bind-address=127.0.0.1", f"--port={port}"]
        with serving(command, ["test", "-S", socket_file], signal.SIGKILL):
            yield f"mysql://root@127.0.0.1:{port}/test"


def s3_request(endpoint, path, *options):
    sign = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "tester:open-sesame"]
    sign += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    return ["curl", "-sf", "--noproxy", "*", *sign, *options, f"{endpoint}/{path}"]


@contextlib.contextmanager
def minio():
    """Yields the variables with which a client reaches the bucket `locks`."""
    address = f"127.0.0.1:{free_port()}"
    command = [
        CACHE / "fencepost/minio/bin/minio",
        "server",
        f"--address={address}",
        "data",
    ]
    with tempfile.TemporaryDirectory(prefix="fencepost-python-") as folder:
        settings = {
            "HOME": folder,
            "MINIO_ROOT_USER": "tester",
            "MINIO_ROOT_PASSWORD": "open-sesame",
        }
        settings |= {
            f"MINIO_{name}": "off" for name in ("UPDATE", "BROWSER", "CALLHOME_ENABLE")
        }
        create_bucket = s3_request(f"http://{address}", "locks", "-X", "PUT")
        with serving(command, create_bucket, signal.SIGKILL, cwd=folder, env=settings):
            yield {
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": "tester",
                "AWS_SECRET_ACCESS_KEY": "open-sesame",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
