import { describe, expect, it } from "vitest";
import { setUp, small, vmFleet, webFleet } from "../support/cluster.js";

describe("a plan warns", () => {
  const hosts = ["a", "b", "c"].map((name) => ({
    name,
    cpus: 16,
    memory: "64GiB",
    labels: { rack: name === "c" ? "r2" : "r1" },
  }));

  it.each([
    [{ spread: "require" }, "a", "must be spread over hosts, but these share a"],
    [{ spread: "require", spreadOver: "rack" }, "a", "must be spread over rack, but these share r1"],
    [{ spread: "none", vm: { placement: { together: "pair" } } }, "c", "must share a host"],
    [{ vm: { placement: { labels: { rack: "r1" } } } }, "c", "must be on a host with rack=r1, and are not: web-2 on c"],
  ] as const)("for as long as a move by hand breaks %j", async (group, host, warning) => {
    const { cluster, lab, vm } = setUp({ hosts });
    const fleet = webFleet({ count: 2, ...group });
    expect((await cluster.apply(fleet)).warnings).toEqual([]);
    for (const [name, to] of [
      ["web-1", "a"],
      ["web-2", host],
    ])
      if (vm(name).host !== to) lab.move(name, to);
    for (const { steps, warnings } of [await cluster.apply(fleet), await cluster.plan(fleet)]) {
      expect([steps, warnings]).toEqual([[], [expect.stringContaining(warning)]]);
    }
  });

  it("of a group that seems renamed, and pairs numbered VMs by their numbers", async () => {
    const { cluster } = setUp();
    await cluster.apply(webFleet({ count: 3 }));
    const warnings = async (group) => (await cluster.plan(webFleet({ count: 3, ...group }))).warnings;
    expect(await warnings({ name: "www" })).toEqual([
      expect.stringContaining('www is web renamed, give it formerly: ["web"]'),
    ]);
    expect(await warnings({ namePattern: "w{n:2}" })).toEqual(
      [1, 2, 3].map((n) => expect.stringContaining(`w0${n} is web-${n} `)),
    );
    expect(await warnings({ count: 4, omit: [2] })).toEqual([]);
  });

  it("of a namesake in another fleet, as after an edit of the fleet's name", async () => {
    const { cluster } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    const { warnings } = await cluster.plan({ name: "store", vms: [{ ...small, name: "db", adopt: true }] });
    expect(warnings).toEqual([expect.stringContaining('The fleet "shop" already has a VM named db')]);
  });
});

describe("SSH keys", () => {
  const [ann, bob] = ["ssh-ed25519 AAAA ann", "ssh-ed25519 BBBB bob"];
  const spellings = [[ann, bob], [`${ann}\n`, `${bob}\r\n`], [` ${bob} `, ann], [`${ann}\n${bob}\n`]];
  const fleet = (sshKeys: string[]) => vmFleet({ name: "db", cloudInit: { sshKeys } });

  it.each(spellings.map((keys) => [keys]))("applied as %j are the same keys in any spelling", async (applied) => {
    const { cluster, writes } = setUp();
    await cluster.apply(fleet(applied));
    writes.length = 0;
    for (const keys of spellings) await cluster.apply(fleet(keys));
    expect(writes).toEqual([]);
    expect((await cluster.plan(fleet([ann]))).steps).toHaveLength(1);
  });
});
