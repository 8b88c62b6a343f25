import { toAnsibleInventory } from "drover";
import { expect, it } from "vitest";
import { vm } from "./sample-vm.js";

it("lists each VM under its name, in the groups of its fleet, group, host, state and tags", () => {
  const { all } = toAnsibleInventory([vm("web-1", { group: "web", address: "192.0.2.1", tags: ["a-b"] })]);
  expect(all.hosts["web-1"]).toMatchObject({ ansible_host: "192.0.2.1", drover_id: "id-web-1" });
  expect(Object.keys(all.children)).toEqual(["fleet_shop", "group_web", "host_hv1", "state_running", "tag_a_b"]);
});

it("tells apart the VMs of two fleets that share a name, and refuses those that it cannot", () => {
  expect(Object.keys(toAnsibleInventory([vm("db"), vm("db", { fleet: "blog" })]).all.hosts)).toEqual([
    "db.shop",
    "db.blog",
  ]);
  expect(() => toAnsibleInventory([vm("db"), vm("db")])).toThrow(/Another VM is also db.shop/);
});
