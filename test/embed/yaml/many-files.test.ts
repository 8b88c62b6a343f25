import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { loadFleet } from "drover/yaml";
import { describe, expect, it } from "vitest";
import { folderWith } from "../folder.js";
import { faultsOf, load } from "./reading.js";

const name = "shop";
const BASE = `image: debian
cpus: 2
tags: [a, b]
description: Shared
cloudInit: { user: ops, hostname: any }
disks:
  - { name: data, size: 10GiB }
  - { name: logs, size: 1GiB }
`;

describe("files with a VM each", () => {
  it("come from documents, lists and folders, in order", async () => {
    const files = {
      "a.yaml": "name: a\n---\nname: b\n",
      "b.json": '[{ "name": "c" }, { "name": "d" }]',
      "c.yml": "name: e",
      ".hidden.yaml": "name: f",
      "README.md": "# VMs",
    };
    expect(await load(files, { name })).toEqual({ name, vms: [..."abcde"].map((it) => ({ name: it })) });
  });

  it("join the fleet of another file, whose name the option overrides", async () => {
    const files = { "db.yaml": "name: db", "fleet.yaml": "name: old\ndefaults: { image: debian }\nvms: [{ name: a }]" };
    expect(await load(files, { name })).toEqual({
      name,
      defaults: { image: "debian" },
      vms: [{ name: "a" }, { name: "db" }],
    });
  });

  it("are read once, however often they are named", async () => {
    const folder = folderWith({ "db.yaml": "name: db" });
    symlinkSync("db.yaml", join(folder, "link.yaml"));
    expect((await loadFleet([pathToFileURL(join(folder, "db.yaml")), folder], { name })).vms).toHaveLength(1);
  });

  it("have their faults reported together", async () => {
    const folder = folderWith({ "a.yaml": "name: [", "empty/README.md": "" });
    const paths = ["a.yaml", "gone.yaml", "empty"].map((it) => join(folder, it));
    await expect(loadFleet(paths, { name })).rejects.toThrow(
      /a.yaml:1: .*\n.*gone.yaml: There is no such file.\n.*empty: This folder holds no/,
    );
  });

  it("name both files of a key that is used twice", async () => {
    const [fault] = await faultsOf({ "a.yaml": "name: db", "b.yaml": "cpus: 1\nname: db" }, { name });
    expect(fault).toMatch(/^b.yaml:\d .*a.yaml:1/);
  });

  it("are refused as no files at all, or with a misspelt option", async () => {
    await expect(loadFleet([], { name })).rejects.toThrow(/paths: This must not be empty/);
    await expect(loadFleet("x", { nmae: name } as object)).rejects.toThrow(/Did you mean "name"/);
  });
});

