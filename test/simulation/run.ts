import { search } from "./search.js";

const PER_SEED = 500;

const [count = 1000, firstSeed = Date.now() % 1e9] = process.argv.slice(2).map(Number);
if (!Number.isSafeInteger(count) || count < 1 || !Number.isSafeInteger(firstSeed)) {
  console.error("Usage: npm run simulate -- [HISTORIES] [SEED]");
  process.exit(2);
}

const tally = new Map<string, number>();
for (let played = 0, seed = firstSeed; played < count; seed++) {
  const share = Math.min(PER_SEED, count - played);
  const report = await search(seed, share, (kind) => tally.set(kind, (tally.get(kind) ?? 0) + 1));
  if (report) {
    console.error(report);
    process.exit(1);
  }
  played += share;
  console.log(`${played} of ${count} histories kept every promise (seed ${seed}, ${Math.round(process.uptime())}s)`);
}
console.table(Object.fromEntries([...tally].sort()));
