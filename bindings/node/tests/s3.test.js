import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { test } from "node:test";

import { startMinio } from "./servers.js";
import { run, site } from "./support.js";

test("a bucket is both the store and the fence", async (t) => {
  const server = await startMinio();
  t.after(server.stop);
  const { store } = await site(t, server.url("locks"));
  const enter = (grant) => grant.enter(server.url("state"));

  const older = await store.withLock("state", enter);
  assert.equal(await older.read(), null);
  await older.write("first", { contentType: "text/x-state" });
  await store.withLock("state", async (grant) => {
    await assert.rejects(store.lock("state", { wait: 0 }), { code: "BUSY" });
    const newer = await enter(grant);
    await newer.write(Readable.from([await newer.read(), ", second"]));
  });
  await assert.rejects(older.write("stale"), { code: "STALE" });
  await assert.rejects(older.read(), { code: "STALE" });

  const flags = "-q -sf --noproxy * --aws-sigv4 aws:amz:us-east-1:s3 -u tester:open-sesame";
  const args = flags.split(" ").concat("-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD");
  args.push("-w", " as %{content_type}", `${server.endpoint}/locks/state`);
  const { stdout } = await run("curl", args);
  assert.equal(stdout, "first, second as text/x-state");
});
