// One client on Redis beside the redlock package, the import time, and the package's size.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { parseArgs } from "node:util";

import Redis from "ioredis";
import Redlock from "redlock";

import { open } from "../dist/index.js";
import { startRedis } from "./servers.js";

const TTL = 30_000;
const options = {
  rounds: { type: "string", default: "9" },
  seconds: { type: "string", default: "2" },
};
const [rounds, seconds] = ["rounds", "seconds"].map((name) =>
  Number(parseArgs({ options }).values[name]),
);
assert(rounds >= 1 && seconds > 0, "--rounds and --seconds are numbers above 0");

async function cyclesPerSecond(cycle) {
  const began = performance.now();
  let cycles = 0;
  for (; performance.now() - began < seconds * 1000; cycles++) await cycle();
  return (cycles * 1000) / (performance.now() - began);
}

function importMillis(...names) {
  const imports = names.map((name) => `require("${name}");`).join("");
  const source = `const began = performance.now(); ${imports} performance.now() - began`;
  return Number(execFileSync(process.execPath, ["--print", source]));
}

/** Measures both in each round, in a random order. */
async function compare(what, digits, ours, theirs) {
  const results = [];
  await ours();
  await theirs();
  for (let round = 0; round < rounds; round++) {
    const pair = [];
    for (const side of Math.random() < 0.5 ? [0, 1] : [1, 0])
      pair[side] = await [ours, theirs][side]();
    results.push([...pair, pair[0] / pair[1]]);
  }
  const cells = [digits, digits, 2].map((decimals, column) => {
    const sorted = results.map((result) => result[column]).sort((a, b) => a - b);
    const [median, lowest, highest] = [sorted.length >> 1, 0, -1].map((at) =>
      sorted.at(at).toFixed(decimals),
    );
    return `${median} (${lowest} to ${highest})`;
  });
  console.log(`| ${what} | ${cells.join(" | ")} |`);
}

const server = await startRedis();
const [store, client] = [await open(server.url), new Redis(server.url)];
const redlock = new Redlock([client], { retryCount: 0 });

console.log(`Node ${process.version}; the median and range of ${rounds} rounds\n`);
console.log("| Work | Fencepost | redlock on ioredis | Fencepost ÷ this |\n|---|---|---|---|");
await compare(
  "Acquire and release on Redis, a second",
  0,
  () =>
    cyclesPerSecond(async () =>
      (await store.lock("ours", { purpose: "efficiency", ttl: TTL })).release(),
    ),
  () => cyclesPerSecond(async () => (await redlock.lock("theirs", TTL)).unlock()),
);
await Promise.all([store.close(), client.quit()]);
await server.stop();
await compare(
  "Import, ms",
  1,
  () => importMillis("fencepost"),
  () => importMillis("redlock", "ioredis"),
);

const packed = JSON.parse(execFileSync("npm", ["pack", "--dry-run", "--ignore-scripts", "--json"]));
const [{ size, unpackedSize }] = Object.values(packed);
console.log(
  `\nThe tarball has ${(size / 1e6).toFixed(1)} MB, and unpacks to ${(unpackedSize / 1e6).toFixed(1)} MB.`,
);
