import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, it, onTestFinished } from "vitest";
import { folderWith } from "../../embed/folder.js";
import { Lab } from "../../lab/libvirt/index.js";
import { endRuns, LAB_FOLDER, outputOf, startTofu, tofu, tryTofu, writeConfiguration } from "./tofu.js";

const lab = new Lab(LAB_FOLDER);
const CLUSTER = {
  drivers: [{ type: "libvirt", ...lab.driverOptions }],
  store: { type: "file", path: ".drover" },
  pools: { lan: lab.pool(), ids: { range: [1, 9] } },
};

const configure = (folder: string, resources: string): void => writeConfiguration(folder, CLUSTER, resources);

async function projectWith(resources: string): Promise<string> {
  const folder = folderWith();
  configure(folder, resources);
  await tofu(folder, "init");
  return folder;
}

const fleetOf = (vm: string, rest = ""): string => `resource "drover_fleet" "it" {
  fleet = { name = "solo", vms = [{ name = "db", image = "base.qcow2", memory = "256MiB", ${vm} }], ${rest} }
}
`;

afterEach(endRuns);

it("reports a fleet's faults before anything connects", async () => {
  const { status, output } = await tryTofu(await projectWith(fleetOf("cpus = 0.1, tag = []")), "validate");
  expect(status).toBe(1);
  expect(output).toMatch(/fleet.vms\[0\].cpus: Expected a whole number.*fleet.vms\[0\].tag: .*Did you mean "tags"/);
});

it("plans around unknown values, saves an interrupted update as unfinished, and restores a lost store", async () => {
  onTestFinished(() => lab.reset());
  const vm = `networks = [{ network = "br0", pool = "lan" }], description = "Number \${drover_allocation.it.value}"`;
  const allocation = `resource "drover_allocation" "it" {
  pool = "ids"
  key  = "db"
}
output "number" { value = drover_allocation.it.value }
`;
  const folder = await projectWith(allocation + fleetOf(`${vm}, state = "stopped"`));
  await tofu(folder, "apply", "-auto-approve");
  const { vms } = JSON.parse(readFileSync(join(folder, "terraform.tfstate"), "utf8")).resources.find(
    ({ type }: { type: string }) => type === "drover_fleet",
  ).instances[0].attributes;
  expect(await lab.virsh(vms.db.host, ["desc", "db"])).toBe("Number 1");

  // Nothing answers on this port, so the update waits until it is interrupted.
  configure(folder, allocation + fleetOf(vm, "rollout = { health = { tcp = { port = 81 } } }"));
  rmSync(join(folder, ".drover"), { recursive: true });
  const { pid, ended } = startTofu(folder, ["apply", "-auto-approve"]);
  await expect
    .poll(() => lab.virsh(vms.db.host, ["domstate", "db"]), { timeout: 120_000, interval: 500 })
    .toBe("running");
  process.kill(-pid, "SIGINT");
  expect((await ended).output).toContain("aborted");
  expect(readFileSync(join(folder, "terraform.tfstate"), "utf8")).toMatch(/"finished": ?false/);
  expect(await outputOf(folder, "number")).toBe("1");

  const { status, output } = await tryTofu(folder, "plan", "-detailed-exitcode");
  expect([status, output]).toEqual([2, expect.stringContaining("0 to add, 1 to change, 0 to destroy")]);
});
