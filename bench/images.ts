// The peak memory of fetching a small and a large image, in each kind of archive. Needs root, to install the packers.
import { execFile } from "node:child_process";
import { once } from "node:events";
import { createReadStream, mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { installPackages } from "../test/lab/install.js";
import { type Figure, report } from "./report.js";

const [SMALL_MIB, LARGE_MIB] = [512, 4096];
const PACKERS = { plain: "cat", gzip: "gzip -1", xz: "xz -0 -T0", zstd: "zstd -q" };
const MOST_GROWTH = 1.25;

const run = promisify(execFile);
await installPackages(["xz-utils", "zstd"]);
await run("npm", ["run", "build"]);
const folder = mkdtempSync(join(tmpdir(), "drover-images-"));
const file = join(folder, "image");
const server = createServer((_, response) => createReadStream(file).pipe(response)).listen(0, "127.0.0.1");
await once(server, "listening");
const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/image`;

/** Like a raw cloud image, it is mostly empty: each 64 MiB start with 2 MiB of noise. */
async function measure(packer: string, sizeMiB: number): Promise<{ peakMB: number; seconds: number }> {
  const image = `for i in $(seq ${sizeMiB / 64}); do echo disk; head -c 2097147 /dev/urandom; head -c 62M /dev/zero; done`;
  const { stdout: digest } = await run("bash", ["-c", `${image} | ${packer} | tee ${file} | sha256sum`]);
  const checksum = `sha256:${digest.slice(0, 64)}`;
  const { stdout } = await run(process.execPath, ["bench/images/fetch.mjs", url, checksum, String(sizeMiB)]);
  return JSON.parse(stdout);
}

try {
  const figures: Figure[] = [];
  for (const [kind, packer] of Object.entries(PACKERS)) {
    const [small, large] = [await measure(packer, SMALL_MIB), await measure(packer, LARGE_MIB)];
    figures.push({
      figure: `${kind}: peak memory for ${SMALL_MIB} and ${LARGE_MIB} MiB`,
      measured: `${small.peakMB.toFixed(0)} and ${large.peakMB.toFixed(0)} MB (the larger in ${large.seconds.toFixed(0)} s)`,
      target: `at most ${MOST_GROWTH}×`,
      met: large.peakMB <= MOST_GROWTH * small.peakMB,
    });
  }
  report(figures);
} finally {
  server.close();
  rmSync(folder, { recursive: true });
}
