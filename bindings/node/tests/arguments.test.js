import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";

import { fence, open, Store } from "../dist/index.js";
import { database, project, run, site } from "./support.js";

const work = () => assert.fail("it ran");

test("a wrong argument is a TypeError or RangeError, and acquires nothing", async (t) => {
  const { store, folder } = await site(t);
  const grant = await store.lock("held");
  const file = await grant.enter(`${folder}/file`);
  const wrongTypes = [
    () => open(undefined),
    () => open("embedded", {}),
    () => new Store("embedded"),
    () => store.lock(),
    () => store.lock("a", 5000),
    () => store.lock("a", new AbortController().signal),
    () => store.lock("a", { timeout: 5 }),
    () => store.lock("a", { ttl: "30s" }),
    () => store.lock("a", { wait: null }),
    () => store.lock("a", { signal: new AbortController() }),
    () => store.lock("a", { shared: true, permits: 2 }),
    () => store.lockAll("ab"),
    () => store.lockAll(["a", 1]),
    () => store.withLock("a", {}),
    () => store.withLock("a", work, { wait: 0 }),
    () => store.once("a", {}, work),
    () => store.once("a", { every: "day", key: "k" }, work),
    () => store.once("a", { every: "day", keep: 5 }, work),
    () => store.once("a", { every: "day" }),
    () => store.revoke("held", grant.token),
    () => store.revoke("held", { token: undefined }),
    () => store.clearJob("a", { key: undefined }),
    () => store.election("a", { shared: true }),
    () => grant.enter(),
    () => grant.transaction({ query() {} }, work),
    () => store.lock("b", {}, work),
    () => store.lockAll(["b"], {}, work),
    () => store.acquireDetached("b", {}, work),
    () => store.election("b").campaign("me", {}, work),
    () => store.withLock("b", function* () {}),
    () => store.once("b", { key: "k" }, async function* () {}),
    () => file.write({}),
    () => fence(`${folder}/file`).reset("embedded"),
  ];
  const outOfRange = [
    () => open(""),
    () => open("ftp://127.0.0.1"),
    () => store.lock(""),
    () => store.lock("a\0b"),
    () => store.lock("\ud800"),
    () => store.lock("x".repeat(513)),
    ...[30, -1, NaN, Infinity, 2 ** 53 - 1].map((ttl) => () => store.lock("a", { ttl })),
    ...[0, 1.5, 1001, 2 ** 32 + 1].map((permits) => () => store.lock("a", { permits })),
    () => store.lock("a", { purpose: "speed" }),
    () => store.lockAll([]),
    () => store.acquireDetached("a", { maxHold: 1000 }),
    ...[
      { every: "often" },
      { every: 0 },
      { cron: "* *" },
      { every: "day", tz: "Mars" },
      { key: "k", attempts: 0 },
    ].map((period) => () => store.once("a", period, work)),
    () => store.revoke("held", { token: 2n ** 63n }),
    () => store.check("fp1.x"),
    () => store.release(grant.sequencer),
    () => grant.enter("localhost:8080"),
    () => file.write("", { mode: 0o10000 }),
  ];
  for (const [name, calls] of [
    ["TypeError", wrongTypes],
    ["RangeError", outOfRange],
  ]) {
    for (const call of calls) {
      await assert.rejects(async () => call(), { name, code: "INVALID_INPUT" }, String(call));
    }
  }
  assert.deepEqual(
    (await store.list()).map(({ lock }) => lock),
    ["held"],
  );
});

test("no value of any option causes a panic", async (t) => {
  const { store } = await site(t);
  const values = [
    0,
    -0,
    0.1,
    1,
    2 ** 32 - 1,
    2 ** 53 - 1,
    1e300,
    Infinity,
    "",
    " ",
    "\n",
    true,
    1n,
    [],
    Symbol("s"),
  ];
  let names = 0;
  const calls = {
    withLock: ["ttl", "wait", "lockDelay", "maxHold", "permits", "value", "purpose"],
    once: ["every", "cron", "tz", "keep", "attempts", "wait"],
    checkJob: ["grace"],
  };
  await store.once("checkJob", { every: "month" }, () => {});
  for (const [method, options] of Object.entries(calls)) {
    for (const option of options) {
      for (const value of values) {
        const period = { every: {}, cron: {}, tz: { every: "month" } }[option] ?? { key: "k" };
        const given = { ...(method === "once" && period), [option]: value };
        const name = method === "checkJob" ? method : `lock ${names++}`;
        await store[method](name, given, () => {}).catch(({ code, message }) => {
          assert(["INVALID_INPUT", "LOST"].includes(code), `${inspect(given)}: ${message}`);
        });
      }
    }
  }
  await store.lock("busy");
  const longest = store.lock("busy", { wait: 2 ** 53 - 1, signal: AbortSignal.timeout(300) });
  await assert.rejects(longest, { name: "TimeoutError" });
});

test("a password is never shown", async (t) => {
  const url = (await database()).replace("postgres@", "postgres:hunter2@");
  const { store } = await site(t, url);
  const grant = await store.lock("a");
  const errors = [open(`${url}_missing`), open(`x${url}`), store.lock("a", url), grant.enter(url)];
  const shown = [store, String(store), grant, fence(url), await Promise.allSettled(errors)];
  assert.doesNotMatch(inspect(shown, { depth: null, showHidden: true }), /hunter2/);
});

test("with no store named, locks work, but jobs and fences on the network are refused", async () => {
  const cwd = project();
  const source = `
    const store = await (await import("fencepost")).open();
    const grant = await store.lock("a");
    await grant.enter("file");
    const uses = [store.once("b", { key: "k" }, () => {}), grant.enter(process.argv[1])];
    for (const { reason } of await Promise.allSettled(uses)) console.log(reason.message);`;
  const args = ["--input-type=module", "--eval", source, await database()];
  const { stdout } = await run(process.execPath, args, { cwd, env: { HOME: cwd } });
  assert.equal(stdout.match(/has no default store/g).length, 2);
});
