import assert from "node:assert/strict";
import { after, describe, test } from "node:test";

import { startKubernetes } from "./servers.js";
import { site, states, until } from "./support.js";

const server = await startKubernetes();

// The tests share one namespace, so each has its own names.
describe("Kubernetes as the store", { concurrency: true }, () => {
  after(server.stop);

  test("a lock excludes another process, which is listed and gets a higher token", async (t) => {
    const { store, node } = await site(t, server.url);
    const first = await store.lock("cert");
    const other = node(`
      await store.lock("cert", { wait: 0 }).catch((error) => console.log(error.code));
      await store.withLock("cert", (grant) => console.log(String(grant.token)));`);
    assert.equal(await other.line(), "BUSY");
    await until(async () => (await states(store, "cert")).includes("waiting"));
    const [holder, waiter] = await store.list("cert");
    assert.deepEqual([holder.token, holder.pid, waiter.pid], [first.token, process.pid, other.pid]);

    await first.release();
    assert(BigInt(await other.line()) > first.token);
    await other.exits();
    assert.deepEqual(await store.list("cert"), []);
  });

  test("of three starts of a job one runs", async (t) => {
    const start = async () => {
      const { store } = await site(t, server.url);
      return store.once("report", { key: "v1" }, () => "sent");
    };
    const outcomes = await Promise.all(Array.from({ length: 3 }, start));
    const results = outcomes.map((one) => (one.ran ? one.value : one.reason));
    assert.deepEqual(results.toSorted(), ["done", "done", "sent"]);
  });

  test("a standby takes over from a leader that steps down", async (t) => {
    const [{ store }, { store: second }] = [await site(t, server.url), await site(t, server.url)];
    const [one, other] = [store.election("scheduler"), second.election("scheduler")];
    const first = await one.campaign("a:80");
    const standby = other.campaign("b:80");
    await until(async () => (await states(store, "scheduler")).includes("waiting"));
    assert.equal((await other.leader()).value, "a:80");

    await first.release();
    const next = await standby;
    const { value, token } = await one.leader();
    assert.deepEqual([value, token], ["b:80", next.token]);
    assert(next.token > first.token);
    await next.release();
    assert.equal(await one.leader(), null);
  });
});
