import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { after, describe, test } from "node:test";

import mysql from "mysql2/promise";

import { fence } from "../dist/index.js";
import { startMariadb } from "./servers.js";
import { SHORT_TTL, site, untilPaused } from "./support.js";

const ADD = "UPDATE counters SET n = n + 1 WHERE name = 'a'";
const add = (db) => db.query(ADD);

const server = await startMariadb();
let databases = 0;

/** A store, a table beside it, and a pool whose one connection shows anything that is left on it. */
async function unguarded(t) {
  const [name, admin] = [`test${++databases}`, await mysql.createConnection(server.url)];
  await admin.query(`CREATE DATABASE ${name}`);
  await admin.end();
  const place = await site(t, `${server.url}/${name}`);
  const pool = mysql.createPool({ uri: place.url, connectionLimit: 1 });
  t.after(() => pool.end());
  await pool.query("CREATE TABLE counters (name VARCHAR(9) PRIMARY KEY, n INT)");
  await pool.query("INSERT INTO counters VALUES ('a', 0), ('b', 0)");
  const count = async () => Number((await pool.query("SELECT SUM(n) AS n FROM counters"))[0][0].n);
  return { ...place, pool, count };
}

async function guarded(t) {
  const place = await unguarded(t);
  await fence(place.url).guard("counters", "counter:{name}");
  return place;
}

describe("MariaDB as the store and the fence", { concurrency: true }, () => {
  after(server.stop);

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
        import mysql from "mysql2/promise";
        const pool = mysql.createPool(process.env.FENCEPOST_STORE);
        const pause = () => process.kill(process.pid, "SIGSTOP");
        const write = (db) => db.query("UPDATE counters SET n = 100 WHERE name = 'a'");
        await store.withLock("counter:a", { ttl: ${SHORT_TTL} }, async (grant) => { ${work} })
          .catch((error) => console.log(error.code));
        await pool.end();`);
      await untilPaused(paused);
      await store.withLock("counter:a", (grant) => grant.transaction(pool, add));
      paused.kill("SIGCONT");
      assert.equal(await paused.line(), "STALE");
      await paused.exits();
      assert.equal(await count(), 1);
    });
  }

  test("it commits or rolls back, and leaves nothing on a pooled connection", async (t) => {
    const { store, pool, count } = await guarded(t);
    const grant = await store.lock("counter:a");
    assert.equal((await grant.transaction(pool, add))[0].affectedRows, 1);
    await assert.rejects(add(pool), { sqlState: "ZF002" });

    const otherRow = (db) => add(db).then(() => db.query("UPDATE counters SET n = 9"));
    await assert.rejects(
      grant.transaction(pool, otherRow),
      ({ code, cause }) => code === "REFUSED" && cause.sqlState === "ZF002",
    );
    await assert.rejects(add(pool), { sqlState: "ZF002" });
    const committing = (db) => db.query("CREATE TABLE other (n INT)");
    await assert.rejects(grant.transaction(pool, committing), { code: "OUTCOME_UNKNOWN" });
    await assert.rejects(add(pool), { sqlState: "ZF002" });
    assert.equal(await count(), 1);

    await grant.release();
    const set = await store.lockAll(["counter:a", "counter:b"]);
    await set.transaction(pool, { isolation: "read committed" }, otherRow);
    assert.equal(await count(), 18);
  });

  test("a connection works, unless it is in a transaction or takes callbacks", async (t) => {
    const { store, count, url } = await guarded(t);
    const [grant, db] = [await store.lock("counter:a"), await mysql.createConnection(url)];
    t.after(() => db.end());
    const listeners = db.connection.listenerCount("error");
    await grant.transaction(db, add);
    const nested = () => grant.transaction(db, add);
    await assert.rejects(grant.transaction(db, nested), /already in a transaction/);
    await db.beginTransaction();
    await assert.rejects(grant.transaction(db, add), /already in a transaction/);
    await db.rollback();
    await assert.rejects(grant.transaction(db.connection, add), /promise\(\)/);
    assert.deepEqual([await count(), db.connection.listenerCount("error")], [1, listeners]);
  });

  test("a commit whose answer is lost is OUTCOME_UNKNOWN", async (t) => {
    const { store, count, url } = await guarded(t);
    const proxy = createServer((client) => {
      const database = connect(new URL(url).port, "127.0.0.1");
      let isCommitting = false;
      client.on("data", (request) => (isCommitting = request.includes("COMMIT"))).pipe(database);
      database.on("data", (answer) => (isCommitting ? client.end() : client.write(answer)));
    }).listen(0, "127.0.0.1");
    await once(proxy, "listening");
    const pool = mysql.createPool(Object.assign(new URL(url), { port: proxy.address().port }).href);
    t.after(() => pool.end().finally(() => proxy.close()));
    const grant = await store.lock("counter:a");
    await assert.rejects(grant.transaction(pool, add), { code: "OUTCOME_UNKNOWN" });
    assert.equal(await count(), 1);
  });

  test("a table in use can be audited, and guarded for some statements", async (t) => {
    const { store, pool, url } = await unguarded(t);
    const [grant, database] = [await store.lock("a"), fence(url)];
    await assert.rejects(grant.transaction(pool, add), { code: "UNFIT" });
    await database.install();
    assert.deepEqual(await database.guards(), []);
    await database.guard("counters", "counter:{name}", { audit: true });
    await add(pool);
    await database.guard("counters", "counter:{name}", { on: ["DELETE", "update"] });
    assert.deepEqual(await database.guards(), [
      { table: "counters", lock: "counter:{name}", on: ["update", "delete"], audit: false },
    ]);
    await pool.query("INSERT INTO counters VALUES ('c', 0)");
    await assert.rejects(add(pool), { sqlState: "ZF002" });
    for (const on of [[], "select"]) {
      await assert.rejects(database.guard("counters", "a", { on }), RangeError);
    }
    await database.unguard("counters");
    await add(pool);
  });
});
