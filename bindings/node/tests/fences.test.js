import assert from "node:assert/strict";
import { once } from "node:events";
import { createReadStream, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { describe, test } from "node:test";
import { pathToFileURL } from "node:url";

import { fence } from "../dist/index.js";
import { freePort } from "./servers.js";
import { child, COMMAND, SHORT_TTL, site, until, untilPaused } from "./support.js";

const read = (path) => readFileSync(path, "utf8");

describe("fences", { concurrency: true }, () => {
  test("a holder that is paused past its lease cannot overwrite a file", async (t) => {
    const { store, node, folder } = await site(t);
    const paused = node(`
      await store.withLock("cert", { ttl: ${SHORT_TTL} }, async (grant) => {
        const file = await grant.enter("cert.pem");
        await file.write("first");
        process.kill(process.pid, "SIGSTOP");
        console.log(grant.isHeld(), grant.signal.reason.code);
        await file.write("stale").catch((error) => console.log(error.code));
      }).catch((error) => console.log(error.code));`);
    await untilPaused(paused);
    await store.withLock("cert", async (grant) => {
      const file = await grant.enter(`${folder}/cert.pem`);
      await file.write(`${read(`${folder}/cert.pem`)}, second`);
    });
    paused.kill("SIGCONT");
    const said = [await paused.line(), await paused.line(), await paused.line()];
    assert.deepEqual(said, ["false LOST", "STALE", "LOST"]);
    assert.equal(read(`${folder}/cert.pem`), "first, second");
  });

  test("a write takes text, bytes, a stream, a file or a directory", async (t) => {
    const { store, folder } = await site(t);
    const [grant, path] = [await store.lock("a"), `${folder}/data`];
    const file = await grant.enter(pathToFileURL(path));
    const bytes = new TextEncoder().encode("..bytes..");
    const writing = file.write(bytes.subarray(2, 7));
    bytes.fill(0);
    await writing;
    assert.deepEqual([read(path), statSync(path).mode & 0o777], ["bytes", 0o600]);
    await file.write("", { mode: 0o644 });
    assert.deepEqual([read(path), statSync(path).mode & 0o777], ["", 0o644]);

    const large = "0123456789".repeat(300_000);
    mkdirSync(`${folder}/source`);
    writeFileSync(`${folder}/source/large`, large);
    await file.write(createReadStream(`${folder}/source/large`));
    assert(read(path) === large);
    await (await grant.enter(`${folder}/tree`)).copyFrom(`${folder}/source`);
    assert(read(`${folder}/tree/large`) === large);
  });

  test("a stream that fails, or is cut off by an exit, publishes nothing", async (t) => {
    const { store, folder, node } = await site(t);
    const grant = await store.lock("a");
    const file = await grant.enter(`${folder}/data`);
    await file.write("whole");
    async function* failing() {
      yield "half";
      throw new Error("the source died");
    }
    await assert.rejects(file.write(failing()), /the source died/);
    await assert.rejects(file.write(createReadStream(`${folder}/missing`)), { code: "ENOENT" });
    await grant.release();
    await node(`
      const file = await (await store.lock("a")).enter("data");
      await file.write((async function* () { yield "half".repeat(200_000); process.exit() })());`).exits();
    assert.equal(read(`${folder}/data`), "whole");

    async function* stalled() {
      yield "half";
      await new Promise(() => {});
    }
    await assert.rejects(file.write(stalled()), { code: "STALE" });
  });

  test("a read gives nothing, bytes or text, until a newer grant enters", async (t) => {
    const { store, folder } = await site(t, "memory:");
    const enter = () => store.withLock("a", (grant) => grant.enter(`${folder}/data`));
    const file = await enter();
    assert.deepEqual([await file.read(), await file.read("utf8")], [null, null]);
    await file.write("");
    assert.deepEqual([await file.read(), await file.read("utf8")], [Buffer.of(), ""]);
    await file.write(Buffer.of(0, 255));
    assert.deepEqual([await file.read(), await file.read("hex")], [Buffer.of(0, 255), "00ff"]);
    await assert.rejects(file.read("klingon"), RangeError);
    await assert.rejects(file.write("", { contentType: "text/plain" }), RangeError);
    await assert.rejects(fence(`${folder}/data`).guards(), RangeError);
    await enter();
    await assert.rejects(file.read(), { code: "STALE" });
  });

  test("a relative path stays the same file after a change of directory", async (t) => {
    const { node, folder } = await site(t);
    await node(`
      const file = await (await store.lock("a")).enter("data");
      process.chdir("node_modules");
      await file.write("here");`).exits();
    assert.equal(read(`${folder}/data`), "here");
  });

  test("a fence shows its mark, resumes only the mark, and can be handed to another store", async (t) => {
    const [{ store, folder }, other] = [await site(t), await site(t)];
    const [target, grant] = [fence(`${folder}/data`), await store.lock("a")];
    await target.probe();
    assert.deepEqual([await target.marks(), await target.warnings()], [[], []]);
    await assert.rejects(target.resume(grant.sequencer), { code: "REFUSED" });
    await target.enter(grant.sequencer);
    await (await target.resume(grant.sequencer)).write("resumed");
    const [{ lock, token }] = await target.marks();
    assert.deepEqual([lock, token], ["a", grant.token]);

    const foreign = await other.store.lock("a");
    await assert.rejects(target.enter(foreign.sequencer), { code: "REFUSED" });
    await target.reset(other.store);
    await target.enter(foreign.sequencer);
  });

  test("a gate refuses the requests of a holder that was replaced", async (t) => {
    const { store, options } = await site(t);
    const service = createServer((_, response) => response.end()).listen(0, "127.0.0.1");
    t.after(() => service.close());
    await once(service, "listening");
    const address = `127.0.0.1:${await freePort()}`;
    const flags = `--listen ${address} --upstream http://127.0.0.1:${service.address().port}`;
    child(t, COMMAND, `gate ${flags} --lock a --state gate.json`.split(" "), options);
    const gate = new URL(`http://${address}`);
    await until(() => fetch(gate).catch(() => false));

    const enter = () => store.withLock("a", (grant) => grant.enter(gate));
    const [older, newer] = [await enter(), await enter()];
    const put = async ({ sequencer }) =>
      (await fetch(gate, { method: "PUT", headers: { "Fencepost-Sequencer": sequencer } })).status;
    assert.deepEqual([await put(older), await put(newer)], [412, 200]);
  });
});
