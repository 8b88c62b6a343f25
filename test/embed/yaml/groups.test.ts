import { join } from "node:path";
import { loadFleet } from "drover/yaml";
import { expect, it } from "vitest";
import { failure, setUp } from "../../support/cluster.js";
import { folderWith, writeFiles } from "../folder.js";
import { faultsOf, load } from "./reading.js";

const debian = { "bases/debian.yaml": "image: debian\nmemory: 1GiB\n" };
const web = { name: "web", count: 2, vm: { image: "debian", memory: "2GiB" } };

it.each([
  ["a group's own file", { "web.yaml": "name: web\ncount: 2\nbase: bases/debian.yaml\nvm: { memory: 2GiB }" }],
  ["a group's vm", { "f.yaml": "groups: [{ name: web, count: 2, vm: { base: bases/debian.yaml, memory: 2GiB } }]" }],
  ["a listed group", { "f.yaml": "groups: [{ name: web, count: 2, base: bases/debian.yaml, vm: { memory: 2GiB } }]" }],
  [
    "a base that is a group",
    {
      "f.yaml": "groups: [{ name: web, base: bases/pair.yaml }]",
      "bases/pair.yaml": "count: 2\nvm: { base: debian.yaml, memory: 2GiB }",
    },
  ],
])("a base file serves %s", async (_, files) => {
  expect(await load({ ...debian, ...files }, { name: "shop" })).toEqual({ name: "shop", groups: [web] });
});

it("files of groups and of VMs join the fleet's file, and a group's rollout does not make it a fleet", async () => {
  const fleet = await load({
    "fleet.yaml": "name: shop\ngroups: [{ name: a, count: 1 }]",
    "db.yaml": "name: db",
    "web.yaml": "name: web\ncount: 2\nrollout: { minAvailable: 1 }",
  });
  expect([fleet.groups!.map(({ name }) => name), fleet.vms]).toEqual([["a", "web"], [{ name: "db" }]]);
});

it("a fault in a group's base is reported where it is written", async () => {
  const files = {
    "f.yaml": "name: shop\ngroups:\n  - { name: a, count: 1 }\n  - { name: web, count: x, base: bases/debian.yaml }",
    "bases/debian.yaml": "image: debian\nmemory: 4GB\n",
  };
  expect((await faultsOf(files)).sort()).toEqual([
    expect.stringMatching(/^bases\/debian.yaml:2 groups\[1\].vm.memory: "4GB" is ambiguous/),
    expect.stringMatching(/^f.yaml:4 groups\[1\].count/),
  ]);
});

it("files in a subfolder that nothing reads are named, also in the plan", async () => {
  const folder = folderWith({
    ...debian,
    "db.yaml": "name: db\nbase: bases/debian.yaml",
    "eu/mail.yaml": "name: mail",
  });
  const warnings: string[] = [];
  const fleet = await loadFleet(folder, { name: "shop", onWarning: (it) => warnings.push(it) });
  expect(warnings).toEqual([expect.stringContaining(`not read: ${join(folder, "eu/mail.yaml")}.`)]);
  expect((await setUp().cluster.plan(fleet)).warnings).toEqual(warnings);
  expect(await faultsOf({ "eu/mail.yaml": "name: mail" })).toEqual([
    expect.stringContaining("Subfolders are not read"),
  ]);
});

it("a fault that only the plan finds names its file, line and VM", async () => {
  const vm = (name, size) => `name: ${name}\nimage: debian\ndisks:\n  - { name: data, size: ${size} }`;
  const folder = folderWith({ "git.yaml": vm("git", "2GiB"), "wiki.yaml": vm("wiki", "2GiB") });
  const { cluster } = setUp();
  await cluster.apply(await loadFleet(folder, { name: "team" }));
  writeFiles(folder, { "wiki.yaml": vm("wiki", "1GiB") });
  const fleet = await loadFleet(folder, { name: "team" });
  expect((await failure(cluster.plan(fleet))).message).toContain(
    "wiki.yaml:3: vms[1].disks.data (wiki): A disk cannot",
  );
  expect((await failure(cluster.plan(structuredClone(fleet)))).message).toContain("(wiki)");
});

it.each([
  ["a list", `vms: [${"1,".repeat(1.1e6)}x: [`],
  ["empty entries", `vms:\n${"-\n".repeat(1.1e6)}x: [`],
])("a file past the limit by %s is refused before the parser meets its later fault", async (_, text) => {
  expect(await faultsOf(text)).toEqual([expect.stringContaining("passes the limit of 1000000 values here. Split it")]);
});
