import { describe, expect, it, onTestFinished, vi } from "vitest";
import { netboxPool } from "../../../examples/netbox-pool.js";
import { createRegistry, type Pool, type Registry } from "../../../src/identity/index.js";
import { SUBNET, startRacyIpam, TOKEN } from "../../identity/racy-ipam.js";
import { keys } from "../../identity/support.js";
import { openStore, type Place } from "./open-store.js";
import { freshPlace } from "./places.js";
import type { Job } from "./worker.js";
import { linesOf, startWorkers } from "./workers.js";

// Eight processes on a loaded machine take many times their usual half minute.
vi.setConfig({ testTimeout: 1_200_000 });

function open(place: Place, lan: Pool = { cidr: SUBNET.cidr }): Registry {
  const store = openStore(place);
  onTestFinished(() => store.close?.());
  return createRegistry({ store, pools: { lan } });
}

async function racyIpam() {
  const server = await startRacyIpam();
  onTestFinished(server.stop);
  return { server, ipam: { url: server.url, token: TOKEN, ...SUBNET } };
}

// The first two have the same keys, so some keys are left half done with nobody to finish them.
const VICTIMS = [0, 4, 1];

/** Eight processes allocate `count` keys, two of them each key, and three are killed. Gives the answers of a rerun. */
async function allocateThroughKills(count: number, job: Omit<Job, "task">): Promise<Map<string, string>> {
  const all = keys(count);
  const shareOf = (worker: number): string[] => all.filter((_, index) => index % 4 === worker % 4);
  const workers = await startWorkers(
    keys(8).map((_, worker) => ({
      ...job,
      task: "allocate",
      keys: shareOf(worker),
      isVictim: VICTIMS.includes(worker),
    })),
  );
  const kills = VICTIMS.map(async (victim, order) => {
    await workers[victim]!.printed(((order + 1) * count) / 50);
    workers[victim]!.child.kill("SIGKILL");
  });
  const [answers] = await Promise.all([linesOf(workers), ...kills]);
  expect(workers.filter(({ child }) => child.signalCode === "SIGKILL")).toHaveLength(3);

  const registry = open(job.place, job.ipam && netboxPool(job.ipam));
  const rerun = new Map(await Promise.all(all.map(async (key) => [key, await registry.allocate("lan", key)] as const)));
  expect(new Set(rerun.values()).size).toBe(count);
  expect(answers.filter(([key, value]) => rerun.get(key) !== value)).toEqual([]);
  expect(await registry.list("lan")).toHaveLength(count);
  return rerun;
}

describe.each(["file", "postgres", "s3"] as const)("processes that share the %s store", (type) => {
  it("allocate 1,000 keys with no duplicate and no leak, though some are killed", async () => {
    await allocateThroughKills(1000, { place: freshPlace(type) });
  });

  it("draw on a racy IPAM with no duplicate and no leak, though some are killed and replies are lost", async () => {
    const { server, ipam } = await racyIpam();
    server.repliesToLose = 3;
    const rerun = await allocateThroughKills(type === "file" ? 1000 : 200, { place: freshPlace(type), ipam });
    const recorded = server.rows.map(({ description, address }) => `${description} ${address}`);
    expect(recorded.sort()).toEqual([...rerun].map(([key, value]) => `drover:${key} ${value}/16`).sort());
  });

  it("take over a lock at once from a holder that was killed on this machine", async () => {
    const place = freshPlace(type);
    const [holder] = await startWorkers([{ task: "hold", place, lease: "1h" }]);
    await holder!.printed(1);
    const registry = open(place);
    await expect(registry.withLock("firewall", () => 1, { timeout: "0s" })).rejects.toThrow(
      `process ${holder!.child.pid}`,
    );
    const next = registry.withLock("firewall", () => "ours", { timeout: "2m" });
    holder!.child.kill("SIGKILL");
    expect(await next).toBe("ours");
  });
});

describe("processes", () => {
  it.each(["ceph", "pgbouncer"] as const)(
    "allocate through %s with no duplicate and no leak, though some are killed",
    async (type) => {
      await allocateThroughKills(200, { place: freshPlace(type) });
    },
  );

  it("get duplicates from the racy IPAM when they ask it directly", async () => {
    const { server, ipam } = await racyIpam();
    // The first answer waits for a second request, so the race does not depend on the scheduler.
    const { pause } = server;
    server.pause = () =>
      new Promise<void>((overlap) => {
        server.pause = async () => {
          server.pause = pause;
          overlap();
        };
      });
    const place = freshPlace("file");
    const jobs = keys(4).map((name): Job => ({ task: "takeDirectly", place, ipam, keys: keys(25, name) }));
    const answers = await linesOf(await startWorkers(jobs));
    expect(answers).toHaveLength(100);
    expect(new Set(answers.map(([, address]) => address)).size).toBeLessThan(100);
  });

  it("never both win a swap of one file", async () => {
    const job: Job = { task: "count", place: freshPlace("file"), keys: keys(200) };
    const written = await linesOf(await startWorkers([job, job, job, job]));
    expect(written.map(([number]) => Number(number)).sort((a, b) => a - b)).toEqual(
      keys(800).map((_, index) => index + 1),
    );
  });

  it("take over from a holder that was paused, which then writes nothing", async () => {
    const place = freshPlace("file");
    const [holder] = await startWorkers([{ task: "hold", place, lease: "2s" }]);
    await holder!.printed(1);
    holder!.child.kill("SIGSTOP");
    await open(place).withLock("firewall", async () => {
      holder!.proceed();
      holder!.child.kill("SIGCONT");
      await holder!.ended;
    });
    expect(holder!.lines.slice(1)).toEqual([["failed", "lease-lost"]]);
  });
});
