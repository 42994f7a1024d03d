import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Worker } from "node:worker_threads";

import { startRedis } from "./servers.js";
import { database, SHORT_TTL, site, states, until, untilWaiting } from "./support.js";

/** No test lasts as long, so a lock that passes on was released. */
const LONG = "{ ttl: 3_600_000 }";

function worker({ folder, url }, source) {
  const prelude = `
    import { parentPort } from "node:worker_threads";
    import { open } from "fencepost";
    const store = await open();`;
  writeFileSync(`${folder}/worker.mjs`, prelude + source);
  return new Worker(`${folder}/worker.mjs`, { env: { FENCEPOST_STORE: url } });
}

describe("the process", { concurrency: true }, () => {
  for (const [how, ending, code] of [
    ["the end of the program", "", 0],
    ["process.exit", "process.exit(3)", 3],
    ["an uncaught error", "setTimeout(() => { throw new Error() })", 1],
    [
      "an exit in a signal's handler",
      `process.on("SIGTERM", () => process.exit(4)).kill(process.pid); await told()`,
      4,
    ],
  ]) {
    test(`${how} releases`, async (t) => {
      const { store, node } = await site(t, await database());
      await node(`
        (await store.lock("a", ${LONG})).signal.onabort = () => {};
        await store.lockAll(["b", "c"], ${LONG});
        ${ending}`).exits(code);
      assert.deepEqual(await store.list(), []);
    });
  }

  test("an exit leaves the queue, and releases only after the program's listeners", async (t) => {
    const { store, node } = await site(t);
    await store.lock("busy");
    const exiting = node(`
      const grant = await store.lock("a", ${LONG});
      store.lock("busy", ${LONG});
      process.on("exit", () => console.log(grant.isHeld()));
      await told();
      process.exit();`);
    await untilWaiting(store);
    exiting.tell();
    assert.equal(await exiting.line(), "true");
    await exiting.exits();
    assert.deepEqual(await states(store), ["holding"]);
  });

  test("a store that goes down loses its locks, and does not hold up an exit", async (t) => {
    const redis = await startRedis();
    const { node } = await site(t, redis.url);
    const holder = node(`
      await store.lock("a", { ...${LONG}, purpose: "efficiency" });
      const grant = await store.lock("b", { ttl: ${SHORT_TTL}, purpose: "efficiency" });
      grant.signal.onabort = () => console.log(grant.signal.reason.code);
      console.log("holding");
      await told();`);
    await holder.line().finally(redis.stop);
    assert.equal(await holder.line(), "LOST");
    holder.tell();
    await holder.exits();
  });

  test("a pending wait keeps the process alive", async (t) => {
    const { store, node } = await site(t);
    const grant = await store.lock("a");
    const waiter = node(`store.lock("a").then(() => console.log("granted"))`);
    await untilWaiting(store);
    await sleep(500);
    await grant.release();
    assert.equal(await waiter.line(), "granted");
    await waiter.exits();
  });

  test("work that waits only for its loss keeps the process alive", async (t) => {
    const { store, node } = await site(t);
    const leader = node(`
      const work = (grant) => new Promise((stop) => { grant.signal.onabort = stop; console.log("leading") });
      await store.withLock("a", { ttl: ${SHORT_TTL} }, work).catch((error) => console.log(error.code));`);
    await leader.line();
    await store.revoke("a");
    assert.equal(await leader.line(), "LOST");
    await leader.exits();
  });

  test("an event loop that is blocked for three leases keeps the lock", async (t) => {
    const { store, node } = await site(t);
    const holder = node(`
      await store.withLock("a", { ttl: ${SHORT_TTL} }, () => {
        console.log("holding");
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ${3 * SHORT_TTL + 100});
      });`);
    await holder.line();
    await store.lock("a");
    await holder.exits();
  });

  test("garbage collection releases no lock", async (t) => {
    const { store, node } = await site(t);
    const holder = node(`
      const registry = new FinalizationRegistry(() => { clearInterval(timer); console.log("collected") });
      await (async () => {
        const own = await open();
        await own.lock("a", { ttl: ${SHORT_TTL} });
        registry.register(own);
      })();
      const timer = setInterval(() => registry && gc(), 100);
      await told();`);
    await holder.line();
    await assert.rejects(store.lock("a", { wait: 2 * SHORT_TTL }), { code: "BUSY" });
    holder.tell();
    await holder.exits();
  });

  test("worker threads exclude each other and the main thread", async (t) => {
    const place = await site(t);
    const count = `
      import { readFile, writeFile } from "node:fs/promises";
      const file = ${JSON.stringify(`${place.folder}/count`)};
      for (let n = 0; n < 10; n++) {
        await store.withLock("count", async () => writeFile(file, (await readFile(file)) + "x"));
      }`;
    const held = await place.store.lock("count");
    const exits = [
      worker(place, count),
      new Worker(`${place.folder}/worker.mjs`, place.options),
    ].map((one) => once(one, "exit"));
    await untilWaiting(place.store, 2);
    writeFileSync(`${place.folder}/count`, "");
    await held.release();
    assert.deepEqual(await Promise.all(exits), [[0], [0]]);
    assert.equal(readFileSync(`${place.folder}/count`).length, 20);
  });

  test("a worker that is terminated releases its own locks, and no others", async (t) => {
    const place = await site(t);
    const own = await place.store.lock("main");
    const thread = worker(
      place,
      `
      await store.lock("worker", ${LONG});
      store.lock("main", ${LONG});
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);`,
    );
    await untilWaiting(place.store);
    await thread.terminate();
    await until(async () => (await place.store.list()).length === 1);
    await own.release();
  });

  test("a worker can be terminated amid its calls, and an exit ends those that are left", async (t) => {
    const { store, node, folder } = await site(t);
    writeFileSync(
      `${folder}/busy.cjs`,
      `
      require("fencepost").open().then((store) => {
        for (let n = 0; n < 8; n++) (async () => {
          for (;;) await store.withLock("lock" + n, ${LONG}, (grant) => {
            require("node:worker_threads").parentPort.postMessage(grant.signal.aborted);
          });
        })();
      });`,
    );
    await node(`
      import { once } from "node:events";
      import { Worker } from "node:worker_threads";
      const start = () => new Worker("./busy.cjs", { execArgv: [] });
      for (let round = 0; round < 8; round++) {
        const thread = start();
        await once(thread, "message");
        await new Promise((go) => setTimeout(go, round * 3));
        await thread.terminate();
      }
      await once(start(), "message");
      process.exit();`).exits();
    assert.deepEqual(await store.list(), []);
  });
});
