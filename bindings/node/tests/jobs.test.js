import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { site, TEST_REDIS } from "./support.js";

const never = () => assert.fail("it ran");
const failing = () => Promise.reject(new Error("no mail"));

describe("jobs", { concurrency: true }, () => {
  test("of five starts one runs, and the command sees that", async (t) => {
    const { store, cli } = await site(t);
    const period = { every: "Week", tz: "Europe/Berlin" };
    const start = () => store.once("report", period, () => sleep(50, "sent"));
    const outcomes = await Promise.all(Array.from({ length: 5 }, start));
    const results = outcomes.map((one) => (one.ran ? one.value : one.reason));
    assert.deepEqual(results.toSorted(), ["done", "done", "done", "done", "sent"]);
    const [{ period: week }] = outcomes;
    assert.deepEqual([week.zone, week.start.getUTCDay(), week.key], ["Europe/Berlin", 0, null]);
    await cli("once", "report", "--every", "week", "--", "false");

    const [{ job, latest, lastSuccess, error }] = await store.jobs("rep");
    assert.deepEqual([job, latest.state, latest.pid, error], ["report", "done", process.pid, null]);
    assert.deepEqual([lastSuccess, await store.job("report")], [latest, latest]);
    assert(latest.started <= latest.updated && latest.duration >= 40);
    assert.equal((await store.checkJob("report")).ok, true);
    assert.equal((await store.checkJob("other", { grace: 1000 })).health, "unknown");
    assert.equal((await store.once("report", { ...period, force: true }, () => {})).ran, true);
    assert.equal(await store.clearJob("report"), true);
    assert.equal(await store.job("report"), null);
  });

  test("each way to give a period works", async (t) => {
    const { store } = await site(t);
    for (const period of [{ every: 7_200_000 }, { every: "2h" }, { cron: "0 */2 * * *" }]) {
      const outcome = await store.once(JSON.stringify(period), { ...period, tz: "UTC" }, () => {});
      assert.equal(outcome.period.end - outcome.period.start, 7_200_000);
    }
    await store.once("kept", { key: "v1", keep: 1 }, () => {});
    await sleep(1100);
    assert.equal((await store.once("kept", { key: "v1" }, () => {})).ran, true);
  });

  test("a failure leaves the period due, until its attempts are used up", async (t) => {
    const { store } = await site(t, TEST_REDIS);
    const [options, seen] = [{ key: "v1", attempts: 2 }, []];
    for (let start = 0; start < 2; start++) {
      const attempt = store.once("notes", options, (one) => seen.push(one) && failing());
      await assert.rejects(attempt, /no mail/);
    }
    assert.deepEqual(
      seen.map(({ number }) => number),
      [1, 2],
    );
    assert.equal(seen[0].idempotencyKey, seen[1].idempotencyKey);
    await assert.rejects(store.once("notes", options, never), { code: "EXHAUSTED" });
    assert.deepEqual(
      (await store.jobHistory("notes")).map(({ state }) => state),
      ["failed", "failed"],
    );
    assert.equal((await store.job("notes", { key: "v1" })).number, 2);
    assert.equal(await store.clearJob("notes", { key: "v1" }), true);
    assert.equal((await store.once("notes", options, () => {})).ran, true);
  });

  test("an exit in mid-job is a crash, which onCrash repeats or skips", async (t) => {
    const { store, node } = await site(t);
    for (const key of ["a", "b"]) {
      await node(`await store.once("job", { key: "${key}" }, () => process.exit())`).exits();
    }
    const retried = await store.once(
      "job",
      { key: "a", wait: 0 },
      (attempt) => attempt.followsCrash,
    );
    assert.equal(retried.value, true);
    assert.equal((await store.once("job", { key: "b", onCrash: "skip" }, never)).reason, "skipped");
  });

  test("a job that lost its lock is not done, and one for correctness can fence", async (t) => {
    const { store, folder } = await site(t);
    await assert.rejects(
      store.once("job", { key: "a" }, () => store.revoke("job")),
      { code: "LOST" },
    );
    await store.once("job", { key: "a", purpose: "correctness" }, async (attempt) => {
      await (await attempt.enter(`${folder}/report`)).write(attempt.period.key);
    });
    assert.equal(readFileSync(`${folder}/report`, "utf8"), "a");
  });
});
