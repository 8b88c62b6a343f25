import { execFile } from "node:child_process";
import { driverConformance, type MemoryLab, memoryDriver, virtualClock } from "drover/testing";
import { describe, expect, it } from "vitest";
import { pools, small } from "../support/cluster.js";

type Change = (lab: MemoryLab) => object;

const runHere = (_vm, { command: [program, ...args], input }) =>
  new Promise((resolve) => {
    const child = execFile(program, args, (error, stdout, stderr) =>
      resolve({ exitCode: error?.code, stdout, stderr }),
    );
    child.stdin?.on("error", () => {}).end(input);
  });

/** The memory driver, on a platform that warns when it deletes a VM that is listed in `leaky`. */
function platform(uniqueIds: boolean) {
  const clock = virtualClock();
  const hosts = ["a", "b"].map((name) => ({ name, cpus: 4, memory: "8GiB" }));
  const memory = memoryDriver({ hosts, uniqueIds, clock, exec: runHere, fetchImages: true });
  const leaky = new Set<string>();
  const remove: MemoryLab["remove"] = (have, keep, context) => {
    if (leaky.delete(have.id)) context.warn?.("A volume is locked.");
    return memory.remove(have, keep, context);
  };
  return { clock, leaky, lab: { ...memory, remove } };
}

function conformance(uniqueIds: boolean, change: Change = () => ({}), options = {}) {
  const { clock, leaky, lab } = platform(uniqueIds);
  const truthOf = ({ id }) => lab.truth().find((vm) => vm.id === id && !vm.stale);
  return driverConformance({
    driver: () => ({ ...lab, ...change(lab) }),
    vm: small,
    larger: { memory: "2GiB" },
    otherImage: "ubuntu",
    diskSize: "1GiB",
    migrates: true,
    witness: async () => lab.truth().map((vm) => ({ ...vm, running: vm.state === "running" })),
    holdings: {
      async "a snapshot"(vm) {
        lab.snapshot(vm.id, "by-hand");
        return { exists: async () => Boolean(truthOf(vm)?.snapshots) };
      },
    },
    handEdits: {
      async "a lack of mobility"(vm) {
        lab.setMobility(vm.id, "cold");
        return { exists: async () => (await lab.assessMove(truthOf(vm))).how === "cold" };
      },
    },
    settings: {
      "an IPv6 address": {
        spec: { networks: [{ ...small.networks[0], ipv6: { address: "2001:db8::5/64" } }] },
        isInEffect: async (vm) => truthOf(vm).addresses.includes("2001:db8::5"),
        goesWhenUndeclared: true,
      },
    },
    impossible: { "an unknown flavor": { flavor: "huge", cpus: null, memory: null } },
    provokeWarning: async ({ id }) => leaky.add(id) && { text: "is locked" },
    rootDisk: {
      write: async (vm, text) => lab.writeDisk(truthOf(vm).rootDisk, text),
      read: async (vm) => lab.readDisk(truthOf(vm).rootDisk),
    },
    capabilities: Object.keys(lab.capabilities),
    vmFor: { failover: { storage: "shared" } },
    imageFile: { checksum: `sha256:${"0".repeat(64)}`, path: "unused", format: "raw", bytes: 512, virtualMiB: 1 },
    hostPower: { off: lab.fence, on: async (host) => lab.powerOn(host) },
    pools,
    clock,
    ...options,
  });
}

/** What the checks whose names match say is wrong. */
async function complaints(checks: ReturnType<typeof conformance>, names = /./): Promise<string> {
  const said: string[] = [];
  for (const { name, run } of checks) if (names.test(name)) await run().catch(({ message }) => said.push(message));
  return said.join("\n");
}

describe.each([true, false])("the memory driver with uniqueIds %s", (uniqueIds) => {
  for (const { name, run } of conformance(uniqueIds)) it(name, run);
});

const withPart =
  (part: string, change: (calls, lab: MemoryLab) => object): Change =>
  (lab) => ({
    capabilities: {
      ...lab.capabilities,
      [part]: { ...lab.capabilities[part], ...change(lab.capabilities[part], lab) },
    },
  });

/** A driver that is never told of a part of the spec. */
const blindTo =
  (hide: (want) => object): Change =>
  (lab) => ({
    diff: (have, want) => lab.diff(have, { ...want, ...hide(want) }),
    converge: (have, want, context) => lab.converge(have, { ...want, ...hide(want) }, context),
  });

const ignoresDisks = blindTo(({ vm }) => ({ vm: { ...vm, disks: undefined } }));
const understates: Change = (lab) => ({ diff: (have, want) => ({ ...lab.diff(have, want), downtime: "none" }) });

