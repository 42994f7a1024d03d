import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { database, PACKAGE, run, site } from "./support.js";

/** Checks the types of a page's examples, and runs them as one program. */
async function runExamples(t, page) {
  const { folder, options, url, store } = await site(t, await database());
  const blocks = readFileSync(`${PACKAGE}/${page}`, "utf8").matchAll(/^```js\n(.*?)^```/gms);
  writeFileSync(`${folder}/page.mts`, Array.from(blocks, ([, code]) => code).join(""));
  const flags = "--strict --skipLibCheck --target es2022 --module node20 --types node page.mts";
  await run(`${PACKAGE}/node_modules/.bin/tsc`, flags.split(" "), options);
  options.env.DATABASE_URL = url;
  const { stdout } = await run(process.execPath, ["page.mjs"], options);
  return { stdout, store, cert: readFileSync(`${folder}/cert.pem`, "utf8") };
}

test("the guide's examples work", async (t) => {
  const { stdout, store, cert } = await runExamples(t, "../../docs/guides/node.md");
  assert.equal(stdout, "sent 1\n10.0.0.7:8080\n");
  assert.match(cert, /^issued under token \d+$/);
  assert.deepEqual(await store.list(), []);
});

test("the package's own example works", async (t) => {
  assert.equal((await runExamples(t, "README.md")).cert, "the new certificate");
});

test("the example in the project's README works", async (t) => {
  assert.equal((await runExamples(t, "../../README.md")).cert, "fresh");
});