describe("base files", () => {
  it("merge objects deeply and named lists by name, replace other lists, and lose what is null", async () => {
    const db = `base: bases/vm.yaml
name: db
tags: [c]
description: null
cloudInit: { hostname: db }
disks: [{ name: logs, keep: true }, { name: wal, size: 2GiB }]`;
    expect((await load({ "bases/vm.yaml": BASE, "db.yaml": db }, { name })).vms).toEqual([
      {
        name: "db",
        image: "debian",
        cpus: 2,
        tags: ["c"],
        cloudInit: { user: "ops", hostname: "db" },
        disks: [
          { name: "data", size: "10GiB" },
          { name: "logs", size: "1GiB", keep: true },
          { name: "wal", size: "2GiB" },
        ],
      },
    ]);
  });

  it("chain from their own folder, and the later of several wins", async () => {
    const files = {
      "bases/root.yaml": "image: debian\ncpus: 1\nmemory: 1G",
      "bases/big.yaml": "base: root.yaml\ncpus: 8",
      "bases/roomy.yaml": "memory: 64G",
      "db.yaml": "base: [bases/big.yaml, bases/roomy.yaml]\nname: db",
    };
    expect((await load(files, { name })).vms).toEqual([{ name: "db", image: "debian", cpus: 8, memory: "64G" }]);
  });

  it("serve whole fleets too", async () => {
    const files = {
      "common.yaml": "name: shop\ngroups: [{ name: web, count: 2, vm: { cpus: 1 } }]",
      "prod.yaml": "base: common.yaml\ngroups: [{ name: web, count: 6 }]",
    };
    expect(await load(files)).toEqual({ name, groups: [{ name: "web", count: 6, vm: { cpus: 1 } }] });
  });

  it("are no VMs when they lie among them, unless they name one", async () => {
    const files = { "base.yaml": "cpus: 2", "a.yaml": "base: base.yaml\nname: a", "b.yaml": "base: a.yaml\nname: b" };
    expect((await load(files, { name })).vms).toEqual([
      { name: "a", cpus: 2 },
      { name: "b", cpus: 2 },
    ]);
  });

  it("are blamed once for their own faults, and not for those of an override", async () => {
    const files = {
      "bases/vm.yaml": BASE.replace("10GiB", "10GB"),
      "a.yaml": "base: bases/vm.yaml\nname: a\ndisks:\n  - name: logs\n    size: 3",
      "b.yaml": "base: bases/vm.yaml\nname: b",
    };
    expect(await faultsOf(files, { name })).toEqual([
      expect.stringMatching(/^bases\/vm.yaml:7 disks\[0\].size: .*ambiguous/),
      expect.stringMatching(/^a.yaml:5 disks\[1\].size: .*no unit/),
    ]);
  });

  it.each([
    ["is missing", {}, /^db.yaml:2 base: b\/1.yaml: There is no such file/],
    ["has two documents", { "b/1.yaml": "cpus: 1\n---\ncpus: 2" }, /^b\/1.yaml:3 : A base file holds one document/],
    ["names no path", { "b/1.yaml": "base: { file: x }" }, /^b\/1.yaml:1 base: Expected the path/],
    [
      "leads back to itself",
      { "b/1.yaml": "base: 2.yaml", "b/2.yaml": "base: ../b/1.yaml" },
      /cycle: db.yaml -> b\/1.yaml -> b\/2.yaml -> b\/1.yaml/,
    ],
  ])("give a refusal when one %s", async (_, bases, fault) => {
    const files = { ...bases, "db.yaml": "name: db\nbase: b/1.yaml" };
    expect(await faultsOf(files, { name })).toEqual([expect.stringMatching(fault)]);
  });

  it("are merged once each, however many ways lead to them", async () => {
    const chain = Array.from({ length: 30 }, (_, n) => [`b/${n}.yaml`, `base: [${n + 1}.yaml, ${n + 1}.yaml]`]);
    const files = { ...Object.fromEntries(chain), "b/30.yaml": "cpus: 3", "db.yaml": "name: db\nbase: b/0.yaml" };
    expect((await load(files, { name })).vms).toEqual([{ name: "db", cpus: 3 }]);
  });
});

describe("a format of one's own", () => {
  const base = (document: Record<string, unknown>): string | undefined => document.extends as string | undefined;

  it("is merged first and mapped afterwards, each document on its own copy", async () => {
    const files = {
      "b/small.yaml": "cores: '2'\nroles: [any]",
      "vms.yaml": "extends: b/small.yaml\nhost: a\n---\nextends: b/small.yaml\nhost: b\n---\nnote: no VM",
    };
    const map = async ({ host, cores, roles }: Record<string, unknown>) => {
      if (!host) return undefined;
      (roles as string[]).push(String(host));
      return { name: String(host), cpus: cores as number, tags: roles as string[] };
    };
    expect((await load(files, { name, base, map })).vms).toEqual([
      { name: "a", cpus: 2, tags: ["any", "a"] },
      { name: "b", cpus: 2, tags: ["any", "b"] },
    ]);
  });

  it("has the faults of its callbacks and their results put down to the document", async () => {
    const text = "host: a\n---\nhost: b";
    const picky = ({ host }: Record<string, unknown>) => {
      if (host === "b") throw new Error("Not b.");
      return { name: "a" };
    };
    expect(await faultsOf(text, { name, map: picky })).toEqual(["fleet.yaml:3 : The map callback failed: Not b."]);
    const sized = ({ host }: Record<string, unknown>) => ({ name: String(host), cpus: host === "b" ? 0 : 1 });
    expect(await faultsOf(text, { name, map: sized })).toEqual(["fleet.yaml:3 cpus: Expected at least 1."]);
  });
});
