/** Connecting and planning over 900 domains on three lab hosts, beside virsh reading the same hosts. Needs root. */

import { randomUUID } from "node:crypto";
import { copyFile, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Fleet } from "drover";
import { NAMESPACE } from "../src/drivers/libvirt/domain/record.js";
import { run } from "../test/lab/install.js";
import { type Lab, startLab } from "../test/lab/libvirt/index.js";
import { bundle } from "../test/support/bundle.js";
import { distantPort, holdLab } from "./libvirt-lab.js";
import { median, wallMs } from "./measure.js";
import { report } from "./report.js";

const PER_HOST = 300;
const ROUNDS = 15;
const TARGET = 2;
const ROUND_TRIP_MS = 20;
const PLACEMENT = { overcommit: { cpus: 1000, memory: 1000 } };

holdLab();
// tsx wraps every function that is created, which no user of the built package pays for.
const { createCluster, libvirt, memoryStore }: typeof import("./libvirt-client.js") = await import(
  await bundle(new URL("libvirt-client.ts", import.meta.url))
);

const namesOn = (host: string): string[] => Array.from({ length: PER_HOST }, (_, index) => `${host}-vm${index}`);
const VM = {
  image: "base.qcow2",
  cpus: 1,
  memory: "256MiB",
  state: "stopped" as const,
  networks: [{ network: "br0" }],
};
const fleetOf = (names: string[]): Fleet => ({ name: "shop", defaults: VM, vms: names.map((name) => ({ name })) });

/** Defines copies of a domain that Drover made, which is far quicker than making each. */
async function populate(lab: Lab): Promise<void> {
  const cluster = createCluster({ drivers: [libvirt(lab.driverOptions)], store: memoryStore() });
  const { vms } = await cluster.apply({ ...fleetOf([]), vms: [{ name: "model", placement: { host: "host1" } }] });
  const uid = vms[0]?.id ?? "";
  // Digests are salted with the uid, so the copies go without the only one that they would have.
  const model = (await lab.virsh("host1", ["dumpxml", "model"]))
    .replace(/"digests":\{.*?\}/, '"digests":{}')
    .replace(/"pin":"host1",?/, "");
  const images = (host: string): string => join(lab.folder, "hosts", host, "lib", "images");
  const files = (await lab.volumes("host1")).filter((name) => name.includes(uid));
  const fill = async ({ name: host }: { name: string }): Promise<void> => {
    const definitions: string[] = [];
    for (const name of namesOn(host)) {
      const id = randomUUID();
      const mac = `02${id.slice(-10).replace(/../g, ":$&")}`;
      definitions.push(
        model
          .replaceAll(uid, id)
          .replace("host1", host)
          .replaceAll(vms[0]?.macs[0] ?? "", mac)
          .replace(/(?<=[">])model(?=["<])/g, name)
          .replaceAll("\n", ""),
      );
      for (const file of files) await copyFile(join(images("host1"), file), join(images(host), file.replace(uid, id)));
    }
    const defineAll =
      "cd /run && split -l 1 - xml- && ls xml-* | sed 's/^/define /' | virsh -q && virsh pool-refresh default";
    await lab.shell(host, defineAll, definitions.join("\n"));
  };
  await Promise.all(lab.hosts.map(fill));
  await cluster.close();
  await lab.virsh("host1", ["undefine", "model"]);
}

/** An ssh_config that reaches each host over a slow link. */
async function distantConfig(lab: Lab): Promise<string> {
  const file = join(lab.folder, "hosts", "distant_config");
  const entries = lab.hosts.map(async ({ name, address }) => {
    const port = await distantPort(address, ROUND_TRIP_MS);
    return `Host ${name}\n  HostName 127.0.0.1\n  Port ${port}\n  HostKeyAlias ${name}\n`;
  });
  await writeFile(file, [...(await Promise.all(entries)), await readFile(lab.sshConfig, "utf8")].join(""));
  return file;
}

type Contenders = Record<string, () => Promise<void>>;

async function contendersOf(lab: Lab, configFile: string): Promise<Contenders> {
  const everyName = lab.hosts.flatMap(({ name }) => namesOn(name));
  const batch = (host: string): string =>
    [
      "domstats --state --vcpu --balloon --nowait",
      ...namesOn(host).map((name) => `metadata ${name} ${NAMESPACE}`),
    ].join("; ");
  const virsh = (command: (host: string) => [string, string[]]) => async (): Promise<void> => {
    const outputs = await Promise.all(lab.hosts.map(({ name }) => run(...command(name), { maxBuffer: 2 ** 26 })));
    const marks = outputs.flatMap(({ stdout }) => stdout.match(/<mark>/g) ?? []);
    if (marks.length !== everyName.length) throw new Error("virsh missed a domain.");
  };
  const plan = (fleet: Fleet, steps: number) => async (): Promise<void> => {
    const cluster = createCluster({
      drivers: [libvirt({ ...lab.driverOptions, ssh: { configFile } })],
      store: memoryStore(),
      placement: PLACEMENT,
    });
    const result = await cluster.plan(fleet).finally(() => cluster.close());
    if (result.steps.length !== steps || result.blocked.length > 0)
      throw new Error(`Unexpected plan: ${JSON.stringify(result).slice(0, 600)}`);
  };
  const { networks: _, ...withoutNetworks } = VM;
  const ssh = join(lab.folder, "hosts", "bench_ssh");
  await writeFile(ssh, `#!/bin/sh\nexec ssh -F ${configFile} "$@"\n`, { mode: 0o755 });
  const uriOf = (host: string): string => `qemu+ssh://root@${host}/system?command=${ssh}`;
  return {
    "virsh over qemu+ssh": virsh((host) => ["virsh", ["-q", "-c", uriOf(host), batch(host)]]),
    "virsh run on each host by ssh": virsh((host) => ["ssh", ["-F", configFile, host, `virsh -q '${batch(host)}'`]]),
    "plan 6 new VMs among the 900": plan({ name: "new", groups: [{ name: "web", count: 6, vm: VM }] }, 6),
    "plan a fleet of all 900": plan({ ...fleetOf(everyName), defaults: withoutNetworks }, 0),
  };
}

async function race(contenders: Contenders, where: string, target?: number): Promise<void> {
  const times = new Map(Object.keys(contenders).map((name) => [name, [] as number[]]));
  for (let round = 0; round < ROUNDS; round++) {
    for (const [name, work] of Object.entries(contenders)) times.get(name)?.push(await wallMs(work));
  }
  const peers = [...times].filter(([name]) => name.startsWith("virsh"));
  report(
    [...times].map(([name, all]) => {
      const figure = `${name}${where}`;
      const time = `${Math.round(median(all))} ms (the first run ${Math.round(all[0] ?? 0)} ms)`;
      if (name.startsWith("virsh")) return { figure, measured: time };
      const ratios = peers.map(([peer, theirs]) => ({ peer, ratio: median(theirs) / median(all) }));
      const measured = [time, ...ratios.map(({ peer, ratio }) => `${ratio.toFixed(2)}× ${peer}`)].join(", ");
      if (target === undefined) return { figure, measured };
      return {
        figure,
        measured,
        target: `at least ${target}× each`,
        met: ratios.every(({ ratio }) => ratio >= target),
      };
    }),
  );
}

const lab = await startLab();
try {
  await populate(lab);
  await race(await contendersOf(lab, lab.sshConfig), "", TARGET);
  await race(await contendersOf(lab, await distantConfig(lab)), `, ${ROUND_TRIP_MS} ms away`);
} finally {
  await lab.stop();
}
