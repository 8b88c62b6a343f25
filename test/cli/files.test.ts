import { existsSync, renameSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { parse } from "yaml";
import { actions } from "../support/cluster.js";
import { drover, read, setUp, workIn, write } from "./support.js";

const COMMANDS = `init import plan apply destroy status history log exec restart snapshot resolve disown
  migrate drain uncordon maintain rebalance resilience failover heal cordon disks images`.split(/\s+/);

describe("usage", () => {
  it.each(COMMANDS)("has help with examples for %s", async (name) => {
    expect((await drover("--help")).stdout).toMatch(new RegExp(`^  ${name} `, "m"));
    const { code, stdout } = await drover(`${name} --help`);
    expect([code, stdout]).toEqual([0, expect.stringMatching(`--json[^]*\\n\\nExamples:\\n  drover ${name}`)]);
  });

  it.each([
    ["", "Name a command"],
    ["aply", "Did you mean apply?"],
    ["drain a --dryrun", "Did you mean --dry-run?"],
    ["restart web-1", "too many arguments"],
    ["restart --group a --group b", "Give this option once"],
    ["rebalance --max-moves few", "Expected a whole number"],
    ["plan", "There is no drover.yaml"],
  ])("refuses %j", async (args, message) => {
    workIn();
    const { code, stderr, json } = await drover(`${args} --json`);
    expect([code, json().error.code, stderr]).toEqual([1, "invalid-input", expect.stringContaining(message)]);
  });
});

describe("init", () => {
  it("writes a configuration under its schema line, and never overwrites one", async () => {
    workIn();
    expect((await drover("init root@hv1 qemu:///system")).code).toBe(0);
    const text = read("drover.yaml");
    expect(text).toMatch(/^# yaml-language-server: \$schema=\S+config.schema.json\n/);
    expect(parse(text).cluster.drivers[0].hosts).toEqual(["qemu+ssh://root@hv1/system", "qemu:///system"]);
    expect(await drover("init hv2")).toMatchObject({ code: 1, stderr: expect.stringContaining("never overwritten") });
    expect(read("drover.yaml")).toBe(text);
  });

  // The history is in the store, so no platform is dialled.
  it.each([
    ["hv1", 0, ""],
    ["--driver openstack prod", 0, ""],
    ["--driver proxmox pve1", 1, "drover.yaml:10: drivers[0].token: The environment variable PROXMOX_TOKEN is not set"],
  ])("writes one that opens for %s, also with its settings uncommented", async (args, code, message) => {
    workIn();
    await drover(`init ${args}`);
    write("drover.yaml", read("drover.yaml").replace(/# (pool: |pools:| {2}lan: )/g, "$1"));
    expect(await drover("history")).toMatchObject({ code, stderr: expect.stringContaining(message) });
  });
});

describe("import", () => {
  function setUpEstate() {
    const project = setUp();
    write("drover.yaml", { ...project.config, fleets: ["estate/fleet.yaml"] });
    for (const name of ["mail", "web.1", "webx1"]) project.lab.add({ name, host: name === "mail" ? "a" : "b" });
    return project;
  }

  it("writes the missing fleet file, whose apply only adopts", async () => {
    const { lab } = setUpEstate();
    expect((await drover("plan")).stderr).toContain("run drover import");
    expect((await drover("import")).stdout).toContain("Found 3 VMs to adopt.\nWrote estate/fleet.yaml.");
    expect(actions((await drover("apply --yes --json")).json())).toEqual(["adopt mail", "adopt web.1", "adopt webx1"]);
    expect(lab.truth().map(({ fleet, boots }) => [fleet, boots])).toEqual(Array(3).fill(["estate", 1]));
  });

  it("takes only what matches, and never overwrites a file", async () => {
    setUpEstate();
    const names = async (args: string) =>
      (await drover(`import ${args} --json`)).json().fleet.vms.map(({ name }) => name);
    expect(await names("one --match web.*")).toEqual(["web.1"]);
    expect(await names("two --host a")).toEqual(["mail"]);
    const text = read("two.yaml");
    expect((await drover("import two")).code).toBe(1);
    expect((await drover("import three --out two.yaml")).code).toBe(1);
    expect((await drover("import four --match wbe*")).code).toBe(1);
    expect([read("two.yaml"), existsSync("four.yaml")]).toEqual([text, false]);
  });

  it("exits with 1 if a host's guests are missing", async () => {
    setUpEstate().lab.setReachable("b", false);
    expect(await drover("import")).toMatchObject({ code: 1, stdout: expect.stringContaining("may be missing") });
  });
});

describe("the configuration", () => {
  const fileStore = { type: "file", path: ".drover" };

  it("has paths that are relative to itself, unlike those in arguments", async () => {
    const { lab } = setUp({ cluster: { store: fileStore } });
    write("ops/drover.yaml", read("drover.yaml"));
    for (const file of ["fleet.yaml", "lab.mjs"]) renameSync(file, `ops/${file}`);
    await drover("--config ops/drover.yaml plan --out plan.json");
    expect((await drover("apply --plan plan.json --yes --config ops/drover.yaml")).code).toBe(0);
    expect(lab.truth()).toHaveLength(6);
    expect(["plan.json", "ops/.drover", ".drover"].map(existsSync)).toEqual([true, true, false]);
  });

  it.each([
    ["a byte-order mark and CRLF", (text: string) => Buffer.from(`\uFEFF${text.replaceAll("\n", "\r\n")}`)],
    ["UTF-16", (text: string) => Buffer.from(`\uFEFF${text}`, "utf16le")],
    ["JSON", (text: string) => Buffer.from(JSON.stringify(parse(text)))],
    [
      "a ratio of 1.0",
      (text: string) => text.replace("cluster:", "cluster:\n  placement: { overcommit: { memory: 1.0 } }"),
    ],
  ])("gives the same plan when it is saved with %s", async (_, save) => {
    setUp();
    const { stdout } = await drover("plan");
    write("drover.yaml", save(read("drover.yaml")));
    expect(await drover("plan")).toMatchObject({ code: 0, stdout });
  });

  it.each([
    ["fleets:", "fleet:", /drover.yaml:\d+: fleet: Unknown field. Did you mean "fleets"/],
    ["path:", "paht:", /drover.yaml:6: store.paht: Unknown field/],
    ["  store:", "\tstore:", /The configuration has 1 problem:\n {2}drover.yaml:4: .*Indent with spaces/],
  ])("names the line where %j is written as %j", async (right, wrong, message) => {
    setUp({ cluster: { store: fileStore } });
    write("drover.yaml", read("drover.yaml").replace(right, wrong));
    expect(await drover("plan")).toMatchObject({ code: 1, stderr: expect.stringMatching(message) });
  });
});
