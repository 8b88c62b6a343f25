import { describe, expect, it } from "vitest";
import type { Problem } from "../../../src/base/errors.js";
import { redact } from "../../../src/drivers/openstack/api/errors.js";
import type { Flavor, Port, Server } from "../../../src/drivers/openstack/api/wire.js";
import { markIn, markToMetadata, portName } from "../../../src/drivers/openstack/labels.js";
import { checkSpec } from "../../../src/drivers/openstack/plan/check-spec.js";
import { chooseFlavor, type FlavorQuestion } from "../../../src/drivers/openstack/plan/choose-flavor.js";
import { diff } from "../../../src/drivers/openstack/plan/diff.js";
import { collectInto, type Resolved, type Want } from "../../../src/drivers/openstack/plan/resolved.js";
import { describeServer } from "../../../src/drivers/openstack/read/found.js";
import { conditionOf } from "../../../src/drivers/openstack/read/server-state.js";
import { markOf, serverOf, vmOf } from "./samples.js";

const flavor = (name: string, vcpus: number, gib: number, disk = 10, extra_specs = {}): Flavor => ({
  ...{ id: `id-${name}`, name, vcpus, ram: gib * 1024, disk, extra_specs },
});
const [SMALL, MEDIUM, LARGE] = [flavor("small", 1, 1), flavor("medium", 2, 4), flavor("large", 4, 8, 40)];

describe("choosing a flavor", () => {
  const flavors = [
    LARGE,
    flavor("gpu", 2, 2, 10, { "resources:VGPU": "1" }),
    flavor("diskless", 2, 2, 0),
    MEDIUM,
    SMALL,
  ];
  function choose(vm: FlavorQuestion["vm"], rest: Partial<FlavorQuestion> = {}) {
    const problems: Problem[] = [];
    const chosen = chooseFlavor({ vm, flavors, hasLocalRoot: true, ...rest }, collectInto(problems));
    return { name: chosen?.flavor.name, note: chosen?.sizeNote, message: problems[0]?.message };
  }

  it("takes a name, an id, or the smallest ordinary one that fits", () => {
    expect(choose({ flavor: "large" }).name).toBe("large");
    expect(choose({ flavor: "id-large" }).name).toBe("large");
    expect(choose({ cpus: 2 }).name).toBe("medium");
    expect(choose({ cpus: 2 }, { hasLocalRoot: false }).name).toBe("diskless");
    expect(choose({ cpus: 1, rootDiskMiB: 11 * 1024 }).name).toBe("large");
  });

  it("stands by its choice when the cloud gains a closer fit or retires the flavor, but not when the spec changes", () => {
    const { note } = choose({ cpus: 2 });
    const later = { current: MEDIUM, note, flavors: [SMALL, flavor("snug", 2, 4, 10), flavor("a-snug", 2, 2)] };
    expect(choose({ cpus: 2 }, later).name).toBe("medium");
    expect(choose({ flavor: "medium" }, later).name).toBe("medium");
    expect(choose({ cpus: 1, memoryMiB: 1024 }, later).name).toBe("small");
  });

  it("never chooses one that would shrink an ephemeral disk or drop a TPM", () => {
    const scratch = (one: Flavor): Flavor => ({ ...one, "OS-FLV-EXT-DATA:ephemeral": 20 });
    const tpm = { "hw:tpm_version": "2.0" };
    const more = [...flavors, scratch(flavor("scratch", 4, 4)), flavor("sealed", 4, 4, 10, tpm)];
    expect(choose({ cpus: 2 }, { flavors: more, current: scratch(SMALL) }).name).toBe("scratch");
    expect(choose({ cpus: 2 }, { flavors: more, current: { ...SMALL, extra_specs: tpm } }).name).toBe("sealed");
    expect(choose({ cpus: 2 }, { current: scratch(SMALL) }).message).toContain("with the server's ephemeral disk");
  });

  it("still shrinks after a resize that was noted and did not happen", () => {
    const vm = { cpus: 1, memoryMiB: 1024 };
    expect(choose(vm, { current: MEDIUM, note: choose(vm).note }).name).toBe("small");
  });

  it("leaves an adopted server its flavor if that fits, and undeclared memory alone", () => {
    expect(choose({ cpus: 1 }, { current: MEDIUM }).name).toBe("medium");
    expect(choose({ cpus: 1 }, { current: MEDIUM, note: "medium=medium" }).name).toBe("medium");
  });

  it("refuses what Nova would accept and then roll back, or what cannot be had", () => {
    expect(choose({ flavor: "small" }, { current: LARGE }).message).toContain("cannot shrink");
    expect(choose({ flavor: "small", cpus: 2 }).message).toContain("need 2 CPUs");
    expect(choose({ flavor: "smal" }).message).toContain('Did you mean "small"?');
    expect(choose({ cpus: 64 }).message).toContain("No flavor has 64 CPUs");
  });
});

