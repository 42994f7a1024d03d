"""Real servers on loopback, for the tests and the benchmark.

The Node package's tests run `servers.py NAME`. It prints what that function yields as JSON, and
stops the server when its input ends.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Read now, since each test has a home of its own.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
# Below the range that Linux draws from for outgoing connections.
PORTS = range(12000, 27000)
CURL = ["curl", "--disable", "-sSf", "--noproxy", "*"]

port_claims = []


def until(condition, what="the condition", limit=60, pause=0.01):
    deadline = time.monotonic() + limit
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


def free_port():
    """A port that nothing listens on, and that no other test gets while this process lives.

    The tests of all three languages claim a TCP port by binding the UDP port of that number.
    """
    for port in random.sample(PORTS, 1000):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            port_claims.append(claim)
            return port
    raise AssertionError("no loopback port is free")


def installed(server, program):
    path = CACHE / "fencepost" / server / "bin" / program
    assert path.is_file(), f"{program} is missing: run scripts/install-server {server}"
    return path


@contextlib.contextmanager
def serving(command, probe, stop=signal.SIGTERM, **options):
    """Runs a server, and yields once the command `probe` succeeds."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # The kernel stops the server even if this process is killed.
    tied = ["setpriv", "--pdeathsig", stop.name, *command]

    def is_ready():
        assert server.poll() is None, f"{command[0]} has ended"
        return subprocess.call(probe, timeout=60, **quiet) == 0

    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(tied, stdout=log, stderr=log, **options) as server,
    ):
        try:
            try:
                # Each probe is a process, which takes time from the server.
                until(is_ready, command[0], pause=0.05)
            except AssertionError:
                log.seek(0)
                print(log.read()[-4096:].decode(errors="replace"), file=sys.stderr)
                raise
            yield
        finally:
            server.send_signal(stop)


@contextlib.contextmanager
def redis():
    port = str(free_port())
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with serving(command, ["redis-cli", "-e", "-h", "127.0.0.1", "-p", port, "ping"]):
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
        probe = ["mariadb", "--no-defaults", "-h127.0.0.1", f"-P{port}", "-uroot"]
        with serving(command, [*probe, "-e", "SELECT 1", "test"], signal.SIGKILL):
            yield f"mysql://root@127.0.0.1:{port}/test"


def s3_request(endpoint, path, *options):
    sign = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "tester:open-sesame"]
    sign += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    return [*CURL, *sign, *options, f"{endpoint}/{path}"]


@contextlib.contextmanager
def minio():
    """Yields the variables with which a client reaches the bucket `locks`."""
    address = f"127.0.0.1:{free_port()}"
    command = [
        installed("minio", "minio"),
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
        # Creating the bucket fails the second time. curl reports on the write after it.
        put = ["-X", "PUT", "-d", "", f"http://{address}/locks"]
        write = s3_request(f"http://{address}", "locks/ready", *put)
        with serving(command, write, signal.SIGKILL, cwd=folder, env=settings):
            yield {
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_REGION": "us-east-1",
                "AWS_ACCESS_KEY_ID": "tester",
                "AWS_SECRET_ACCESS_KEY": "open-sesame",
                "AWS_EC2_METADATA_DISABLED": "true",
            }


@contextlib.contextmanager
def etcd():
    address, peer = f"127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
    command = [
        "etcd",
        "--unsafe-no-fsync",
        f"--listen-client-urls=http://{address}",
        f"--advertise-client-urls=http://{address}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    with (
        tempfile.TemporaryDirectory(prefix="fencepost-python-") as folder,
        serving(
            command, [*CURL, f"http://{address}/health"], signal.SIGKILL, cwd=folder
        ),
    ):
        yield f"etcd://{address}"


@contextlib.contextmanager
def zookeeper():
    port = free_port()
    jars = ("zookeeper", "slf4j-simple", "netty-codec", "netty-resolver")
    command = [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-Dzookeeper.admin.enableServer=false",
        "-cp",
        ":".join(f"/usr/share/java/{jar}.jar" for jar in jars),
        "org.apache.zookeeper.server.ZooKeeperServerMain",
        "zoo.cfg",
    ]
    status = (
        f"exec 3<>/dev/tcp/127.0.0.1/{port} && echo srvr >&3 && timeout 2 grep Mode <&3"
    )
    with tempfile.TemporaryDirectory(prefix="fencepost-python-") as folder:
        Path(folder, "zoo.cfg").write_text(
            f"dataDir=./data\nclientPortAddress=127.0.0.1\nclientPort={port}\n"
            "tickTime=200\nmaxSessionTimeout=3600000\npreAllocSize=1024\n"
        )
        with serving(command, ["bash", "-c", status], signal.SIGKILL, cwd=folder):
            yield f"zk://127.0.0.1:{port}"


KUBECONFIG = """
apiVersion: v1
kind: Config
current-context: test
contexts:
- name: test
  context:
    cluster: test
    user: test
clusters:
- name: test
  cluster:
    server: {server}
    certificate-authority: {cert}
users:
- name: test
  user:
    token: open-sesame
"""


@contextlib.contextmanager
def kubernetes():
    """An API server on an etcd of its own. The URL names a kubeconfig, so no other is read."""
    program, port = installed("kubernetes", "kube-apiserver"), free_port()
    server = f"https://127.0.0.1:{port}"
    with (
        tempfile.TemporaryDirectory(prefix="fencepost-python-") as folder,
        etcd() as storage,
    ):
        cert, kubeconfig = Path(folder, "cert"), Path(folder, "kubeconfig")
        create = ["openssl", "req", "-x509", "-subj", "/CN=test", "-out", cert]
        create += ["-newkey", "rsa:2048", "-nodes", "-keyout", "key"]
        create += ["-addext", "subjectAltName=IP:127.0.0.1"]
        # rustls refuses a CA's certificate as a server's.
        create += ["-addext", "basicConstraints=CA:FALSE"]
        subprocess.run(create, check=True, capture_output=True, cwd=folder)
        kubeconfig.write_text(KUBECONFIG.format(server=server, cert=cert))
        Path(folder, "tokens.csv").write_text("open-sesame,tester,1,system:masters\n")
        command = [
            program,
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            f"--etcd-servers={storage.replace('etcd:', 'http:')}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--tls-cert-file=cert",
            "--tls-private-key-file=key",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=cert",
            "--service-account-signing-key-file=key",
        ]
        curl = [*CURL, "--cacert", cert, "--oauth2-bearer", "open-sesame"]
        with serving(command, [*curl, f"{server}/readyz"], signal.SIGKILL, cwd=folder):
            # The namespace `default` may appear only after the server is ready.
            post = [
                "--json",
                '{"metadata":{"name":"locks"}}',
                f"{server}/api/v1/namespaces",
            ]
            subprocess.run([*curl, *post], check=True, stdout=subprocess.DEVNULL)
            yield f"kubernetes://locks?kubeconfig={kubeconfig}"


if __name__ == "__main__":
    with {"kubernetes": kubernetes, "minio": minio}[sys.argv[1]]() as access:
        print(json.dumps(access), flush=True)
        sys.stdin.read()
