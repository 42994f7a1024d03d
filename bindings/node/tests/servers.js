// Throwaway servers on loopback.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";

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
    server.kill("SIGINT");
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
