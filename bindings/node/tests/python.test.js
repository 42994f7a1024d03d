import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { child, COMMAND, database, PACKAGE, run, site, TEST_REDIS, until } from "./support.js";

const ROUNDS = 5;
const PYTHONPATH = (await run(`${PACKAGE}/../python/stage`, [dirname(COMMAND)])).stdout.trim();

/** Python, Node and the command, each of which can run its own code under the lock "a". */
async function contenders(t, url, purpose) {
  const { store, options, folder } = await site(t, url);
  options.env.PYTHONPATH = PYTHONPATH;
  const python = (body, wait = "None", rounds = 1) => {
    const source = `
import fencepost, pathlib, sys, time
store, file = fencepost.open(), pathlib.Path("file")
try:
    for _ in range(${rounds}):
        with store.lock("a", purpose="${purpose}", wait=${wait}): ${body}
except fencepost.Busy:
    sys.exit(75)`;
    return child(t, "python3", ["-u", "-c", source], options);
  };
  const command = (line, ...flags) =>
    child(t, COMMAND, ["run", "--for", purpose, ...flags, "a", "--", "sh", "-c", line], options);
  const node = (work, wait) => store.withLock("a", { purpose, wait }, work);
  return { python, command, node, store, file: `${folder}/file` };
}

describe("Python, Node and the command", { concurrency: true }, () => {
  for (const [name, url, purpose] of [
    ["SQLite", () => undefined, "correctness"],
    ["Postgres", database, "correctness"],
    ["Redis", () => `${TEST_REDIS}/1`, "efficiency"],
  ]) {
    test(`exclude one another on ${name}`, async (t) => {
      const { python, command, node, store, file } = await contenders(t, await url(), purpose);
      const isBusy = {
        python: () => python("pass", 0).exits(75),
        command: () => command("true", "-n").exits(75),
        node: () => assert.rejects(node(assert.fail, 0), { code: "BUSY" }),
      };
      const eachIsBusy = () => Promise.all(Object.values(isBusy).map((check) => check()));
      await node(eachIsBusy);
      for (const start of [() => python("print(); input()"), () => command("echo; read line")]) {
        const holder = start();
        await holder.line();
        await eachIsBusy();
        holder.tell();
        await holder.exits();
      }

      // Each reads, pauses and writes, so an overlap loses a letter.
      writeFileSync(file, "");
      const repeat = (start) => Array.from({ length: ROUNDS }, start);
      const writers = await node(async () => {
        const started = [
          python(
            `old = file.read_text(); time.sleep(0.02); file.write_text(old + "p")`,
            "None",
            ROUNDS,
          ).exits(),
          ...repeat(() => command("old=$(cat file); sleep 0.02; printf %sc $old > file").exits()),
          ...repeat(() =>
            node(async () => writeFile(file, `${await sleep(20, await readFile(file))}n`)),
          ),
        ];
        // Redis lists no waiters.
        if (name !== "Redis")
          await until(async () => (await store.list()).length === 1 + started.length);
        return started;
      });
      await Promise.all(writers);
      const expected = [..."cnp"].map((letter) => letter.repeat(ROUNDS)).join("");
      assert.equal([...readFileSync(file, "utf8")].toSorted().join(""), expected);
    });
  }
});
