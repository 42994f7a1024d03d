"""Acquire and release by one client, beside the peers; the import time; the package's size."""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import psycopg
import redis
import servers

import fencepost

TAKE = """UPDATE leases SET token = token + 1, ends = now() + interval '30 s'
    WHERE name = %s AND ends < now() RETURNING token"""
RELEASE = "UPDATE leases SET ends = '-infinity' WHERE name = %s AND token = %s"


def ours(url, purpose):
    store = fencepost.open(url)

    def cycle():
        with store.lock("ours", ttl=30, purpose=purpose):
            pass

    return cycle


def redis_py(url):
    client = redis.Redis.from_url(url)

    def cycle():
        with client.lock("peer", timeout=30):
            pass

    return cycle


def lease_row(url):
    connection = psycopg.connect(url, autocommit=True, prepare_threshold=0)
    cursor = connection.cursor()
    cursor.execute(
        "CREATE TABLE leases (name text PRIMARY KEY, token bigint, ends timestamptz)"
    )
    cursor.execute("INSERT INTO leases VALUES ('peer', 0, '-infinity')")

    def cycle():
        (token,) = cursor.execute(TAKE, ["peer"]).fetchone()
        assert cursor.execute(RELEASE, ["peer", token]).rowcount == 1

    return cycle


def rate(cycle, seconds):
    count, began = 0, time.perf_counter()
    while (spent := time.perf_counter() - began) < seconds:
        cycle()
        count += 1
    return count / spent


def compare(work, peer_name, own, peer, options):
    rates = {own: [], peer: []}
    for cycle in rates:
        rate(cycle, options.seconds / 4)
    for _ in range(options.rounds):
        for cycle in random.sample(list(rates), 2):
            rates[cycle].append(rate(cycle, options.seconds))
    ratios = [a / b for a, b in zip(rates[own], rates[peer])]
    own_rate, peer_rate = map(statistics.median, rates.values())
    print(
        f"| {work} | {peer_name} | {own_rate:,.0f} | {peer_rate:,.0f} |"
        f" {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |"
    )


def import_times(modules, rounds):
    times = {module: [] for module in modules}
    for _ in range(rounds + 1):
        for module in random.sample(modules, len(modules)):
            code = f"from time import perf_counter as t; a = t(); import {module}; print(t() - a)"
            output = subprocess.check_output([sys.executable, "-c", code])
            times[module].append(float(output) * 1000)
    # The first round compiles the bytecode.
    return {module: statistics.median(all[1:]) for module, all in times.items()}


def sizes(built):
    """In MB, installed and zipped: what a wheel holds, with the binaries stripped as it has them."""
    package = Path(fencepost.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        files, wheel = list(package.glob("*.py*")), Path(folder, "wheel.zip")
        for binary in (built / "libfencepost_python.so", built / "fencepost"):
            files.append(Path(folder, binary.name))
            subprocess.run(["strip", "-o", files[-1], binary], check=True)
        with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in files:
                archive.write(file, file.name)
        return sum(f.stat().st_size for f in files) / 1e6, wheel.stat().st_size / 1e6


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("built", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=1)
    options = parser.parse_args()
    print("| Work | Peer | Fencepost, cycles/s | Peer, cycles/s | Ratio (range) |")
    print("|---|---|---|---|---|")
    with servers.redis() as url:
        own, peer = ours(url, "efficiency"), redis_py(url)
        compare("Python on Redis, one client", "redis-py's `Lock`", own, peer, options)
    with servers.postgres(durable=True) as url:
        own, peer = ours(url, "correctness"), lease_row(url)
        work = "Python on Postgres, one client"
        compare(work, "a lease row through psycopg", own, peer, options)
    print()
    times = import_times(["fencepost", "redis", "psycopg"], options.rounds)
    for module, milliseconds in times.items():
        print(f"import {module}: {milliseconds:.0f} ms")
    installed, zipped = sizes(options.built)
    print(f"with the command: {installed:.1f} MB installed, {zipped:.1f} MB zipped")


if __name__ == "__main__":
    main()
