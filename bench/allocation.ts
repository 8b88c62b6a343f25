// Allocations a second on each store, and how their cost grows. S3 and PostgreSQL run on loopback, which needs root.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createRegistry, fileStore, memoryStore, type Pool, type Store } from "../src/identity/index.js";
import { postgresStore } from "../src/identity/stores/postgres/index.js";
import { s3Store } from "../src/identity/stores/s3/index.js";
import { startMinio } from "../test/lab/stores/minio.js";
import { startPostgres } from "../test/lab/stores/postgres.js";
import { median } from "./measure.js";
import { type Figure, report } from "./report.js";

type Mode = "at once" | "one by one";

const WIDE: Pool = { cidr: "198.18.0.0/16" };
const rows: Figure[] = [];

/** Milliseconds to allocate `count` keys in an empty store. */
async function time(store: Store, count: number, mode: Mode, pool = WIDE): Promise<number> {
  const begun = performance.now();
  const registry = createRegistry({ store, pools: { pool } });
  const keys = Array.from({ length: count }, (_, index) => `vm-${index}`);
  const values = mode === "at once" ? await Promise.all(keys.map((key) => registry.allocate("pool", key))) : [];
  if (mode === "one by one") for (const key of keys) values.push(await registry.allocate("pool", key));
  const tookMs = performance.now() - begun;
  await store.close?.();
  if (new Set(values).size !== count) throw new Error("Two keys got one value.");
  return tookMs;
}

function judge(figure: string, ratio: number, limit: number, target = `at most ${limit}x`): void {
  rows.push({ figure, measured: `${ratio.toFixed(2)}x`, target, met: ratio <= limit });
}

async function measure(name: string, makeStore: () => Store, modes: Mode[], rounds = 1): Promise<void> {
  await time(makeStore(), 300, "at once");
  for (const mode of modes) {
    const [small, large]: [number[], number[]] = [[], []];
    for (let round = 0; round < rounds; round++) {
      small.push(await time(makeStore(), 1000, mode));
      large.push(await time(makeStore(), 10_000, mode));
    }
    const rate = `${Math.round(10_000_000 / median(large))} a second`;
    rows.push({ figure: `${name}: 10,000 ${mode}`, measured: rate });
    judge(`${name}: 10,000 against 1,000 ${mode}`, median(large) / median(small), 15);
  }
}

async function measureRate(name: string, makeStore: () => Store, count: number, mode: Mode): Promise<void> {
  await time(makeStore(), 50, "at once");
  const rate = `${Math.round((count * 1000) / (await time(makeStore(), count, mode)))} a second`;
  rows.push({ figure: `${name}: ${count.toLocaleString("en")} ${mode}`, measured: rate });
}

async function compareSubnets(name: string, makeStore: () => Store, rounds: number): Promise<void> {
  const ratios: number[] = [];
  for (let round = 0; round < rounds; round++) {
    const v4 = await time(makeStore(), 250, "one by one", { cidr: "192.0.2.0/24" });
    ratios.push((await time(makeStore(), 250, "one by one", { cidr: "2001:db8::/64" })) / v4);
  }
  judge(`${name}: an IPv6 /64 against a /24`, median(ratios), 1.1, "1x, within 10% for noise");
}

const folder = mkdtempSync(join(tmpdir(), "drover-bench-"));
const stops: (() => unknown)[] = [() => rmSync(folder, { recursive: true })];
let made = 0;
try {
  await measure("memory", memoryStore, ["at once", "one by one"], 5);
  await compareSubnets("memory", memoryStore, 101);

  const onDisk = (): Store => fileStore(join(folder, String(made++)));
  await measure("file", onDisk, ["at once"]);
  await measureRate("file", onDisk, 1000, "one by one");
  await compareSubnets("file", onDisk, 7);

  const postgres = await startPostgres();
  stops.push(postgres.stop);
  const inTable = (): Store => postgresStore({ ...postgres.address, table: `t${made++}` });
  await measure("PostgreSQL", inTable, ["at once"]);
  await measureRate("PostgreSQL", inTable, 500, "one by one");

  const { stop, ...minio } = await startMinio();
  stops.push(stop);
  const inBucket = (): Store => s3Store({ ...minio, prefix: String(made++) });
  await measure("S3 (MinIO)", inBucket, ["at once"]);
  await measureRate("S3 (MinIO)", inBucket, 200, "one by one");
} finally {
  for (const stop of stops) await stop();
}
report(rows);
