// Starts the servers, and runs the test files side by side.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync } from "node:fs";

import { startPostgres, startRedis } from "./servers.js";

const named = process.argv.slice(2).map((name) => `${name}.test.js`);
const files = named.length
  ? named
  : readdirSync("tests").filter((file) => file.endsWith(".test.js"));
const [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
const env = { ...process.env, TEST_POSTGRES: postgres.url, TEST_REDIS: redis.url };
const flags = ["--test", "--test-reporter=spec", "--test-concurrency=4", "--test-timeout=300000"];
const tests = spawn(process.execPath, [...flags, ...files], {
  cwd: "tests",
  env,
  stdio: "inherit",
});
const [code] = await once(tests, "exit");
await Promise.all([postgres.stop(), redis.stop()]);
process.exitCode = code ?? 1;
