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

it.each([
  [
    ["本番", "開発"],
    ["tag_本番", "tag_開発"],
  ],
  [
    ["pre-prod", "pre.prod", "pre_prod"],
    ["tag_pre_2d_prod", "tag_pre_2e_prod", "tag_pre_prod"],
  ],
  [
    ["🔴", "🟢", "café"],
    ["tag__1f534_", "tag__1f7e2_", "tag_caf_"],
  ],
])("gives each of the tags %j a group of its own", (tags, groups) => {
  const { children } = toAnsibleInventory(tags.map((tag, index) => vm(`vm-${index}`, { tags: [tag] }))).all;
  expect(groups.map((group) => Object.keys(children[group]!.hosts))).toEqual(tags.map((_, index) => [`vm-${index}`]));
});

it("keeps hosts apart too, and refuses names that no spelling tells apart", () => {
  const { children } = toAnsibleInventory([vm("a", { host: "hv-1" }), vm("b", { host: "hv.1" })]).all;
  expect(children).toMatchObject({ host_hv_2d_1: { hosts: { a: {} } }, host_hv_2e_1: { hosts: { b: {} } } });
  expect(() => toAnsibleInventory([vm("a", { tags: ["a-b", "a.b", "a_2d_b"] })])).toThrow(/tag_a-b: .*another group/);
});
