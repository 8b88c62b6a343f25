// A real Debian 12 guest, reached through its agent. The tests run in order and share its two boots.
import { copyFile } from "node:fs/promises";
import { join } from "node:path";
import type { Cluster, Fleet } from "drover";
import { libvirt } from "drover/libvirt";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { installDebian } from "../../lab/libvirt/install.js";
import { ABRUPT, DRIVER, expectNoChanges, lab, openCluster } from "./harness.js";

const PATIENCE_MS = 900_000;
vi.setConfig({ testTimeout: PATIENCE_MS });

// The runcmd lasts until the test lets it end.
const userData = `#cloud-config
runcmd: ["touch /run/begun; until [ -e /run/go ]; do sleep 1; done; echo set-up-done | tee /root/ready >/dev/ttyS0"]
`;
const fleet: Fleet = {
  name: "shop",
  vms: [
    {
      name: "db",
      image: "debian-12.qcow2",
      memory: "512MiB",
      placement: { host: "host1" },
      networks: [{ network: "br0", pool: "lan" }],
      cloudInit: { userData },
    },
  ],
  rollout: { health: { cloudInit: true }, healthInterval: "5s", healthTimeout: `${PATIENCE_MS}ms` },
};

const driver = libvirt({ ...DRIVER, ...ABRUPT });
let cluster: Cluster;

const agent = async (execute: string, given?: object) =>
  JSON.parse(await lab.virsh("host1", ["qemu-agent-command", "db", JSON.stringify({ execute, arguments: given })]))
    .return;
const hasFile = async (path: string) => agent("guest-file-close", { handle: await agent("guest-file-open", { path }) });
const exec = (command: string[], input?: string) => cluster.exec("shop", "db", command, { input, timeout: "5m" });

beforeAll(async () => {
  await copyFile(await installDebian(), join(lab.folder, "hosts", "host1", "lib", "images", "debian-12.qcow2"));
  cluster = openCluster({}, { drivers: [driver] });
}, 2 * PATIENCE_MS);

afterAll(async () => {
  await cluster.close();
  await lab.reset();
});

test("the cloudInit gate waits for a slow runcmd, and the boot log shows its output", async () => {
  const ended = vi.fn();
  const applying = cluster.apply(fleet);
  applying.then(ended, ended);
  await vi.waitFor(() => hasFile("/run/begun"), { timeout: PATIENCE_MS, interval: 3000 });
  expect(await cluster.status(fleet)).toMatchObject([{ healthy: false }]);
  expect(ended).not.toHaveBeenCalled();
  await agent("guest-exec", { path: "touch", arg: ["/run/go"] });
  await applying;
  await hasFile("/root/ready");
  expect(await cluster.bootLog("shop", "db")).toMatch(/Loading Linux.*set-up-done/s);
});

test("exec returns output and status, and names a program that is missing", async () => {
  expect(await exec(["sh", "-c", "hostname; cat >&2; exit 3"], "é")).toEqual({
    exitCode: 3,
    stdout: "db\n",
    stderr: "é",
  });
  expect(await exec(["sh", "-c", "kill -9 $$"])).toMatchObject({ exitCode: 137 });
  await expect(exec(["no-such-program"])).rejects.toThrow(/no-such-program could not be started/);
});

test("the next run undoes a freeze that a killed snapshot left, and its snapshot is quiesced", async () => {
  const kill = new AbortController();
  vi.spyOn(driver.capabilities!.snapshots!, "take").mockImplementationOnce(async () => {
    await lab.virsh("host1", ["domfsfreeze db"]);
    kill.abort();
    throw kill.signal.reason;
  });
  await exec(["sh", "-c", "echo early >/root/before"]);
  await expect(cluster.snapshots.take(fleet, { name: "one", signal: kill.signal })).rejects.toThrow();
  expect(await agent("guest-fsfreeze-status")).toBe("frozen");
  const { snapshots } = await cluster.snapshots.take(fleet, { name: "one" });
  expect(snapshots).toMatchObject([{ name: "one", consistency: "quiesced" }]);
  expect(await agent("guest-fsfreeze-status")).toBe("thawed");
});

test("a file written after a snapshot is gone after the restore", async () => {
  const before = await cluster.vms({ fleet: "shop" });
  expect(await exec(["sh", "-c", "echo late >/root/after && sync"])).toMatchObject({ exitCode: 0 });
  await cluster.snapshots.restore(fleet, { name: "one", allowDataLoss: ["db"] });
  expect((await exec(["ls", "/root"])).stdout).toBe("before\nready\n");
  expect(await cluster.vms({ fleet: "shop" })).toMatchObject(before.map(({ id, address }) => ({ id, address })));
  await expectNoChanges(cluster, fleet);
});
