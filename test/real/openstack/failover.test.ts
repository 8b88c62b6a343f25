import type { Fleet } from "drover";
import { openstack } from "drover/openstack";
import { expect, it } from "vitest";
import { admin, cloud, connect, hostPower, lab, reach, setService, single } from "./harness.js";

it("evacuates a dead host's server on its own volumes once the host is fenced, and leaves a local one alone", async () => {
  const fenced: string[] = [];
  const driver = openstack({ cloud: "lab-admin", cloudsFile: lab.cloudsFile });
  const failover = driver.capabilities!.failover!;
  const { takeOver } = failover;
  // The scheduler turns Drover's choice down, as it does when other projects have filled that host.
  failover.takeOver = async (lost, target, context) => {
    await setService(target.to, { status: "disabled" });
    return takeOver(lost, target, context).finally(() => setService(target.to, { status: "enabled" }));
  };
  const cluster = connect({}, { drivers: [driver], fence: async (host) => void fenced.push(host) });
  const driverOptions = { openstack: { bootFromVolume: true } };
  const db = {
    name: "db",
    failover: true,
    protect: true,
    rootDisk: "1GiB",
    disks: [{ name: "data", size: "1GiB" }],
    driverOptions,
  };
  const fleet: Fleet = { ...single(), vms: [db, { name: "cache" }] };
  await cluster.apply({ ...fleet, defaults: { ...fleet.defaults, placement: { host: "compute3" } } });
  const vm = (await reach(cluster, fleet)).vms.find(({ key }) => key === "db")!;
  const attachments = async () => (await cloud.volumes()).map(({ id, status }) => `${id} ${status}`).sort();
  const before = await attachments();
  await expect(cluster.failover("compute3")).rejects.toThrow("answers");

  await hostPower.off("compute3");
  // Nova would take a minute to miss the host.
  await setService("compute3", { forced_down: true });
  try {
    expect((await cluster.failover("compute3", { dryRun: true })).steps).toMatchObject([{ key: "db" }]);
    expect([fenced, await cloud.actions(vm.id)]).toEqual([[], ["create"]]);

    expect(await cluster.failover("compute3")).toMatchObject({ fenced: ["compute3"], stranded: [{ key: "cache" }] });
    const server = await admin.server(vm.id);
    expect([server.status, server["OS-EXT-SRV-ATTR:host"] === "compute3"]).toEqual(["ACTIVE", false]);
    expect([fenced, await cloud.actions(vm.id), await attachments()]).toEqual([
      ["compute3"],
      ["create", "evacuate", "evacuate"],
      before,
    ]);
    expect(await cloud.ports()).toContainEqual(expect.objectContaining({ device_id: vm.id, mac_address: vm.macs[0] }));
    expect((await cluster.failover("compute3")).steps).toEqual([]);
    // A dead host hides nothing from Nova, so new servers can still be planned.
    const { steps } = await cluster.plan({ ...fleet, vms: [...fleet.vms!, { name: "new" }] });
    expect(steps).toMatchObject([{ key: "new", action: "create" }]);
  } finally {
    await hostPower.on("compute3");
  }
});
