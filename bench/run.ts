// `npm run bench` runs every benchmark; `npm run bench -- scale tunnel` runs those named.
// `--packing FOLDER` says where the bin-packing instances are. docs/benchmarks.md has the methods.
import { spawnSync } from "node:child_process";
import { cpus, totalmem } from "node:os";
import { parseArgs } from "node:util";

const TOPICS = [
  "scale",
  "reads",
  "rollout",
  "placement",
  "resilience",
  "packing",
  "allocation",
  "images",
  "tunnel",
  "libvirt",
  "libvirt-failover",
  "proxmox",
  "openstack",
];

const { values, positionals } = parseArgs({ options: { packing: { type: "string" } }, allowPositionals: true });
const unknown = positionals.filter((topic) => !TOPICS.includes(topic));
if (unknown.length > 0)
  throw new Error(`There is no benchmark ${unknown.join(", ")}. Choose from: ${TOPICS.join(", ")}.`);

console.log(`${cpus().length} × ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}`);
const failed: string[] = [];
for (const topic of positionals.length > 0 ? positionals : TOPICS) {
  console.log(`\n== ${topic}`);
  if (topic === "packing" && values.packing === undefined) {
    console.log("Not run: give the folder of instances with --packing.");
    continue;
  }
  const args = ["--import", "tsx", `bench/${topic}.ts`, ...(topic === "packing" ? [values.packing ?? ""] : [])];
  if (spawnSync(process.execPath, args, { stdio: "inherit" }).status !== 0) failed.push(topic);
}
if (failed.length > 0) console.log(`\nFailed or missed a target: ${failed.join(", ")}`);
process.exitCode = failed.length > 0 ? 1 : 0;
