import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { getEventListeners, once } from "node:events";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import pg from "pg";

import { FencepostError } from "../dist/index.js";
import { database, SHORT_TTL, site, states, TEST_REDIS, until, untilWaiting } from "./support.js";

describe("locks", { concurrency: true }, () => {
  test("a lock excludes, is listed, and passes on with a higher token", async (t) => {
    const { store } = await site(t);
    const first = await store.lock("cert:ü", { value: "host a", ttl: 60_000 });
    assert.deepEqual([first.lock, first.ttl, first.isHeld()], ["cert:ü", 60_000, true]);
    assert(first.remaining() > 0 && first.remaining() <= 54_000);
    assert.equal(JSON.parse(JSON.stringify(first)).token, String(first.token));
    assert.equal(await store.check(first.sequencer), true);
    await assert.rejects(store.lock("cert:ü", { wait: 0 }), FencepostError);
    await assert.rejects(store.lock("cert:ü", { wait: 50 }), { code: "BUSY" });

    const waiting = store.lock("cert:ü");
    await untilWaiting(store);
    const [{ state, mode, token, value, pid }] = await store.list("cert:");
    assert.deepEqual(
      [state, mode, token, value, pid],
      ["holding", "exclusive", first.token, "host a", process.pid],
    );
    await first.release();
    await first.release();
    assert((await waiting).token > first.token);
    assert.deepEqual([first.isHeld(), first.signal.aborted], [false, false]);
    assert.equal(await store.check(first.sequencer), false);
  });

  test("withLock gives the result or the error, and releases either way", async (t) => {
    const { store } = await site(t);
    assert.equal(await store.withLock("a", (grant) => grant.lock), "a");
    const own = new Error("own");
    const throwing = store.withLock("a", { wait: 0 }, () => Promise.reject(own));
    await assert.rejects(throwing, (error) => error === own);
    await store.withLock("a", { wait: 0 }, (grant) => grant.release());
    assert.deepEqual(await store.list(), []);
  });

  test("work keeps its caller's async context, and errors its stack", async (t) => {
    const [{ store }, context] = [await site(t), new AsyncLocalStorage()];
    const seen = [1, 2].map((id) =>
      context.run(id, () => store.withLock("a", () => context.getStore())),
    );
    assert.deepEqual(await Promise.all(seen), [1, 2]);
    await store.lock("a");
    const theCaller = async () => void (await store.lock("a", { wait: 0 }));
    await assert.rejects(theCaller(), ({ stack }) => stack.includes("theCaller"));
  });

  test("shared holders and permits hold side by side, up to their limit", async (t) => {
    const { store } = await site(t);
    for (const mode of [{ shared: true }, { permits: 2 }]) {
      const take = () => store.lock(Object.keys(mode)[0], { ...mode, wait: 0 });
      await Promise.all([take(), take()]);
    }
    await assert.rejects(store.lock("shared", { wait: 0 }), { code: "BUSY" });
    await assert.rejects(store.lock("permits", { permits: 2, wait: 0 }), { code: "BUSY" });
    const modes = (await store.list()).map(({ mode, permits }) => `${mode} ${permits}`);
    assert.deepEqual(modes, ["permits 2", "permits 2", "shared null", "shared null"]);
  });

  test("a set holds all or none, and is lost with any one", async (t) => {
    const { store } = await site(t);
    const other = await store.lock("b");
    await assert.rejects(store.lockAll(["b", "a"], { wait: 0 }), { code: "BUSY" });
    assert.deepEqual(await states(store), ["holding"]);
    await other.release();
    const both = store.withLocks(
      ["b", { name: "a", shared: true }],
      { ttl: SHORT_TTL },
      async (set) => {
        assert.deepEqual(
          (await store.list()).map(({ mode }) => mode),
          ["shared", "exclusive"],
        );
        const aborted = once(set.signal, "abort");
        assert.equal((await store.revoke("b", { token: set.get("b").token })).length, 1);
        await aborted;
        assert.equal(set.isHeld(), false);
      },
    );
    await assert.rejects(both, { code: "LOST" });
  });

  test("a signal ends a wait, and leaves no entry", async (t) => {
    const { store } = await site(t);
    await store.lock("b");
    const [controller, reason] = [new AbortController(), new Error("shutting down")];
    const { signal } = controller;
    const waits = [
      ...Array.from({ length: 20 }, () => store.lock("b", { signal })),
      store.lockAll(["a", "b"], { signal }),
      store.acquireDetached("b", { signal }),
      store.election("b").campaign("me", { signal }),
      store.once("b", { key: "k", signal }, () => assert.fail("it ran")),
    ];
    await untilWaiting(store, waits.length);
    assert.equal(getEventListeners(signal, "abort").length, 1);
    controller.abort(reason);
    await Promise.all(waits.map((wait) => assert.rejects(wait, (error) => error === reason)));
    await assert.rejects(store.lock("free", { signal }), (error) => error === reason);
    await store.revoke("b");
    await store.withLocks(["a", "b"], { wait: 20_000 }, async () => {
      assert.deepEqual(await states(store), ["holding", "holding"]);
    });
  });

  test("a signal of null is none, as in fetch", async (t) => {
    const { store } = await site(t);
    assert.equal(await store.withLock("a", { signal: null }, (grant) => grant.isHeld()), true);
  });

  test("an abort that comes just after the grant gives it back", async (t) => {
    const { store, node } = await site(t);
    for (const method of ["lock", "acquireDetached"]) {
      const aborter = node(`
        import { readSync } from "node:fs";
        const controller = new AbortController();
        const wait = store.${method}("a", { signal: controller.signal, ttl: 600_000 });
        readSync(0, Buffer.alloc(1));
        controller.abort();
        console.log(await wait.catch((error) => error.name));
        await told();`);
      await until(async () => (await store.list())[0]?.leaseLeft > 60_000);
      aborter.tell();
      assert.equal(await aborter.line(), "AbortError");
      await store.withLock("a", { wait: 20_000 }, () => {});
    }
  });

  test("a loss aborts the grant's signal, and the block ends with LOST", async (t) => {
    const { store } = await site(t);
    const sleeping = store.withLock("a", { ttl: SHORT_TTL }, async ({ signal, token }) => {
      assert.deepEqual(await store.revoke("a", { token: token + 1n }), []);
      assert.equal((await store.revoke("a"))[0].token, token);
      await sleep(100_000, null, { signal });
    });
    await assert.rejects(sleeping, { code: "LOST", message: /revoked/ });
    const unaware = store.withLock("a", () => store.revoke("a"));
    await assert.rejects(unaware, { code: "LOST" });
  });

  test("maxHold ends a grant, and lockDelay keeps the next one out", async (t) => {
    const { store } = await site(t);
    const hanging = store.withLock(
      "a",
      { maxHold: 200 },
      ({ signal }) => signal.aborted || once(signal, "abort"),
    );
    await assert.rejects(hanging, { code: "LOST" });
    await store.lock("a", { lockDelay: 60_000 });
    await store.revoke("a");
    assert.deepEqual(await states(store), ["delaying"]);
  });

  test("an election names its leader, and an observer follows it", async (t) => {
    const { store } = await site(t);
    const [election, controller] = [store.election("scheduler"), new AbortController()];
    const changes = election.observe({ signal: controller.signal });
    assert.equal((await changes.next()).value, null);
    const first = await election.campaign("a:80");
    assert.equal((await changes.next()).value.token, first.token);
    const standby = election.campaign("b:80");
    await untilWaiting(store);
    assert.equal((await election.leader()).value, "a:80");
    await first.release();
    await standby;
    assert.equal((await changes.next()).value.value, "b:80");
    const next = changes.next();
    controller.abort();
    await assert.rejects(next, { name: "AbortError" });
  });

  test("a detached grant outlives its process, and the command can release it", async (t) => {
    const { store, node, cli } = await site(t);
    const acquirer = node(
      `console.log((await store.acquireDetached("a", { ttl: 600_000 })).handle)`,
    );
    const handle = await acquirer.line();
    await acquirer.exits();
    await store.renew(handle);
    await cli("release", handle);
    await assert.rejects(store.renew(handle), { code: "LOST" });
    const newer = await store.acquireDetached("a", { wait: 0 });
    await assert.rejects(store.release(handle), { code: "LOST" });
    assert.equal(await store.check(newer.sequencer), true);
    await store.release(newer.handle);
    assert.deepEqual(await store.list(), []);
  });

  test("close ends waits and later calls, and leaves held locks held", async (t) => {
    const { store, cli } = await site(t);
    const grant = await store.lock("a");
    const waiting = assert.rejects(store.lock("a"), { code: "CLOSED" });
    await untilWaiting(store);
    await store.close();
    await waiting;
    await assert.rejects(store.list(), { code: "CLOSED" });
    await assert.rejects(store.lock("b"), { code: "CLOSED" });
    await assert.rejects(cli("run", "-n", "a", "--", "true"), { code: 75 });
    await grant.release();
    await cli("run", "-w", "20", "a", "--", "true");
  });

  test("Redis serves efficiency, and says how to ask for that", async (t) => {
    const { store } = await site(t, TEST_REDIS);
    await assert.rejects(store.lock("a"), { code: "UNFIT", message: /{ purpose: "efficiency" }/ });
    await store.withLock("a", { purpose: "efficiency" }, async (grant) => {
      assert.deepEqual([grant.token, grant.sequencer], [undefined, undefined]);
      await assert.rejects(grant.enter("cert.pem"), TypeError);
      await assert.rejects(store.lock("a", { purpose: "efficiency", wait: 0 }), { code: "BUSY" });
    });
  });

  test("2,000 locks share a few connections to Postgres", async (t) => {
    const { store, url } = await site(t, await database());
    const grants = await Promise.all(
      Array.from({ length: 2000 }, (_, n) => store.lock(`row:${n}`)),
    );
    assert.equal((await store.list("row:")).length, 2000);
    const client = new pg.Client(url);
    await client.connect();
    const { rowCount } = await client.query(
      "SELECT FROM pg_stat_activity WHERE datname = current_database()",
    );
    await client.end();
    assert(rowCount <= 6, `${rowCount} connections`);
    await Promise.all(grants.map((grant) => grant.release()));
    assert.deepEqual(await store.list(), []);
  });
});