describe("the price of a change", () => {
  const mac = "fa:16:3e:00:00:01";
  const port: Port = {
    ...{ id: "p1", name: portName("shop", 0), network_id: "n1", mac_address: mac, device_id: "s1" },
    ...{ fixed_ips: [{ ip_address: "192.0.2.5" }], security_groups: ["g1"] },
  };
  const mark = markOf({ nics: [{ mac }], digests: { cloudInit: "a" } });
  const nic = { network: "lan", mac };
  const networks = (...ids: string[]) => ids.map((id) => ({ id, mayChoose: true, hasPortSecurity: true }));

  function price(wanted: Partial<Want>, changed: Partial<Resolved> = {}, server: Server = serverOf({}, mark)) {
    const have = describeServer(server, { ports: [port], floatingIps: [], volumes: [], networkNames: { n1: "lan" } });
    const resolved: Resolved = {
      ...{ options: {}, flavor: SMALL, sizeNote: "", imageId: undefined, networks: networks("n1"), canRebuild: true },
      ...{ dropsTpm: false, isAdmin: false },
      ...{ securityGroups: undefined, floatingIp: undefined, group: undefined, openHosts: undefined, ...changed },
    };
    const size = { cpus: resolved.flavor.vcpus, memoryMiB: resolved.flavor.ram, hostDiskMiB: 0 };
    const answer = diff(have, { vm: vmOf(), host: null, nics: [nic], mark, ...size, resolved, ...wanted });
    if ("refused" in answer) return answer.refused.map(({ path }) => `refused ${path}`);
    return [answer.downtime, ...answer.changes.map(({ field }) => field), ...answer.loses];
  }

  it("is nothing for a network given by id, or a rootDisk that the flavor covers", () => {
    expect(price({ vm: vmOf({ rootDiskMiB: 5000 }), nics: [{ ...nic, network: "n1" }] })).toEqual(["none"]);
  });

  it("is a restart for another flavor of the same size, a new address or another network", () => {
    expect(price({}, { flavor: flavor("fast", 1, 1) })).toEqual(["restart", "flavor"]);
    expect(price({ nics: [{ ...nic, address: "192.0.2.6" }] })).toEqual(["restart", "networks[0].address"]);
    expect(price({ nics: [{ ...nic, network: "dmz" }] }, { networks: networks("n2") })).toEqual([
      "restart",
      "networks[0]",
    ]);
  });

  it("is live for a further interface or other security groups", () => {
    expect(price({ nics: [nic, { ...nic, mac: "02" }] }, { networks: networks("n1", "n1") })).toEqual([
      "live",
      "networks[1]",
    ]);
    const groups = { options: { securityGroups: ["web"] }, securityGroups: [{ id: "g2", name: "web" }] };
    expect(price({}, groups)).toEqual(["live", "driverOptions.openstack.securityGroups"]);
  });

  it("is the root disk for a new image, user data or key pair, but not for the same image by its id", () => {
    expect(price({ vm: vmOf({ image: "new" }) }, { imageId: "i2" })).toEqual(["restart", "image", "root disk"]);
    expect(price({ mark: { ...mark, digests: { cloudInit: "b" } } })).toEqual(["restart", "cloudInit", "root disk"]);
    expect(price({}, { options: { keyPair: "ops" } })).toContain("root disk");
    expect(price({ vm: vmOf({ image: "i1" }) }, { imageId: "i1" })).toEqual(["none", "image"]);
  });

  it("repeats a rebuild that was cut off only if it did not work", () => {
    const noted = { ...mark, notes: { rebuild: "i1" } };
    expect(price({}, {}, serverOf({}, noted))).toEqual(["none", "unfinished"]);
    expect(price({}, {}, serverOf({ status: "ERROR", "OS-EXT-STS:vm_state": "error" }, noted))).toContain("root disk");
  });

  it("is a restart for a server that is down only for a task under way", () => {
    const busy = serverOf({ "OS-EXT-STS:task_state": "resize_prep" }, mark);
    expect(price({}, { flavor: MEDIUM }, busy)[0]).toBe("restart");
  });

  it("is refused where Nova has no way", () => {
    expect(price({}, { options: { bootFromVolume: true } })).toEqual([
      "refused driverOptions.openstack.bootFromVolume",
    ]);
    expect(price({ vm: vmOf({ image: "new" }) }, { imageId: "i2", canRebuild: false })).toEqual(["refused image"]);
  });
});

