import { driverConformance, memoryDriver, virtualClock } from "drover/testing";
import { describe, expect, it } from "vitest";
import { pools, small } from "../support/cluster.js";

function conformance(uniqueIds: boolean, breakIt = (lab: ReturnType<typeof memoryDriver>) => lab) {
  const clock = virtualClock();
  const lab = memoryDriver({ hosts: ["a", "b"].map((name) => ({ name, cpus: 4, memory: "8GiB" })), uniqueIds, clock });
  return driverConformance({
    driver: () => breakIt(lab),
    vm: small,
    larger: { memory: "2GiB" },
    otherImage: "ubuntu",
    diskSize: "1GiB",
    migrates: true,
    witness: async () => lab.truth().map((vm) => ({ ...vm, running: vm.state === "running" })),
    pools,
    clock,
  });
}

describe.each([true, false])("the memory driver with uniqueIds %s", (uniqueIds) => {
  for (const { name, run } of conformance(uniqueIds)) it(name, run);
});

describe("the conformance suite", () => {
  it.each([
    ["deletes nothing", (lab) => ({ ...lab, remove: async () => {} })],
    ["ignores kept disks", (lab) => ({ ...lab, remove: (have, _keep, context) => lab.remove(have, [], context) })],
    [
      "ignores the lease",
      (lab) => ({ ...lab, power: (have, state, context) => lab.power(have, state, { ...context, beforeWrite() {} }) }),
    ],
  ])("fails a driver that %s", async (_fault, breakIt) => {
    const endings = [];
    for (const { run } of conformance(true, breakIt))
      endings.push(
        await run().then(
          () => "passed",
          () => "failed",
        ),
      );
    expect(endings).toContain("failed");
  });
});
