import { createCluster, memoryStore } from "drover";
import { driverConformance, virtualClock } from "drover/testing";
import { describe, expect, it } from "vitest";
import { type Box, type BoxApi, boxDriver } from "../../examples/custom-driver.js";

/** The platform, with the rules that its interface states. */
function fakeBoxes(): { api: BoxApi; boxes: Map<string, Box> } {
  const boxes = new Map<string, Box>();
  const save = (box: Box): Box => structuredClone(boxes.set(box.id, structuredClone(box)).get(box.id)!);
  const api: BoxApi = {
    nodes: async () => ["a", "b"].map((name) => ({ name, cpus: 8, memoryMiB: 8192 })),
    images: async () => ["v1", "v2"],
    list: async () => structuredClone([...boxes.values()]),
    create: async (box) => (boxes.has(box.id) ? Promise.reject(new Error("The id is in use.")) : save(box)),
    async update(id, changes) {
      const box = boxes.get(id)!;
      if (box.running && ["image", "cpus", "memoryMiB"].some((field) => field in changes)) throw new Error("It runs.");
      return save({ ...box, ...changes });
    },
    delete: async (id) => void boxes.delete(id),
  };
  return { api, boxes };
}

describe("the example driver", () => {
  const { api, boxes } = fakeBoxes();
  const checks = driverConformance({
    driver: () => boxDriver(api),
    vm: { image: "v1", memory: "512MiB" },
    larger: { memory: "1GiB" },
    otherImage: "v2",
    witness: async () => [...boxes.values()].map((box) => ({ ...box, host: box.node })),
    clock: virtualClock(),
  });
  for (const { name, run } of checks) it(name, run);

  it("refuses at plan time what its platform lacks", async () => {
    await using cluster = createCluster({ drivers: [boxDriver(api)], store: memoryStore() });
    const fleet = { name: "shop", vms: [{ name: "db", image: "v3", rootDisk: "1GiB", firmware: "uefi" as const }] };
    const { problems } = await cluster.plan(fleet).catch((error) => error);
    expect(problems.map(({ path }: { path: string }) => path).sort()).toEqual([
      "vms[0].firmware",
      "vms[0].image",
      "vms[0].rootDisk",
    ]);
  });
});
