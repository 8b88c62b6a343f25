// The reads that an S3 server gets for an empty plan and an empty apply, beside those of the first release.
import { once } from "node:events";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { Fleet } from "../src/index.js";
import { startMinio } from "../test/lab/stores/minio.js";
import { type Figure, report } from "./report.js";
import { buildBoth } from "./scale/builds.js";

const [FEW_FLEETS, MANY_FLEETS, ROUND] = [40, 100, 16];

const { ours, release } = buildBoth();
const { stop, ...minio } = await startMinio();

let reads = 0;
const counter = createServer((incoming, outgoing) => {
  const { method, headers, url } = incoming;
  if (method === "GET" || method === "HEAD") reads++;
  // MinIO drops a connection after it refuses a write, so none is reused.
  const passOn = request(`${minio.endpoint}${url}`, { method, headers, agent: false }, (answer) =>
    answer.pipe(outgoing.writeHead(answer.statusCode ?? 502, answer.headers)),
  );
  incoming.pipe(passOn);
}).listen(0, "127.0.0.1");
await once(counter, "listening");
const endpoint = `http://127.0.0.1:${(counter.address() as AddressInfo).port}`;

const vm = { image: "debian", networks: [{ network: "br0", pool: "lan" }] };
const fleetOf = (name: string, count: number): Fleet => ({ name, groups: [{ name, count, vm }] });
const [one, big] = [fleetOf("one", 1), fleetOf("big", 1000)];

/** The reads of a plan and of an apply: for 1,000 VMs, and for one VM beside some other fleets and beside many. */
async function measure(dist: string, prefix: string): Promise<Record<"large" | "besideFew" | "besideMany", number[]>> {
  const entry = (name: string) => import(pathToFileURL(join(dist, `${name}.js`)).href);
  const [{ createCluster }, { memoryDriver }, { s3Store }] = await Promise.all(["index", "testing", "s3"].map(entry));
  const drivers = [memoryDriver({ hosts: [{ name: "a", cpus: 4096, memory: "8TiB" }] })];
  // Each call has a store of its own, as a new process would.
  async function run(call: "plan" | "apply", fleet: Fleet): Promise<number> {
    const store = s3Store({ ...minio, endpoint, prefix });
    await using cluster = createCluster({ drivers, store, pools: { lan: { cidr: "198.18.0.0/16" } } });
    return (await cluster[call](fleet)).steps.length;
  }
  async function readsOf(fleet: Fleet): Promise<number[]> {
    const counts: number[] = [];
    for (const call of ["plan", "apply"] as const) {
      reads = 0;
      if ((await run(call, fleet)) > 0) throw new Error("The fleet was not reached.");
      counts.push(reads);
    }
    return counts;
  }
  let others = 0;
  /** Each new fleet costs a read until the next summary is written, so this gives the worst of a round of them. */
  async function readsBeside(fleets: number): Promise<number[]> {
    let worst = [0, 0];
    while (others < fleets) {
      await run("apply", fleetOf(`other${others++}`, 1));
      if (fleets - others < ROUND) worst = (await readsOf(one)).map((count, at) => Math.max(count, worst[at] ?? 0));
    }
    return worst;
  }
  await run("apply", one);
  const besideFew = await readsBeside(FEW_FLEETS);
  await run("apply", big);
  return { large: await readsOf(big), besideFew, besideMany: await readsBeside(MANY_FLEETS) };
}

try {
  const [now, then] = [await measure(ours, "ours"), await measure(release, "release")];
  report(
    ["plan", "apply"].flatMap((call, at): Figure[] => [
      {
        figure: `reads of an empty ${call}, 1,000 VMs`,
        measured: `${now.large[at]} (the release: ${then.large[at]})`,
        target: "at most 50",
        met: Number(now.large[at]) <= 50,
      },
      {
        figure: `reads of an empty ${call}, 1 VM beside ${FEW_FLEETS} fleets, and beside ${MANY_FLEETS} and 1,000 VMs`,
        measured: `${now.besideFew[at]} and ${now.besideMany[at]} (the release: ${then.besideFew[at]} and ${then.besideMany[at]})`,
        target: "no growth",
        met: Number(now.besideMany[at]) <= Number(now.besideFew[at]),
      },
    ]),
  );
} finally {
  counter.close().closeAllConnections();
  await stop();
}
