import { explain, kindOf, search } from "./search.js";

const PROGRESS_EVERY = 1000;

const [count = 1000, firstSeed = Date.now() % 1e9] = process.argv.slice(2).map(Number);
if (!Number.isSafeInteger(count) || count < 1 || !Number.isSafeInteger(firstSeed)) {
  console.error("Usage: npm run simulate -- [HISTORIES] [FIRST_SEED]");
  process.exit(2);
}

// Most errors in a history are expected, and their stacks are dear.
if (count > 1) Error.stackTraceLimit = 0;

const met = new Map<string, number>();
const seedsByKind = new Map<string, number[]>();
let [played, breaches] = [0, 0];
let last = { played, usage: process.cpuUsage() };
for await (const [seed, breach] of search(firstSeed, count, (kind) => met.set(kind, (met.get(kind) ?? 0) + 1))) {
  if (breach) {
    const seeds = seedsByKind.get(kindOf(breach)) ?? [];
    console.log(`Seed ${seed}: ${seeds.length === 0 ? breach : breach.split("\n")[0]}`);
    seedsByKind.set(kindOf(breach), [...seeds, seed]);
    breaches++;
  }
  if (++played % PROGRESS_EVERY > 0 && played < count) continue;
  const { user, system } = process.cpuUsage(last.usage);
  const cost = `${((user + system) / 1000 / (played - last.played)).toFixed(1)} ms of CPU each`;
  last = { played, usage: process.cpuUsage() };
  console.log(`${played} of ${count} histories, seeds ${firstSeed} to ${seed}: ${breaches} broke a promise; ${cost}`);
}

if (count === 1) console.log(await explain(firstSeed));
else {
  console.log(
    `Met: ${[...met]
      .sort()
      .map(([kind, times]) => `${kind} ${times}`)
      .join(", ")}.`,
  );
  for (const [kind, seeds] of seedsByKind)
    console.log(`${seeds.length} × ${kind}\n    seeds ${seeds.slice(0, 8).join(" ")}`);
  if (breaches > 0) console.log("To shrink one and read its story: npm run simulate -- 1 SEED");
}
process.exit(breaches > 0 ? 1 : 0);
