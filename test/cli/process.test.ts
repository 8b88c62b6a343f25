// The command as a process of its own, on the Proxmox stand-in, which outlives each run.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, cpSync, existsSync, rmSync } from "node:fs";
import { resolve } from "node:path";
import { text } from "node:stream/consumers";
import { beforeAll, describe, expect, it, onTestFinished, vi } from "vitest";
import { startProxmox } from "../lab/proxmox/index.js";
import { bundle } from "../support/bundle.js";
import { read, workIn, write } from "./support.js";

const REVIEW = resolve("examples/pull-request/review.sh");
let program: string;

beforeAll(async () => {
  program = await bundle(new URL("../../src/cli/main.ts", import.meta.url));
});

const shop = (count: number, vm = {}) => ({
  name: "shop",
  groups: [{ name: "web", count, vm: { image: "debian-12", memory: "1GiB", ...vm } }],
});

async function setUp() {
  const pve = await startProxmox({ taskMs: 0, lagMs: 0 });
  onTestFinished(() => pve.stop());
  workIn();
  const cluster = { drivers: [{ type: "proxmox", ...pve.options }], store: { type: "file", path: ".drover" } };
  // A run that meets a lock which was left behind then fails, where it would wait for the lease to lapse.
  write("drover.yaml", { cluster: { ...cluster, timeouts: { lock: "20s", lease: "1h" } }, fleets: ["fleet.yaml"] });
  write("fleet.yaml", shop(2));
  write("node_modules/.bin/drover", `#!/bin/sh\nexec "${process.execPath}" "${program}" "$@"\n`);
  chmodSync("node_modules/.bin/drover", 0o755);
  return pve;
}

function start(command: string) {
  const npm = { npm_config_offline: "true", npm_config_update_notifier: "false" };
  const env = { PATH: `${resolve("node_modules/.bin")}:${process.env.PATH}`, HOME: process.cwd(), ...npm };
  const child = spawn("bash", ["-o", "pipefail", "-c", command], { env });
  onTestFinished(() => void child.kill("SIGKILL"));
  const ending = Promise.all([once(child, "close"), text(child.stdout), text(child.stderr)]);
  return { child, ended: ending.then(([[code], stdout, stderr]) => ({ code, stdout, stderr })) };
}

const shell = (command: string) => start(command).ended;

describe("the process", () => {
  it("stops at the first Ctrl-C, says how things stand, and leaves the rest to the next run", async () => {
    const pve = await setUp();
    const { child, ended } = start("exec drover apply --yes --json");
    const stop = pve.intercept(({ path }) => {
      if (!path.endsWith("/status/start")) return undefined;
      if (!child.killed) child.kill("SIGINT");
      return "hang";
    });
    const { code, stdout, stderr } = await ended;
    expect([code, JSON.parse(stdout).error.code]).toEqual([130, "aborted"]);
    expect(stderr).toMatch(/Stopping\..*Error: 0 of 2 steps done/s);
    stop();
    expect((await shell("drover apply --yes")).code).toBe(0);
    expect(pve.truth().map(({ status }) => status)).toEqual(["running", "running"]);
  });

  it("quits at a later Ctrl-C, if something will not stop", async () => {
    workIn();
    const module = 'import fs from "node:fs"; setInterval(() => {}, 1000); fs.writeFileSync("stuck", "");';
    write("stuck.mjs", `${module} export default () => new Promise(() => {});`);
    write("drover.yaml", { cluster: { drivers: [{ module: "./stuck.mjs" }], store: { type: "memory" } } });
    const { child, ended } = start(`exec "${process.execPath}" "${program}" status`);
    await vi.waitUntil(() => existsSync("stuck"), { timeout: 50_000 });
    const pressing = setInterval(() => child.kill("SIGINT"), 200);
    onTestFinished(() => clearInterval(pressing));
    expect(await ended).toMatchObject({ code: 130, stderr: expect.stringContaining("Quit at once") });
  });

  it("prints no stack trace for a module that throws in the background", async () => {
    workIn();
    write("faulty.mjs", 'export default () => new Promise(() => void Promise.reject(new Error("Lost.")));');
    write("drover.yaml", { cluster: { drivers: [{ module: "./faulty.mjs" }], store: { type: "memory" } } });
    expect(await shell(`"${process.execPath}" "${program}" status`)).toEqual({
      code: 1,
      stdout: "",
      stderr: "Error: Lost.\n",
    });
  });

  it("finishes its work although the reader of its output has left, and fails if the disk is full", async () => {
    const pve = await setUp();
    expect(await shell("drover apply --yes 2>&1 | true")).toEqual({ code: 0, stdout: "", stderr: "" });
    expect(pve.truth()).toHaveLength(2);
    expect(await shell("drover plan >/dev/full")).toMatchObject({ code: 1, stderr: expect.stringContaining("ENOSPC") });
  });
});

it("applies on merge the plan of the pull request, and loses only the data that this change allows", async () => {
  const pve = await setUp();
  const git = async (command: string) => expect(await shell(command)).toMatchObject({ code: 0 });
  const commit = () => git("git add -A && git commit -qm change");
  const merge = () => git("git switch -q main && git merge -q --no-ff --no-edit change && git switch -qC change");
  const names = () => pve.truth().map(({ name }) => name);
  cpSync(REVIEW, "review.sh");
  write("package.json", "{}");
  write(".gitignore", "review\nnode_modules\n.drover\n.npm\n");
  write(".gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
  await git("drover apply --yes && git init -qb main && git add -A && git commit -qm start && git switch -qc change");

  write("fleet.yaml", shop(1));
  await commit();
  expect(await shell("./review.sh plan main")).toMatchObject({ code: 1, stderr: expect.stringContaining('"web-2"') });
  expect(read("review/plan.md")).toContain("**Plan: 1 to delete, 1 with data loss.**");
  write("allow-data-loss/fewer web.yaml", "- { group: web }\n");
  await commit();
  expect((await shell("./review.sh plan main")).code).toBe(0);
  await merge();

  // Another change has been merged since the review.
  write("fleet.yaml", shop(1, { memory: "2GiB" }));
  expect((await shell("./review.sh apply 'pull request 1'")).stderr).toContain("more than was reviewed");
  expect(names()).toHaveLength(2);
  await git("git restore fleet.yaml");
  expect((await shell("./review.sh apply 'pull request 1'")).code).toBe(0);
  expect(names()).toEqual(["web-1"]);
  rmSync("review", { recursive: true });

  // The permission that is now on main would cover this too.
  write("fleet.yaml", shop(0));
  await commit();
  expect((await shell("./review.sh plan main")).code).toBe(1);
  await merge();
  expect((await shell("./review.sh apply 'pull request 2'")).code).toBe(1);
  expect(names()).toEqual(["web-1"]);
}, 180_000);
