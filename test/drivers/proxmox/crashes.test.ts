import { type Cluster, memoryStore } from "drover";
import { describe, expect, it } from "vitest";
import type { Fault } from "../../lab/proxmox/index.js";
import { lab, one, STATEFUL } from "./support.js";

type Lab = Awaited<ReturnType<typeof lab>>;
type Truth = ReturnType<Lab["pve"]["truth"]>;

interface Story {
  /** Whether the VM exists beforehand, or only its kept disk. */
  from: "nothing" | "vm" | "kept disk";
  act(cluster: Cluster, signal?: AbortSignal): Promise<unknown>;
  check(after: Truth, before: Truth): void;
}

// Local storage away from the template's node takes the longest way: a clone, then a migration.
const spec = { ...STATEFUL, storage: "local-lvm", placement: { host: "pve2" } };
const built = { name: "db", node: "pve2", status: "running", memoryMiB: 2048 };
const slotsOf = (truth: Truth): string[][] => truth.map(({ volumes }) => Object.keys(volumes).sort());
const ALL_SLOTS = [["ide2", "scsi0", "scsi1", "scsi2"]];

const STORIES: Record<string, Story> = {
  create: {
    from: "nothing",
    act: (cluster, signal) => cluster.apply(one(spec), { signal }),
    check(after) {
      expect(after).toMatchObject([{ ...built, vmid: 4000, boots: 1, config: { ciuser: "ops" } }]);
      expect(slotsOf(after)).toEqual(ALL_SLOTS);
    },
  },
  replace: {
    from: "vm",
    act: (cluster, signal) => cluster.apply(one({ ...spec, image: "debian-13" }), { signal, allowDataLoss: true }),
    check(after, [before]) {
      const { net0, ipconfig0 } = before!.config;
      const volumes = { ...before!.volumes, scsi0: { origin: "debian-13" } };
      expect(after).toMatchObject([{ ...built, vmid: before!.vmid, volumes, config: { net0, ipconfig0 } }]);
      expect(slotsOf(after)).toEqual(ALL_SLOTS);
    },
  },
  "delete that leaves a kept disk": {
    from: "vm",
    act: (cluster, signal) => cluster.destroy("shop", { signal }),
    check(after, [before]) {
      expect(after).toMatchObject([{ status: "stopped", config: { template: "1" } }]);
      expect(after[0]!.volumes).toEqual({ scsi1: before!.volumes.scsi1 });
    },
  },
  delete: {
    from: "vm",
    act: (cluster, signal) => cluster.destroy("shop", { signal, deleteKeptDisks: true }),
    check: (after) => expect(after).toEqual([]),
  },
  "create around a kept disk": {
    from: "kept disk",
    act: (cluster, signal) => cluster.apply(one(spec), { signal }),
    check(after, [before]) {
      expect(after).toMatchObject([
        { ...built, volumes: { scsi0: { origin: "debian-12" }, scsi1: before!.volumes.scsi1 } },
      ]);
      expect(slotsOf(after)).toEqual(ALL_SLOTS);
    },
  },
};

/**
 * - `write`: each write.
 * - `change`: those, and the first request after each task's end. A crash at any other leaves the same state.
 * - `request`: every one, which takes several times as long.
 */
type Points = "write" | "change" | "request";

/** Tells the story again and again from one starting point, with `disturb` at a later point each time. */
async function atEach(points: Points, story: Story, disturb: (crash: AbortController, turn: number) => Fault) {
  const { pve, cluster, open, newDriver } = await lab();
  if (story.from !== "nothing") await cluster.apply(one(spec));
  if (story.from === "kept disk") await cluster.destroy("shop");
  const start = structuredClone({ guests: [...pve.cluster.guests], volumes: pve.cluster.volumes });
  const before = pve.truth();
  const drivers = [newDriver()];
  const tasksEnded = (): number => [...pve.cluster.tasks.all.values()].filter(({ exitstatus }) => exitstatus).length;

  for (let turn = 1; ; turn++) {
    const { guests, volumes } = structuredClone(start);
    pve.cluster.guests.clear();
    for (const [vmid, guest] of guests) pve.cluster.guests.set(vmid, guest);
    pve.cluster.volumes = volumes;

    const [crash, store] = [new AbortController(), memoryStore()];
    let count = 0;
    let ended = tasksEnded();
    // The task of the disturbed request is slow, so that what follows meets it while it runs.
    const stop = pve.intercept(({ writes }) => {
      const isPoint = writes || points === "request" || (points === "change" && tasksEnded() > ended);
      ended = tasksEnded();
      if (!isPoint || ++count !== turn) return undefined;
      pve.cluster.settings.taskMs = 500;
      return disturb(crash, turn);
    });
    const calm = pve.intercept(({ writes }) => {
      if (writes && count > turn) pve.cluster.settings.taskMs = 0;
    });
    await story
      .act(open({}, { drivers, store }), crash.signal)
      .catch((error) => crash.signal.aborted || Promise.reject(error));
    if (crash.signal.aborted) await story.act(open({}, { drivers, store }));
    stop();
    calm();
    pve.cluster.settings.taskMs = 0;
    await pve.idle();
    story.check(pve.truth(), before);
    expect(pve.orphans()).toEqual([]);
    if (count < turn) return turn - 1;
  }
}

describe.each(Object.entries(STORIES))("a %s", (_name, story) => {
  it("is finished by a rerun after a crash at any point", { timeout: 600_000 }, async () => {
    const crashes = await atEach(process.env.DROVER_CRASH_AT_EVERY_REQUEST ? "request" : "change", story, (crash) => {
      crash.abort();
      return "drop-after";
    });
    expect(crashes).toBeGreaterThan(3);
  });

  it("succeeds although the answer to any one write is lost", { timeout: 600_000 }, async () => {
    const faults = ["596", "drop-after", "cut-off"] as const;
    expect(await atEach("write", story, (_crash, turn) => faults[turn % faults.length]!)).toBeGreaterThan(2);
  });
});
