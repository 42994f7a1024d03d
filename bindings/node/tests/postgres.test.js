import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { describe, test } from "node:test";

import pg from "pg";

import { fence } from "../dist/index.js";
import { database, SHORT_TTL, site, untilPaused } from "./support.js";

const ADD = "UPDATE counters SET n = n + 1 WHERE name = 'a'";

/** A guarded table, and a pool whose one connection shows anything that is left on it. */
async function guarded(t) {
  const place = await site(t, await database());
  const pool = new pg.Pool({ connectionString: place.url, max: 1 });
  t.after(() => pool.end());
  await pool.query("CREATE TABLE counters AS SELECT unnest('{a,b}'::text[]) AS name, 0 AS n");
  await fence(place.url).guard("counters", "counter:{name}");
  const count = async () => (await pool.query("SELECT sum(n)::int AS n FROM counters")).rows[0].n;
  return { ...place, pool, count };
}

describe("fenced transactions", { concurrency: true }, () => {
  for (const [where, work] of [
    [
      "between transactions",
      `await grant.enter(pool); pause(); await grant.transaction(pool, write)`,
    ],
    ["in a transaction", `await grant.transaction(pool, (db) => (pause(), write(db)))`],
    ["before its commit", `await grant.transaction(pool, (db) => write(db).then(pause))`],
  ]) {
    test(`a holder that is paused ${where} cannot write`, async (t) => {
      const { store, node, pool, count } = await guarded(t);
      const paused = node(`
        import pg from "pg";
        const pool = new pg.Pool({ connectionString: process.env.FENCEPOST_STORE, allowExitOnIdle: true });
        const pause = () => process.kill(process.pid, "SIGSTOP");
        const write = (db) => db.query("UPDATE counters SET n = 100 WHERE name = 'a'");
        await store.withLock("counter:a", { ttl: ${SHORT_TTL} }, async (grant) => { ${work} })
          .catch((error) => console.log(error.code));`);
      await untilPaused(paused);
      await store.withLock("counter:a", (grant) => grant.transaction(pool, (db) => db.query(ADD)));
      paused.kill("SIGCONT");
      // A commit that is sent into a connection that has ended gets no answer.
      const codes = where === "before its commit" ? /^(STALE|OUTCOME_UNKNOWN)$/ : /^STALE$/;
      assert.match(await paused.line(), codes);
      await paused.exits();
      assert.equal(await count(), 1);
    });
  }

  test("it commits or rolls back, and leaves nothing on a pooled connection", async (t) => {
    const { store, pool, count, url } = await guarded(t);
    const grant = await store.lock("counter:a");
    assert.equal((await grant.transaction(pool, (db) => db.query(ADD))).rowCount, 1);
    await assert.rejects(pool.query(ADD), { code: "ZF002" });

    const throwing = grant.transaction(pool, (db) =>
      db.query(ADD).then(() => db.query("SELECT 1/0")),
    );
    await assert.rejects(throwing, { code: "22012" });
    const swallowing = (db) => db.query(`${ADD}; SELECT 1/0`).catch(() => {});
    await assert.rejects(grant.transaction(pool, swallowing), /rolled back/);
    const otherRow = grant.transaction(pool, (db) => db.query("UPDATE counters SET n = 9"));
    await assert.rejects(
      otherRow,
      ({ code, cause }) => code === "REFUSED" && cause.code === "ZF002",
    );
    await assert.rejects(pool.query(ADD), { code: "ZF002" });
    assert.equal(await count(), 1);

    const show = (db) => db.query("SHOW transaction_isolation");
    const { rows } = await grant.transaction(pool, { isolation: "SERIALIZABLE" }, show);
    assert.deepEqual(rows, [{ transaction_isolation: "serializable" }]);
    await fence(url).unguard("counters");
    await pool.query(ADD);
  });

  test("a set presents all its locks, and a URL enters too", async (t) => {
    const { store, pool, count, url } = await guarded(t);
    const set = await store.lockAll(["counter:a", "counter:b"]);
    await set.transaction(pool, (db) => db.query("UPDATE counters SET n = 1"));
    await store.revoke("counter:b");
    await store.withLock("counter:b", (grant) => grant.enter(url));
    await assert.rejects(
      set.transaction(pool, () => assert.fail("it ran")),
      { code: "STALE" },
    );
    await assert.rejects(set.get("counter:b").enter(pool), { code: "STALE" });
    assert.equal(await count(), 2);
  });

  test("a client works, whatever its isolation, unless it is in a transaction", async (t) => {
    const { store, count, url } = await guarded(t);
    const [grant, client] = [await store.lock("counter:a"), new pg.Client(url)];
    await client.connect();
    t.after(() => client.end());
    await client.query("SET default_transaction_isolation = serializable");
    const add = () => grant.transaction(client, (db) => db.query(ADD));
    await add();
    await assert.rejects(grant.transaction(client, add), /already in a transaction/);
    await client.query("BEGIN; CREATE TABLE own ()");
    await assert.rejects(add(), /already in a transaction/);
    await client.query("SELECT FROM own; ROLLBACK");
    assert.deepEqual([await count(), client.listenerCount("error")], [1, 0]);
  });

  test("a commit whose answer is lost is OUTCOME_UNKNOWN", async (t) => {
    const { store, count, url } = await guarded(t);
    const viaProxy = new URL(url);
    const proxy = createServer((client) => {
      const server = connect(new URL(url).port, "127.0.0.1");
      client.pipe(server);
      let hasWritten = false;
      server.on("data", (answer) => {
        if (hasWritten && answer.includes("COMMIT")) return client.end();
        hasWritten ||= answer.includes("UPDATE 1");
        client.write(answer);
      });
    }).listen(0, "127.0.0.1");
    t.after(() => proxy.close());
    await once(proxy, "listening");
    viaProxy.port = proxy.address().port;
    const [grant, pool] = [
      await store.lock("counter:a"),
      new pg.Pool({ connectionString: viaProxy.href }),
    ];
    await assert.rejects(
      grant.transaction(pool, (db) => db.query(ADD)),
      { code: "OUTCOME_UNKNOWN" },
    );
    assert.deepEqual([await count(), pool.totalCount], [1, 0]);
  });

  test("a database without a fence is UNFIT", async (t) => {
    const [{ store }, pool] = [await site(t), new pg.Pool({ connectionString: await database() })];
    t.after(() => pool.end());
    const grant = await store.lock("a");
    await assert.rejects(
      grant.transaction(pool, () => assert.fail("it ran")),
      { code: "UNFIT" },
    );
  });
});
