// An empty plan for 1,000 VMs on the Proxmox stand-in, beside reading their configurations one after another.
// The stand-in runs in a process of its own, and delays each request by the round trip.

import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { createCluster, type Fleet, memoryStore } from "drover";
import { proxmox } from "drover/proxmox";
import { createHttpClient } from "../src/drivers/shared/http.js";
import { type StandIn, startProxmox } from "../test/lab/proxmox/index.js";
import { report } from "./report.js";

const VMS = 1000;
const NODES = 10;
const ROUND_TRIP_MS = 20;
const RUNS = 3;

interface Counts {
  requests: number;
  connections: number;
  cpuSeconds: number;
}

function cpuSeconds(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

async function serve(): Promise<void> {
  const pve = await startProxmox({ nodes: NODES, cpus: 128 });
  // They use DHCP and have an agent, which is the costliest kind to observe.
  for (let n = 1; n <= VMS; n++) pve.addGuest({ vmid: 1000 + n, name: `web-${n}`, node: `pve${(n % NODES) + 1}` });
  process.once("message", () => pve.intercept(() => sleep(ROUND_TRIP_MS)));
  process.on("message", () =>
    process.send?.({ requests: pve.requests.length, connections: pve.stats.connections, cpuSeconds: cpuSeconds() }),
  );
  process.once("disconnect", () => pve.stop());
  process.send?.(pve.options);
}

async function readInTurn({ endpoints, token, ca }: StandIn["options"]): Promise<void> {
  const http = createHttpClient({ ca, connections: 1 });
  async function get(path: string): Promise<{ vmid: number; node: string }[]> {
    const headers = { authorization: `PVEAPIToken=${token}` };
    const { status, body } = await http.request({ method: "GET", url: `${endpoints[0]}/api2/json${path}`, headers });
    if (status !== 200) throw new Error(`GET ${path} answered ${status}.`);
    return JSON.parse(body).data;
  }
  for (const { node, vmid } of await get("/cluster/resources?type=vm")) await get(`/nodes/${node}/qemu/${vmid}/config`);
  await http.close();
}

async function compare(): Promise<void> {
  const server = fork(new URL(import.meta.url), ["serve"]);
  const [options] = (await once(server, "message")) as [StandIn["options"]];

  async function counts(): Promise<Counts> {
    server.send("count");
    return (await once(server, "message"))[0];
  }
  async function measure(work: () => Promise<void>) {
    const [before, began, spent] = [await counts(), performance.now(), cpuSeconds()];
    await work();
    const [seconds, clientCpu, after] = [(performance.now() - began) / 1000, cpuSeconds() - spent, await counts()];
    const growth = (key: keyof Counts): number => after[key] - before[key];
    return {
      seconds,
      clientCpu,
      serverCpu: growth("cpuSeconds"),
      requests: growth("requests"),
      connections: growth("connections"),
    };
  }

  const store = memoryStore();
  const members = Array.from({ length: VMS }, (_, index) => ({ name: `web-${index + 1}`, adopt: true }));
  const vm = { image: "debian-12", cpus: 1, memory: "1GiB", networks: [{ network: "vmbr0" }] };
  const fleet: Fleet = { name: "bench", groups: [{ name: "web", members, vm }] };

  // A new driver each time, so that every run pays for its connections.
  async function plan(): Promise<void> {
    const cluster = createCluster({ drivers: [proxmox(options)], store });
    const { steps, blocked } = await cluster.plan(fleet).finally(() => cluster.close());
    if (steps.length + blocked.length > 0) throw new Error("The plan is not empty.");
  }

  try {
    const setup = createCluster({ drivers: [proxmox(options)], store });
    await setup.apply(fleet).finally(() => setup.close());
    const runs: Awaited<ReturnType<typeof measure>>[] = [];
    while (runs.length < RUNS) runs.push(await measure(plan));
    const [, ours] = runs.sort((a, b) => a.seconds - b.seconds);
    const peer = await measure(() => readInTurn(options));
    if (!ours) return;

    const [perVm, speedUp, reuse] = [
      ours.requests / VMS,
      peer.seconds / ours.seconds,
      ours.requests / ours.connections,
    ];
    const rows = [
      { figure: "requests for each VM", measured: perVm.toFixed(3), target: "at most 1.1", met: perVm <= 1.1 },
      { figure: "requests for each connection", measured: reuse.toFixed(1), target: "reused", met: reuse >= 2 },
      {
        figure: "times as fast as one after another",
        measured: speedUp.toFixed(1),
        target: "at least 8",
        met: speedUp >= 8,
      },
    ];
    const times = `plan ${ours.seconds.toFixed(2)} s (median of ${RUNS}), one after another ${peer.seconds.toFixed(2)} s`;
    console.log(`${VMS} VMs on ${NODES} nodes, ${ROUND_TRIP_MS} ms round trip: ${times}`);
    console.log(
      `CPU time of the plan: Drover ${ours.clientCpu.toFixed(2)} s, the stand-in ${ours.serverCpu.toFixed(2)} s`,
    );
    report(rows);
  } finally {
    server.disconnect();
  }
}

await (process.argv[2] === "serve" ? serve() : compare());