it.each<[string, string, string | null, number, string]>([
  ["ACTIVE", "active", "powering-off", 1, "stopped busy"],
  ["RESIZE", "active", "resize_migrating", 1, "stopped busy"],
  ["MIGRATING", "active", "migrating", 1, "running busy"],
  ["BUILD", "building", null, 0, "stopped busy"],
  ["VERIFY_RESIZE", "resized", null, 1, "running unconfirmed"],
  ["VERIFY_RESIZE", "resized", null, 4, "stopped unconfirmed"],
  ["ACTIVE", "active", null, 6, "error settled"],
  ["SHELVED_OFFLOADED", "shelved_offloaded", null, 4, "stopped settled"],
  ["UNKNOWN", "active", null, 1, "unknown settled"],
])("reads %s (%s, task %s, power %i) as %s", (status, vmState, task, power, expected) => {
  const states = { "OS-EXT-STS:vm_state": vmState, "OS-EXT-STS:task_state": task, "OS-EXT-STS:power_state": power };
  const { state, phase } = conditionOf(serverOf({ status, ...states }));
  expect(`${state} ${phase}`).toBe(expected);
});

it("refuses every field that OpenStack cannot honour, together", () => {
  const { problems } = checkSpec(
    vmOf({
      ...{ name: "web 🐑", clone: "full", cpuModel: "host", firmware: "uefi", autostart: true, tags: ["a/b"] },
      networks: [{ network: "lan", vlan: 7 }],
      disks: [{ name: "data", sizeMiB: 1500, keep: false }],
      cloudInit: { userData: "x".repeat(49_150) },
      driverOptions: { openstack: { keypair: "ops" } },
    }),
  );
  expect(problems.map(({ path }) => path).sort()).toEqual([
    ...["autostart", "clone", "cloudInit", "cpuModel", "disks[0].size", "driverOptions.openstack.keypair"],
    ...["firmware", "name", "networks[0].vlan", "tags"],
  ]);
});

it("keeps a mark of any length in pieces that Nova takes, and replaces it with one merge", () => {
  const long = markOf({ notes: { text: "é 🐑".repeat(200) } });
  const first = markToMetadata(long);
  expect(Object.keys(first).length).toBeGreaterThan(10);
  expect(Object.entries(first).every(([key, value]) => /^[\w:.]+$/.test(key) && /^[ -~]{1,255}$/.test(value))).toBe(
    true,
  );
  expect(markIn(Object.fromEntries(Object.entries(first).sort()))).toEqual({ mark: long });
  expect(markIn({ ...first, ...markToMetadata(markOf(), first) })).toEqual({ mark: markOf() });
  expect(markIn({ ...first, "drover:mark.1": "" }).unreadableMark?.error.code).toBe("damaged-data");
});

it.each([
  "Invalid input for field/attribute user_data. Value: c2VjcmV0. Too short",
  "Invalid input for field/attribute server. Value: {'name': 'web', 'user_data': 'c2VjcmV0'}.",
  `Build failed: ${"c2VjcmV0".repeat(9)}`,
])("hides user data in: %s", (text) => {
  expect(redact(text)).not.toContain("c2VjcmV0");
  expect(redact(text)).toContain(text.slice(0, 12));
});
