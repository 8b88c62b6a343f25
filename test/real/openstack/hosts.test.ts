import { expect, it } from "vitest";
import { admin, cloud, connect, failureOf, group, injectFailure, lab, reach, single } from "./harness.js";

const hostsOf = async (): Promise<unknown[]> => (await admin.servers()).map((server) => server["OS-EXT-SRV-ATTR:host"]);

it("shows hosts to an administrator alone, who can pin, migrate and drain", async () => {
  const cluster = connect({ cloud: "lab-admin" });
  expect(await connect().hosts()).toEqual([]);
  expect((await cluster.hosts()).map(({ name }) => name).sort()).toEqual(lab.facts.hosts);

  const members = [{ name: "web-1" }, { name: "web-2", state: "stopped" as const }];
  const fleet = group(2, { count: undefined, members, spread: "none" });
  await reach(
    cluster,
    group(2, { count: undefined, members, spread: "none", vm: { placement: { host: "compute1" } } }),
  );
  expect(await hostsOf()).toEqual(["compute1", "compute1"]);
  const { vm } = await reach(cluster, fleet);

  await cluster.drain("compute1");
  expect(await hostsOf()).not.toContain("compute1");
  expect(await cloud.servers()).toMatchObject([{ status: "ACTIVE" }, { status: "SHUTOFF" }]);
  expect(await cloud.actions(vm.id)).toEqual(["create", "live-migration"]);
  expect((await cluster.plan(fleet)).steps).toEqual([]);
});

it("notices a live migration that fails without a fault, and refuses one to a tenant", async () => {
  const cluster = connect({ cloud: "lab-admin" });
  const { vm } = await reach(cluster, single());
  const to = lab.facts.hosts.find((host) => host !== vm.host) ?? "";
  await expect(connect().migrate("shop", "db", to)).rejects.toThrow();

  await injectFailure(vm.id, "pre_live_migration");
  expect((await failureOf(cluster.migrate("shop", "db", to))).message).toContain(`it is on ${vm.host}`);
  await injectFailure(vm.id, "");
  await cluster.migrate("shop", "db", to);
  expect(await hostsOf()).toEqual([to]);
  expect((await cluster.plan(single())).steps).toEqual([]);
});
