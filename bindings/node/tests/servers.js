// Throwaway servers on loopback.

import { execFile, execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { chownSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const NOBODY = 65534;
const PYTHON_SERVERS = fileURLToPath(new URL("../../python/tests/servers.py", import.meta.url));

/**
 * A port that nothing listens on, and that no other test gets while this process lives. The tests
 * of all three languages claim a TCP port by binding the UDP port of that number.
 */
export async function freePort() {
  for (let attempt = 0; attempt < 1000; attempt++) {
    // Below the range that Linux draws from for outgoing connections.
    const port = randomInt(12000, 27000);
    const claim = createSocket("udp4");
    try {
      await once(claim.bind(port, "127.0.0.1"), "listening");
      const probe = createServer().listen(port, "127.0.0.1");
      await once(probe, "listening");
      await once(probe.close(), "close");
      claim.unref();
      return port;
    } catch (error) {
      claim.close();
      if (error.code !== "EADDRINUSE") throw error;
    }
  }
  throw new Error("no loopback port is free");
}

/** Resolves to a function that stops the server, once its output has matched `ready`. */
async function start(program, args, options, ready, folder) {
  // The kernel stops the server even if this process is killed.
  const server = spawn("setpriv", ["--pdeathsig", "QUIT", program, ...args], options);
  const closed = once(server, "close");
  let output = "";
  await new Promise((resolve, reject) => {
    for (const stream of [server.stdout, server.stderr]) {
      stream.on("data", (text) => ready.test((output = output.slice(-4096) + text)) && resolve());
    }
    closed.then(() => reject(new Error(`${program} did not start:\n${output}`)), reject);
  });
  return async () => {
    // Postgres takes SIGTERM as leave to wait for its clients, and MariaDB ignores SIGINT.
    server.kill(program.endsWith("postgres") ? "SIGINT" : "SIGKILL");
    await closed;
    rmSync(folder, { recursive: true });
  };
}

/** A server of the Python package's tests. It stops when its input ends, so also with this process. */
async function startInPython(name) {
  const python = spawn("python3", [PYTHON_SERVERS, name], { stdio: ["pipe", "pipe", "inherit"] });
  const closed = once(python, "close");
  const line = await Promise.race([
    once(createInterface(python.stdout), "line").then(([first]) => first),
    closed.then(() => null),
  ]);
  if (line === null) throw new Error(`${name} did not start`);
  const stop = async () => {
    python.stdin.end();
    await closed;
  };
  return { access: JSON.parse(line), stop };
}

/** `url` names a kubeconfig, so a client reads no other. */
export async function startKubernetes() {
  const { access, stop } = await startInPython("kubernetes");
  return { url: access, stop };
}

export async function startRedis() {
  const [folder, port] = [mkdtempSync(join(tmpdir(), "redis-")), await freePort()];
  const args = ["--bind", "127.0.0.1", "--port", port, "--save", ""];
  const stop = await start("redis-server", args, { cwd: folder }, /Ready to accept/, folder);
  return { url: `redis://127.0.0.1:${port}`, stop };
}

export async function startMariadb() {
  const [folder, port] = [mkdtempSync(join(tmpdir(), "mariadb-")), await freePort()];
  const common = ["--no-defaults", `--datadir=${folder}/data`, "--skip-name-resolve"];
  common.push("--innodb-log-file-size=16M", "--innodb-flush-method=nosync");
  const root = "--auth-root-authentication-method=normal";
  await promisify(execFile)("mariadb-install-db", [...common, "--skip-test-db", root]);
  const args = [...common, "--user=root", "--bind-address=127.0.0.1", `--port=${port}`];
  args.push(`--socket=${folder}/socket`);
  const stop = await start("/usr/sbin/mariadbd", args, {}, /ready for connections/, folder);
  return { url: `mysql://root@127.0.0.1:${port}`, stop };
}

/** `url(key)` has the keys, the endpoint and the region, so a client looks for none elsewhere. */
export async function startMinio() {
  const { access, stop } = await startInPython("minio");
  const endpoint = access.AWS_ENDPOINT_URL;
  const url = (key) => `s3://tester:open-sesame@locks/${key}?endpoint=${endpoint}&region=us-east-1`;
  return { endpoint, url, stop };
}

export async function startPostgres() {
  const [folder, port] = [mkdtempSync(join(tmpdir(), "postgres-")), await freePort()];
  const version = Math.max(...readdirSync("/usr/lib/postgresql").map(Number));
  const programs = `/usr/lib/postgresql/${version}/bin`;
  // Postgres refuses to run as root.
  const options = { cwd: folder, ...(process.getuid() === 0 && { uid: NOBODY, gid: NOBODY }) };
  if (options.uid) chownSync(folder, NOBODY, NOBODY);
  const setup = "-D data -U postgres -A trust -E UTF8 --no-locale --no-sync".split(" ");
  execFileSync(`${programs}/initdb`, setup, options);
  const args = ["-D", "data", "-F", "-h", "127.0.0.1", "-p", port, "-k", "", "-c", "jit=off"];
  const stop = await start(`${programs}/postgres`, args, options, /ready to accept/, folder);
  return { url: `postgres://postgres@127.0.0.1:${port}`, stop };
}
