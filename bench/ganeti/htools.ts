import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Move, Snapshot } from "drover/placement";

const GROUP_UUID = "00000000-0000-0000-0000-000000000001";
const NO_NODE_MEMORY = "--static-kvm-node-memory=0";
const POLICY = "1024,1,1024,1,1,0|1,1,1,1,1,0;16777216,4096,1073741824,16,8,12|sharedfile|1.0|32.0";

/** The text backend of htools(1). Storage is shared and a group is an exclusion tag, so only memory, vCPUs and groups count. */
function toText({ hosts, vms }: Snapshot): string {
  const nodes = hosts.map(({ name, cpus, memoryMiB, diskGiB }, index) => {
    const free = vms.reduce((rest, vm) => rest - (vm.host === name ? vm.memoryMiB : 0), memoryMiB);
    const disk = diskGiB * 1024;
    return `${name}|${memoryMiB}|0|${free}|${disk}|${disk}|${cpus}|${index === 0 ? "M" : "N"}|${GROUP_UUID}|1||N|0|0|1.0`;
  });
  const instances = vms.map(
    ({ name, cpus, memoryMiB, diskGiB, host, group }) =>
      `${name}|${memoryMiB}|${diskGiB * 1024}|${cpus}|running|Y|${host}||sharedfile|${group ? `group:${group}` : ""}|0|-|N`,
  );
  const sections = [
    [`default|${GROUP_UUID}|preferred||`],
    nodes,
    instances,
    ["htools:iextags:group"],
    [`|${POLICY}`, `default|${POLICY}`],
  ];
  return sections.map((lines) => `${lines.join("\n")}\n`).join("\n");
}

function run(tool: string, cluster: Snapshot, flags: string[]): { output: string; cpuMs: number } {
  const folder = mkdtempSync(join(tmpdir(), "drover-htools-"));
  try {
    const file = join(folder, "cluster.txt");
    writeFileSync(file, toText(cluster));
    const timed = ['TIMEFORMAT="cpu %3U %3S"; time "$@"', "bash", tool, "-t", file];
    const { status, stdout, stderr } = spawnSync("bash", ["-c", ...timed, ...flags], {
      encoding: "utf8",
      maxBuffer: 2 ** 28,
      env: { ...process.env, LC_ALL: "C" },
    });
    const [, user, system] = /^cpu (\S+) (\S+)$/m.exec(stderr) ?? [];
    if (status !== 0) throw new Error(`${tool} failed. Is Debian's ganeti-htools installed?\n${stderr}`);
    return { output: stdout, cpuMs: 1000 * (Number(user) + Number(system)) };
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** `--ignore-dynu` drops the count of VMs from hbal's score, which leaves the spread of memory and of vCPUs. */
export function hbal(cluster: Snapshot, flags: string[] = []): { moves: Move[]; cpuMs: number } {
  const { output, cpuMs } = run("hbal", cluster, [NO_NODE_MEMORY, "--ignore-dynu", ...flags]);
  const lines = [...output.matchAll(/^\s*\d+\. (\S+) +(\S+) +=> (\S+)/gm)];
  return { moves: lines.map(([, name = "", from = "", to = ""]) => ({ name, from, to })), cpuMs };
}

/** Placements of 2 vCPUs and 4 GiB for each CPU second. The cost of loading the cluster is measured apart and taken off. */
export function hspaceRate(cluster: Snapshot, count: number): number {
  const shape = [
    "--disk-template=sharedfile",
    "--standard-alloc=20g,4g,2",
    "--tiered-alloc=20g,4g,2",
    "--spindle-use=0",
  ];
  const allocate = (limit: number): { placed: number; cpuMs: number } => {
    const { output, cpuMs } = run("hspace", cluster, [
      NO_NODE_MEMORY,
      ...shape,
      "--no-capacity-checks",
      "--machine-readable",
      "-l",
      `${limit}`,
    ]);
    const added = (pass: string): number =>
      Number(new RegExp(`HTS_${pass}_INST_CNT=(\\d+)`).exec(output)?.[1]) - cluster.vms.length;
    // hspace allocates twice, in a tiered and a standard pass.
    return { placed: added("TRL") + added("FIN"), cpuMs };
  };
  const [base, full] = [allocate(1), allocate(count)];
  return (1000 * (full.placed - base.placed)) / (full.cpuMs - base.cpuMs);
}

/** How many hosts hcheck finds that cannot be evacuated. */
export function hcheck(cluster: Snapshot): { failing: number; cpuMs: number } {
  const { output, cpuMs } = run("hcheck", cluster, ["--machine-readable", "--no-simulation"]);
  return { failing: Number(/HCHECK_INIT_CLUSTER_GN1_FAIL=(\d+)/.exec(output)?.[1]), cpuMs };
}

/** The number of waves in which hroller would empty every host. */
export const hrollerWaves = (cluster: Snapshot): number =>
  run("hroller", cluster, ["--full-evacuation", "--no-headers"]).output.trim().split("\n").length;
