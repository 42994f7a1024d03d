import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { describe, test } from "node:test";

import BetterSqlite from "better-sqlite3";

import { fence, open } from "../dist/index.js";
import { SHORT_TTL, site, untilPaused } from "./support.js";

const add = (db) => db.prepare("UPDATE counters SET n = n + 1 WHERE name = 'a'").run();
const addToAll = (db) => db.exec("UPDATE counters SET n = n + 1");
const count = (db) => db.prepare("SELECT sum(n) AS n FROM counters").get().n;
const builtIn = await import("node:sqlite").catch(() => {});

async function guarded(t, Database) {
  const place = await site(t);
  const path = `${place.folder}/app.db`;
  const setup = new Database(path);
  setup.exec(`PRAGMA journal_mode = WAL; CREATE TABLE counters (name TEXT PRIMARY KEY, n INT);
    INSERT INTO counters VALUES ('a', 0), ('b', 0); CREATE TABLE plain (n INT)`);
  setup.close();
  await fence(`sqlite:${path}`).guard("counters", "counter:{name}");
  return { ...place, path, db: new Database(path) };
}

test("the default store can be opened by its path too", async (t) => {
  const { node, options, folder } = await site(t);
  Object.assign(options.env, { XDG_STATE_HOME: folder, FENCEPOST_STORE: "embedded" });
  await node(`await open("sqlite:fencepost/locks.db")`).exits();
});

test("one store's file can be opened many times at once", async (t) => {
  const url = `sqlite:${(await site(t)).folder}/new.db`;
  const [first, ...others] = await Promise.all([url, url, ` ${url}`].map((one) => open(one)));
  await first.lock("a");
  for (const other of others) await assert.rejects(other.lock("a", { wait: 0 }), { code: "BUSY" });
});

for (const [library, imported, Database] of [
  ["better-sqlite3", "Database", BetterSqlite],
  ["node:sqlite", "{ DatabaseSync as Database }", builtIn?.DatabaseSync],
]) {
  describe(library, { concurrency: true, skip: !Database && "needs Node 22.13" }, () => {
    test("a holder that is paused past its lease cannot write, even to a plain table", async (t) => {
      const { store, node, db } = await guarded(t, Database);
      const paused = node(`
        import ${imported} from "${library}";
        const db = new Database("app.db");
        await store.withLock("counter:a", { ttl: ${SHORT_TTL} }, async (grant) => {
          await grant.enter(db);
          process.kill(process.pid, "SIGSTOP");
          await grant.transaction(db, () => db.exec("INSERT INTO plain VALUES (1)"));
        }).catch((error) => console.log(error.code));`);
      await untilPaused(paused);
      await store.withLock("counter:a", (grant) => grant.transaction(db, add));
      paused.kill("SIGCONT");
      assert.equal(await paused.line(), "STALE");
      assert.deepEqual([count(db), db.prepare("SELECT * FROM plain").all()], [1, []]);
    });

    test("it commits or rolls back, and leaves nothing on the connection", async (t) => {
      const { store, db } = await guarded(t, Database);
      const grant = await store.lock("counter:a");
      assert.equal((await grant.transaction(db, add)).changes, 1);
      assert.throws(() => add(db), /ZF002/);
      for (const [work, error] of [
        [() => (add(db), addToAll(db)), { code: "REFUSED" }],
        [() => (add(db), assert.fail("own")), { message: "own" }],
        [() => (add(db), assert.throws(() => addToAll(db))), { code: "OUTCOME_UNKNOWN" }],
        [() => db.exec("COMMIT"), { code: "OUTCOME_UNKNOWN" }],
        [async () => add(db), /must not be async/],
        [() => (add(db), Promise.resolve(db).then(add)), /must not be async/],
      ]) {
        await assert.rejects(grant.transaction(db, work), error);
        assert.throws(() => add(db), /ZF002/);
      }
      assert.equal(count(db), 1);
      await grant.release();
      await store.withLocks(["counter:a", "counter:b"], (set) => set.transaction(db, addToAll));
      assert.equal(count(db), 3);
    });

    test("an open transaction is left alone, and a missing fence is UNFIT", async (t) => {
      const { store, db, path } = await guarded(t, Database);
      const [grant, other] = [await store.lock("counter:a"), new Database(path, { timeout: 0 })];
      await grant.transaction(db, () => {
        assert.rejects(grant.transaction(db, add), /already in a transaction/);
        add(db);
      });
      db.exec("BEGIN; INSERT INTO plain VALUES (1)");
      await assert.rejects(grant.transaction(db, add), /already in a transaction/);
      await assert.rejects(grant.transaction(other, add), { code: "UNREACHABLE" });
      db.exec("COMMIT");
      assert.deepEqual([count(db), db.prepare("SELECT * FROM plain").all().length], [1, 1]);
      await assert.rejects(grant.transaction(new Database(":memory:"), add), { code: "UNFIT" });
    });

    test("the library's own SQLite stays off a file that the program has open", async (t) => {
      const { store, db, path, folder } = await guarded(t, Database);
      const grant = await store.lock("counter:a");
      symlinkSync(path, `${folder}/link`);
      for (const url of [`sqlite:${path}`, ` SQLite3://${folder}/link `, `jdbc:sqlite:${path}`]) {
        await assert.rejects(grant.enter(url), /grant\.transaction\(db/);
        await assert.rejects(fence(url).marks(), /a second copy of SQLite/);
      }
      await assert.rejects(open(`sqlite:${path}`), /a file of its own/);
      db.close();
      await Promise.all(Array.from({ length: 20 }, () => grant.enter(`sqlite:${path}`)));
      assert.equal((await fence(`sqlite:${path}`).marks())[0].token, grant.token);
    });
  });
}
