// What the published types accept and refuse. It is compiled, and never run.

import Sqlite from "better-sqlite3";
import mysql from "mysql2/promise";
import pg from "pg";

import { open, type Grant } from "../../dist/index.js";

const [store, pool] = [await open(), new pg.Pool()];

await using grant = await store.lock("a", { ttl: undefined });
grant satisfies Grant;
grant.token satisfies bigint;
(await store.withLock("a", async (held) => held.sequencer)) satisfies string;
(await store.withLocks(["a", { name: "b", shared: true }], { wait: 0 }, () => 1)) satisfies number;
(await grant.transaction(pool, (db) => db.query<{ n: number }>(""))).rows[0]!.n satisfies number;
await grant.transaction(
  new pg.Client(),
  { isolation: "serializable" },
  (db) => db satisfies pg.Client,
);
await grant.transaction(await pool.connect(), (db) => db satisfies pg.PoolClient);
await grant.enter(pool);
await grant.transaction(mysql.createPool(""), (db) => db satisfies mysql.PoolConnection);
await grant.transaction(await mysql.createConnection(""), (db) => db satisfies mysql.Connection);
(await grant.transaction(new Sqlite(), (db) => db.prepare("").run())).changes satisfies number;
(await (await grant.enter("a")).read("utf8")) satisfies string | null;
(await (await grant.enter("a")).read()) satisfies Buffer | null;
for await (const leader of store.election("a").observe())
  leader?.token satisfies bigint | null | undefined;

const outcome = await store.once(
  "a",
  { key: "k", purpose: "correctness" },
  (attempt) => attempt.token,
);
if (outcome.ran) outcome.value satisfies bigint;

const loose = await store.lock("a", { purpose: "efficiency" });
loose.token satisfies undefined;
// @ts-expect-error A lock for efficiency has no token to fence with.
await loose.enter("cert.pem");
// @ts-expect-error A job is for efficiency by default.
await store.once("a", { every: "day" }, (attempt) => attempt.transaction(pool, () => {}));
// @ts-expect-error A duration is a number.
await store.lock("a", { ttl: "30s" });
// @ts-expect-error It is no database.
await grant.transaction({}, () => {});
// @ts-expect-error The connection has a type.
await grant.transaction(pool, (db) => db.execute(""));
// @ts-expect-error The package's own members are hidden.
store.call("close");
