import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  applyOne,
  cleanUpAfterEach,
  eventually,
  expectOnly,
  lab,
  openCluster,
  single,
  temporaryFolder,
} from "./harness.js";

cleanUpAfterEach();

const { folder } = lab.hosts[0]!;
const initPid = async (): Promise<string> => (await readFile(join(folder, "pid"), "utf8")).split(" ")[0]!;
const relays = async (): Promise<string[]> => [
  ...new Set((await lab.shell("host1", "cat /proc/[0-9]*/comm 2>/dev/null || true")).match(/^(virt-ssh-helper|nc)$/gm)),
];

test.each([
  ["a forwarded socket", "operator", []],
  ["virt-ssh-helper where sshd forwards nothing", "confined", ["virt-ssh-helper"]],
  ["nc where that is missing too", "minimal", ["nc"]],
])("a VM is built over %s", async (_, user, expected) => {
  await eventually(async () => expect(await relays()).toEqual([]));
  const cluster = openCluster({ hosts: [`qemu+ssh://${user}@host1/system`] });
  await expectOnly([await applyOne(cluster, single({ state: "stopped" }))]);
  expect(await relays()).toEqual(expected);
});

test("a VM is built over a local socket", async () => {
  const uri = `qemu:///system?socket=/proc/${await initPid()}/root/run/libvirt/libvirt-sock`;
  await expectOnly([await applyOne(openCluster({ hosts: [{ uri, name: "host1" }] }), single({ state: "stopped" }))]);
});

test("a user outside the libvirt group, and a host with no known key, are refused with the remedy", async () => {
  const visitor = openCluster({ hosts: ["qemu+ssh://visitor@host1/system"] });
  await expect(visitor.hosts()).rejects.toMatchObject({
    code: "permission-denied",
    message: expect.stringContaining("libvirt group"),
  });

  const knownHostsFile = join(await temporaryFolder(), "known_hosts");
  await writeFile(knownHostsFile, "");
  await expect(openCluster({ ssh: { configFile: lab.sshConfig, knownHostsFile } }).hosts()).rejects.toMatchObject({
    code: "host-key",
  });
});

test("a daemon that hangs behind a live sshd counts as silent, and one that restarts is connected to again", async () => {
  const cluster = openCluster({ hosts: ["qemu+ssh://host1/system"], timeout: "3s" });
  const expectState = (state: string) =>
    eventually(async () => expect(await cluster.hosts()).toMatchObject([{ state }]));
  await expectState("up");
  const pid = await lab.shell("host1", "cat /run/libvirtd.pid");
  await lab.shell("host1", `kill -STOP ${pid}`);
  try {
    expect(await cluster.hosts()).toMatchObject([
      { state: "unreachable", reason: expect.stringContaining("silent for 3s") },
    ]);
  } finally {
    await lab.shell("host1", `kill -KILL ${pid}`);
  }
  await expectState("up");
});
