import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, it } from "vitest";
import fenceAgent from "../../../examples/fence-agent.js";
import { failure, setUp, small, vmFleet } from "../../support/cluster.js";

const folder = mkdtempSync(join(tmpdir(), "drover-fence-"));
afterAll(() => rmSync(folder, { recursive: true }));

const agent = "/usr/sbin/fence_dummy";

/** A VM on a host that is cut off. `fence_dummy` keeps that host's power in a file. */
async function cutOff() {
  const { cluster, lab, open } = setUp();
  const { vms } = await cluster.apply(vmFleet({ name: "db", ...small, storage: "shared", failover: true }));
  const { host } = vms[0];
  const status_file = join(mkdtempSync(join(folder, "a b=")), "power");
  writeFileSync(status_file, "on");
  lab.setReachable(host, false);
  const power = () => readFileSync(status_file, "utf8");
  const hostsRunning = () => lab.truth().flatMap((vm) => (vm.state === "running" ? vm.host : []));
  return { lab, open, host, status_file, power, hostsRunning };
}

const signal = new AbortController().signal;

it("powers off the host that it is given, and no other, and again if it is off", async () => {
  const { host, status_file, power } = await cutOff();
  const other = await cutOff();
  const fence = fenceAgent({ agent, hosts: { [host]: { status_file }, other: { status_file: other.status_file } } });
  await fence(host, { signal });
  await fence(host, { signal });
  expect([power(), other.power()]).toEqual(["off", "on"]);
});

/** The virtual clock does not wait for a real process, so the runner gets the real one. */
const failOver = ({ open, host, lab, power }, options) => {
  const powerOff = fenceAgent(options);
  const fence = async (...args) => {
    await powerOff(...args);
    if (power() === "off") lab.powerOff(host);
  };
  return open({ fence, clock: undefined }).failover(host);
};

it("lets a failover start the VM elsewhere", async () => {
  const world = await cutOff();
  const { host, status_file } = world;
  const { fenced, vms } = await failOver(world, { agent, hosts: { [host]: { status_file } } });
  expect([fenced, world.power(), world.hostsRunning()]).toEqual([[host], "off", [vms[0].host]]);
  expect(vms[0].host).not.toBe(host);
});

it.each([
  ["a device that does not obey", { agent, options: { type: "fail", power_timeout: 1 } }, "off ended with 1"],
  ["an agent that claims success and does nothing", { agent: "true" }, "status ended with 0"],
  ["an agent that is not installed", { agent: "fence_none" }, "ENOENT"],
  ["a host with no entry", { agent, hosts: {} }, "no entry"],
])("starts nothing with %s", async (_, options, reason) => {
  const world = await cutOff();
  const { host, status_file } = world;
  const error = await failure(failOver(world, { hosts: { [host]: { status_file } }, ...options }));
  expect([error.code, world.power(), world.hostsRunning()]).toEqual(["fence-failed", "on", [host]]);
  expect(error.message).toContain(reason);
});

it.each([{ password: "x\naction=reboot" }, { action: "reboot" }])("refuses the option %j at once", (options) => {
  expect(() => fenceAgent({ agent, options, hosts: { a: {} } })).toThrow("cannot be passed on");
});
