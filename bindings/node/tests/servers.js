// Throwaway servers on loopback.

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, mkdirSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

const NOBODY = 65534;

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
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
  const [folder, port] = [mkdtempSync(join(tmpdir(), "minio-")), await freePort()];
  const cache = process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache");
  const env = {
    PATH: `${cache}/fencepost/minio/bin:${process.env.PATH}`,
    HOME: folder,
    MINIO_ROOT_USER: "tester",
    MINIO_ROOT_PASSWORD: "open-sesame",
    MINIO_UPDATE: "off",
    MINIO_BROWSER: "off",
    MINIO_CALLHOME_ENABLE: "off",
  };
  mkdirSync(`${folder}/data/bucket`, { recursive: true });
  const args = ["server", `--address=127.0.0.1:${port}`, "data"];
  const stop = await start("minio", args, { cwd: folder, env }, /API: /, folder);
  const endpoint = `http://127.0.0.1:${port}`;
  const url = (key) =>
    `s3://tester:open-sesame@bucket/${key}?endpoint=${endpoint}&region=us-east-1`;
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
