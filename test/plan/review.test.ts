import { readFileSync } from "node:fs";
import { formatPlan } from "drover";
import { describe, expect, it } from "vitest";
import { actions, failure, pools, setUp, vmFleet, webFleet } from "../support/cluster.js";

const saved = (plan) => JSON.parse(JSON.stringify(plan));
const data = { name: "data", size: "1GiB", keep: true };
const db = (more = {}) => vmFleet({ name: "db", key: "db", disks: [data], ...more });

describe("a reviewed create", () => {
  it.each([
    [{ cloudInit: { userData: "#cloud-config\n" } }, "cloudInit.userData digest"],
    [{ cloudInit: { user: "ops", sshKeys: ["ssh-ed25519 AAAA"] } }, "cloudInit.sshKeys ssh-ed25519 AAAA"],
    [{ storage: "other" }, "storage other"],
    [{ firmware: "uefi" }, "firmware uefi"],
    [{ cpuModel: "host" }, "cpuModel host"],
    [{ clone: "full" }, "clone full"],
    [{ protect: true }, "protect true"],
    [{ autostart: true }, "autostart true"],
    [{ tags: ["a", "b"] }, "tags a, b"],
    [{ description: "Books" }, "description Books"],
    [{ state: "stopped" }, "state stopped"],
    [{ name: "pg" }, "pg (key db)"],
    [{ disks: [{ ...data, keep: false }] }, "disks.data.keep false"],
    [{ networks: [{ network: "br0", pool: "lan", vlan: 7 }] }, "networks[0].vlan 7"],
    [{ placement: { together: "pair" } }, "placement.together pair"],
    [{ driverOptions: { memory: {} } }, "driverOptions digest"],
  ])("shows %j, and binds both it and its absence", async (edit, shown) => {
    const { cluster, writes } = setUp();
    const [without, within] = [saved(await cluster.plan(db())), saved(await cluster.plan(db(edit)))];
    expect(formatPlan(within, { color: false })).toContain(shown);
    expect((await failure(cluster.apply(db(edit), { plan: without }))).code).toBe("plan-changed");
    expect((await failure(cluster.apply(db(), { plan: within }))).code).toBe("plan-changed");
    expect(writes).toEqual([]);
    expect(actions(await cluster.apply(db(edit), { plan: within }))).toEqual(["create db"]);
  });

  it("binds the gateway of its pool", async () => {
    const { cluster, open } = setUp();
    const other = open({ pools: { lan: { ...pools.lan, gateway: "192.0.2.254" } } });
    expect((await failure(other.apply(db(), { plan: await cluster.plan(db()) }))).message).toContain("pools.lan");
  });
});

describe("a reviewed change", () => {
  const address = (last: number) => ({ networks: [{ network: "br0", address: `203.0.113.${last}/24` }] });
  it.each([
    [{ cloudInit: { userData: "password: first" } }, { cloudInit: { userData: "password: second" } }],
    [{ cloudInit: { user: "ops", sshKeys: ["key"] } }, { cloudInit: { user: "ops" } }],
    [address(5), address(6)],
    [{ disks: [data, { ...data, name: "logs" }] }, { disks: [data, { name: "logs", size: "1GiB" }] }],
    [{ image: "v2", clone: "full" }, { image: "v2" }],
  ])("to %j is no licence for %j, and holds no secret", async (reviewed, other) => {
    const { cluster } = setUp();
    await cluster.apply(db());
    const options = { plan: saved(await cluster.plan(db(reviewed))), allowDataLoss: true };
    expect(JSON.stringify(options)).not.toContain("password");
    expect((await failure(cluster.apply(db(other), options))).code).toBe("plan-changed");
    expect((await cluster.apply(db(reviewed), options)).steps).toHaveLength(1);
  });

  it("binds how many members are down at once", async () => {
    const { cluster } = setUp();
    await cluster.apply(webFleet());
    const fleet = (serial: number) => webFleet({ vm: { cpus: 2 }, rollout: { serial } });
    const plan = await cluster.plan(fleet(1));
    expect((await failure(cluster.apply(fleet(6), { plan }))).message).toContain("6 may now be down at once");
  });
});

it("a reviewed adoption binds which VM is adopted", async () => {
  const { cluster, lab } = setUp();
  const fleet = { name: "shop", vms: [{ name: "mail", adopt: true }] };
  lab.add({ name: "mail", host: "a", id: "500" });
  const plan = await cluster.plan(fleet);
  lab.delete("mail");
  lab.add({ name: "mail", host: "a", id: "501" });
  expect((await failure(cluster.apply(fleet, { plan }))).code).toBe("plan-changed");
});

it("plans that the first release saved still apply", async () => {
  const { cluster } = setUp();
  const rounds = JSON.parse(readFileSync(new URL("fixtures/version-1.json", import.meta.url), "utf8"));
  for (const { fleet, plan } of rounds) {
    // The fixture's VMs had other uids.
    const { steps } = await cluster.plan(fleet);
    for (const step of plan.steps) step.uid &&= steps.find(({ key }) => key === step.key)?.uid;
    expect(actions(await cluster.apply(fleet, { plan, allowDataLoss: true }))).toEqual(actions(plan));
  }
  expect(rounds.flatMap(({ plan }) => actions(plan))).toEqual(["create db", "create old", "replace db", "delete old"]);
});
