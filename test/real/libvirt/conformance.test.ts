import { libvirt } from "drover/libvirt";
import { driverConformance, type WitnessedVm } from "drover/testing";
import { afterAll, beforeAll, expect, test } from "vitest";
import { ABRUPT, addImage, allVolumes, DRIVER, HOSTS, lab, SMALL } from "./harness.js";

async function witnessOn(host: string): Promise<WitnessedVm[]> {
  const ids = (await lab.virsh(host, ["list", "--all", "--uuid"])).split(/\s+/).filter(Boolean);
  const describe = async (id: string): Promise<WitnessedVm> => {
    const info = await lab.virsh(host, ["dominfo", id]);
    return {
      id,
      host,
      running: /State:\s+running/.test(info),
      memoryMiB: Number(/Max memory:\s+(\d+)/.exec(info)?.[1]) / 1024,
    };
  };
  return Promise.all(ids.map(describe));
}

let images: string[];
beforeAll(async () => {
  images = await addImage("next.qcow2");
});
afterAll(() => lab.reset());

const checks = driverConformance({
  driver: () => libvirt({ ...DRIVER, ...ABRUPT }),
  pools: { lan: lab.pool() },
  vm: SMALL,
  larger: { memory: "320MiB" },
  otherImage: "next.qcow2",
  diskSize: "16MiB",
  migrates: true,
  witness: async () => (await Promise.all(HOSTS.map(witnessOn))).flat(),
});

for (const { name, run } of checks) {
  test(name, async () => {
    await run();
    expect(await allVolumes()).toEqual(images);
  });
}