describe("the conformance suite", () => {
  it.each<[string, RegExp, RegExp, Change]>([
    ["deletes nothing", /^creates/, /./, () => ({ remove: async () => {} })],
    ["ignores kept disks", /^grows/, /./, (lab) => ({ remove: (have, _, context) => lab.remove(have, [], context) })],
    [
      "ignores the lease",
      /lease/,
      /./,
      (lab) => ({ power: (have, state, context) => lab.power(have, state, { ...context, beforeWrite() {} }) }),
    ],
    ["understates downtime", /resize/, /was restarted/, understates],
    ["ignores a declared disk", /^grows/, /disks that were declared/, ignoresDisks],
    [
      "hides the loss of a snapshot",
      /^keeps a snapshot/,
      /a new image lost it/,
      (lab) => ({ diff: (have, want) => lab.diff({ ...have, detail: undefined }, want) }),
    ],
    [
      "undoes a hand edit",
      /not declared/,
      /gone after/,
      (lab) => ({
        converge(have, want, context) {
          if (have) lab.setMobility(have.id, "live");
          return lab.converge(have, want, context);
        },
      }),
    ],
    [
      "ignores a setting",
      /^applies/,
      /did not take effect/,
      blindTo(({ nics }) => ({ nics: nics.map((nic) => ({ ...nic, ipv6: undefined })) })),
    ],
    [
      "never withdraws a setting",
      /^applies/,
      /outlasted/,
      blindTo(({ nics }) => ({ nics: nics.map((nic) => ({ ...nic, unset: [] })) })),
    ],
    [
      "plans what must fail",
      /^refuses/,
      /was planned/,
      (lab) => ({ resolve: (it, context) => lab.resolve({ ...it, vm: { ...it.vm, flavor: undefined } }, context) }),
    ],
    [
      "swallows a warning",
      /warnings/,
      /does not say/,
      (lab) => ({ remove: (have, keep, context) => lab.remove(have, keep, { ...context, warn: undefined }) }),
    ],
    [
      "names a kept disk as lost",
      /^names/,
      /disk data/,
      withPart("removal", ({ assess }) => ({ assess: (have, _, context) => assess(have, [], context) })),
    ],
    [
      "restores an old mark",
      /^takes, restores/,
      /old mark/,
      withPart("snapshots", ({ restore }) => ({ restore: (have, name, _, it) => restore(have, name, have.mark, it) })),
    ],
    ["keeps no boot log", /console/, /empty/, withPart("console", () => ({ read: async () => "" }))],
    [
      "mangles arguments",
      /^runs/,
      /did not stay text/,
      withPart("exec", ({ run }) => ({
        run: (have, it, context) =>
          run(have, { ...it, command: it.command.join(" ").replaceAll('"', "").split(" ") }, context),
      })),
    ],
    [
      "fetches an image that is there",
      /^stores/,
      /fetched again/,
      withPart("images", ({ ensure }) => ({ ensure: async (...args) => (await args[2]()) && ensure(...args) })),
    ],
    [
      "describes a guest wrongly",
      /^describes/,
      /changes it/,
      withPart("discovery", () => ({ describe: async () => ({ spec: { cpus: 3, state: "stopped" }, unsaid: [] }) })),
    ],
    ["forgets a dead host's VMs", /^takes over/, /not listed/, withPart("failover", () => ({ list: async () => [] }))],
  ])("fails a driver that %s", async (_fault, check, complaint, change) => {
    expect(await complaints(conformance(true, change), check)).toMatch(complaint);
  });

  it("notices a restart and a missing disk without a witness or a disk size", async () => {
    const bare = { witness: undefined, diskSize: undefined };
    expect(await complaints(conformance(true, understates, bare), /resize/)).toMatch(/was restarted/);
    expect(await complaints(conformance(true, ignoresDisks, bare), /^creates/)).toMatch(/disks that were declared/);
  });

  it("passes a driver that refuses the tags, descriptions and disks that its platform lacks", async () => {
    const refuses: Change = (lab) => ({
      async resolve(request, context) {
        const lacking = ["tags", "description", "disks"].filter((field) => request.vm[field] !== undefined);
        const refused = lacking.map((path) => ({ path, message: "This platform has none." }));
        return refused.length > 0 ? { refused } : lab.resolve(request, context);
      },
    });
    expect(await complaints(conformance(true, refuses, { diskSize: undefined }), /^creates|resize/)).toBe("");
  });
});
