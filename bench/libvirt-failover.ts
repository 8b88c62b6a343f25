/** The time from a fence to a guest's first answer on another host, beside a plain boot of that guest. Needs root. */

import { setTimeout as sleep } from "node:timers/promises";
import { createCluster, type Fleet, memoryStore } from "drover";
import { libvirt } from "drover/libvirt";
import { startLab } from "../test/lab/libvirt/index.js";
import { holdLab } from "./libvirt-lab.js";
import { median } from "./measure.js";
import { report } from "./report.js";

const ROUNDS = 5;
const VM = { image: "base.qcow2", memory: "256MiB", storage: "shared", failover: true };
const fleet: Fleet = { name: "shop", vms: [{ ...VM, name: "db", networks: [{ network: "br0", pool: "lan" }] }] };

holdLab();
const lab = await startLab();
const fenced = { at: 0, resolve: (): void => {} };
const cluster = createCluster({
  drivers: [libvirt(lab.driverOptions)],
  store: memoryStore(),
  pools: { lan: lab.pool() },
  async fence(host) {
    await lab.powerOff(host);
    fenced.at = performance.now();
    fenced.resolve();
  },
});

async function msToAnswer(address: string | null, since: number): Promise<number> {
  while (!(await lab.health(address, 500))) {
    if (performance.now() - since > 300_000) throw new Error("The guest did not answer.");
    await sleep(50);
  }
  return performance.now() - since;
}

try {
  let [vm] = (await cluster.apply(fleet)).vms;
  const [boots, failovers]: [number[], number[]] = [[], []];
  for (let round = 0; round < ROUNDS && vm?.host; round++) {
    const { host, address } = vm;
    await msToAnswer(address, performance.now());
    await lab.virsh(host, ["destroy db"]);
    const began = performance.now();
    await lab.virsh(host, ["start db"]);
    boots.push(await msToAnswer(address, began));

    await lab.cut(host);
    const answered = new Promise<void>((resolve) => (fenced.resolve = resolve)).then(() =>
      msToAnswer(address, fenced.at),
    );
    failovers.push((await Promise.all([answered, cluster.failover(host)]))[0]);
    await lab.powerOn(host);
    [vm] = (await cluster.apply(fleet)).vms;
  }
  const seconds = (times: number[]): string => `${(median(times) / 1000).toFixed(1)} s`;
  const ratio = (median(failovers) / median(boots)).toFixed(2);
  report([
    { figure: "virsh start to the first answer", measured: seconds(boots) },
    { figure: "fence to the first answer", measured: `${seconds(failovers)}, ${ratio}× a plain boot` },
  ]);
} finally {
  await cluster.close();
  await lab.stop();
}
