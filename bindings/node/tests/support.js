import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import pg from "pg";

import { open } from "../dist/index.js";

export const PACKAGE = fileURLToPath(new URL("..", import.meta.url));
export const { FENCEPOST_COMMAND: COMMAND, TEST_POSTGRES, TEST_REDIS } = process.env;
assert(COMMAND && TEST_POSTGRES && TEST_REDIS, "run the tests with bindings/node/test");

/** The shortest lease that a loaded machine keeps. */
export const SHORT_TTL = 2000;

export const run = promisify(execFile);

const scratch = mkdtempSync(join(tmpdir(), "fencepost-node-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

/** An empty project that has the package installed. */
export function project() {
  const folder = mkdtempSync(join(scratch, "project-"));
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(PACKAGE, join(folder, "node_modules/fencepost"));
  for (const name of ["pg", "mysql2", "better-sqlite3", "@types"]) {
    symlinkSync(join(PACKAGE, "node_modules", name), join(folder, "node_modules", name));
  }
  return folder;
}

/** A project with an open store, which is a SQLite file unless `url` is given. */
export async function site(t, url) {
  const folder = project();
  url ??= `sqlite:${folder}/locks.db`;
  const store = await open(url);
  t.after(() => store.close());
  const options = { cwd: folder, env: { ...process.env, FENCEPOST_STORE: url } };
  return {
    folder,
    url,
    store,
    options,
    cli: (...args) => run(COMMAND, args, options),
    node: (source, ...args) => child(t, process.execPath, [...script(source), ...args], options),
  };
}

/** Node's arguments for a module that has `store`, and `told()` to wait for the test's `tell()`. */
function script(source) {
  const prelude = `
    import { open } from "fencepost";
    const store = await open();
    const told = () => new Promise((go) => process.stdin.once("data", () => go(process.stdin.destroy())));`;
  return ["--expose-gc", "--input-type=module", "--eval", prelude + source];
}

export function child(t, program, args, options) {
  const process = spawn(program, args, options);
  t.after(() => process.kill("SIGKILL"));
  const lines = createInterface(process.stdout)[Symbol.asyncIterator]();
  let stderr = "";
  process.stderr.on("data", (text) => (stderr += text));
  const closed = once(process, "close");
  return {
    pid: process.pid,
    kill: (signal) => process.kill(signal),
    tell: () => process.stdin.write("\n"),
    async line() {
      const { value, done } = await lines.next();
      if (done) assert.fail(`it ended with ${await closed}:\n${stderr}`);
      return value;
    },
    async exits(code = 0) {
      const [actual, signal] = await closed;
      assert.equal(actual ?? signal, code, stderr);
      return stderr;
    },
  };
}

export async function database() {
  const name = `test_${randomUUID().replaceAll("-", "")}`;
  const admin = new pg.Client(`${TEST_POSTGRES}/postgres`);
  await admin.connect();
  await admin.query(`CREATE DATABASE ${name}`);
  await admin.end();
  return `${TEST_POSTGRES}/${name}`;
}

export async function until(condition) {
  const deadline = Date.now() + 60_000;
  while (!(await condition())) {
    assert(Date.now() < deadline, `still not true: ${condition}`);
    await sleep(20);
  }
}

export function untilPaused({ pid }) {
  return until(() => readFileSync(`/proc/${pid}/stat`).includes(") T "));
}

export async function states(store, prefix) {
  return (await store.list(prefix)).map(({ state }) => state);
}

export function untilWaiting(store, count = 1) {
  return until(
    async () => (await states(store)).filter((one) => one === "waiting").length === count,
  );
}
