// One apply in a process of its own, on the built package, so that its peak memory is Drover's alone.
// Usage: fetch.mjs URL CHECKSUM SIZE_IN_MIB
import { mkdtempSync, readdirSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createCluster, memoryStore } from "../../dist/index.js";
import { memoryDriver } from "../../dist/testing.js";

const [url, checksum, sizeMiB] = process.argv.slice(2);
const imageCache = mkdtempSync(join(tmpdir(), "drover-image-cache-"));
const lab = memoryDriver({ fetchImages: true, hosts: [{ name: "a", cpus: 8, memory: "8GiB" }] });
const cluster = createCluster({ drivers: [lab], store: memoryStore(), imageCache });
try {
  const began = performance.now();
  await cluster.apply({ name: "shop", images: { disk: { url, checksum } }, vms: [{ name: "web", image: "disk" }] });
  const seconds = (performance.now() - began) / 1000;
  if (statSync(join(imageCache, readdirSync(imageCache)[0])).size !== sizeMiB * 2 ** 20)
    throw new Error("The image did not arrive whole.");
  console.log(JSON.stringify({ seconds, peakMB: (process.resourceUsage().maxRSS * 1024) / 1e6 }));
} finally {
  await cluster.close();
  rmSync(imageCache, { recursive: true });
}
