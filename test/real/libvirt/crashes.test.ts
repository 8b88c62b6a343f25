import { type Fleet, fileStore } from "drover";
import { expect, test } from "vitest";
import { run } from "../../lab/install.js";
import { bundle } from "../../support/bundle.js";
import {
  ABRUPT,
  addImage,
  answerOf,
  applyOne,
  cleanUpAfterEach,
  DRIVER,
  disksOf,
  expectOnly,
  HEALTHY,
  lab,
  openCluster,
  otherHost,
  single,
  temporaryFolder,
} from "./harness.js";
import type { Job } from "./runner.js";

cleanUpAfterEach();

const RUNNER = await bundle(new URL("runner.ts", import.meta.url));
const disks = [{ name: "data", size: "16MiB", keep: true }];

async function setUp() {
  const store = await temporaryFolder();
  const cluster = openCluster(ABRUPT, { store: fileStore(store) });
  /** Has a runner killed as it applies the fleet, then applies it again and checks that the lab holds only its VM. */
  async function crashAndRerun(fleet: Fleet, kill: Job["kill"], images: string[] = []) {
    const job: Job = { driver: { ...DRIVER, ...ABRUPT }, store, pool: lab.pool(), fleet, kill };
    const ending = await run(process.execPath, [RUNNER, JSON.stringify(job)]).catch((error) => error);
    expect(ending.signal, `${JSON.stringify(kill)}: ${ending.stderr}`).toBe("SIGKILL");
    const vm = await applyOne(cluster, fleet, true);
    await expectOnly([vm], images);
    expect(await lab.virsh(vm.host, ["domstate", vm.id])).toBe(vm.state === "running" ? "running" : "shut off");
    return vm;
  }
  return { cluster, crashAndRerun };
}

test.each<[string, Job["kill"]]>([
  ["the definition", { call: "define" }],
  ["the root disk is begun", { call: "cloneVolume", withoutReply: true }],
  ["the data disk", { call: "createVolume" }],
  ["the empty seed", { call: "createVolume", nth: 2 }],
  ["the start is sent", { call: "start", withoutReply: true }],
])("a create that is killed after %s ends as one running VM and no orphan", async (_, kill) => {
  const { crashAndRerun } = await setUp();
  expect(await crashAndRerun(single({ disks, clone: "full" }), kill)).toMatchObject({
    state: "running",
    disks: [{ sizeMiB: 16 }],
  });
});

test("a create whose start fails is finished by a rerun, or removed whole by a destroy", async () => {
  const { cluster } = await setUp();
  const file = "/var/lib/libvirt/late.img";
  const xml = `<domain><devices><disk type='file'><source file='${file}'/><target dev='vdx'/></disk></devices></domain>`;
  const fleet = single({ driverOptions: { libvirt: { xml } }, placement: { host: "host1" } });
  await expect(cluster.apply(fleet)).rejects.toThrow(/late\.img/);
  await cluster.destroy("shop");
  await expectOnly([]);

  await expect(cluster.apply(fleet)).rejects.toThrow(/late\.img/);
  await lab.shell("host1", `truncate -s 1M ${file}`);
  await expectOnly([await applyOne(cluster, fleet)]);
  await cluster.destroy("shop");
  await lab.shell("host1", `rm ${file}`);
});

test("a replacement that is killed at any point keeps the id, the address and the kept disk", async () => {
  const images = await addImage("next.qcow2");
  const { cluster, crashAndRerun } = await setUp();
  const { id, address, macs, disks: kept } = await applyOne(cluster, single({ disks }, HEALTHY));
  await disksOf(address, "data=ledger");
  const kills: Job["kill"][] = [
    { call: "createVolume" },
    { call: "destroy" },
    { call: "define" },
    { call: "start" },
    { call: "deleteVolume" },
  ];
  for (const [index, kill] of kills.entries()) {
    const image = index % 2 === 0 ? "next.qcow2" : "base.qcow2";
    const vm = await crashAndRerun(single({ disks, image }), kill, images);
    expect(vm).toMatchObject({ id, address, macs, disks: kept, image });
    expect(await lab.virsh(vm.host, ["dumpxml", id])).toContain(`images/${image}'`);
  }
  expect(await disksOf(address)).toMatchObject({ data: { word: "ledger" } });
});

test.each<[string, Job["kill"][]]>([
  [
    "default",
    [
      { call: "migratePrepare" },
      { call: "migratePerform", withoutReply: true },
      { call: "migratePerform" },
      { call: "migrateFinish" },
      { call: "migrateConfirm" },
    ],
  ],
  ["shared", [{ call: "migratePerform" }, { call: "migrateFinish" }]],
])(
  "a live migration in the %s pool that is killed at any point ends with the same boot on one host",
  async (storage, kills) => {
    const { cluster, crashAndRerun } = await setUp();
    let { host, address } = await applyOne(cluster, single({ disks, storage, autostart: true }, HEALTHY));
    const { bootId } = await answerOf(address);
    await disksOf(address, "data=ledger");
    for (const kill of kills) {
      host = otherHost(host);
      expect(await crashAndRerun(single({ disks, storage, placement: { host } }), kill)).toMatchObject({ host });
      expect(await lab.virsh(host, ["dominfo", "db"])).toMatch(/Autostart:\s+enable/);
    }
    expect(await answerOf(address)).toMatchObject({ bootId });
    expect(await disksOf(address)).toMatchObject({ data: { word: "ledger" } });
  },
);

test("a stopped VM's move and a delete that are killed halfway are finished by a rerun", async () => {
  const { cluster, crashAndRerun } = await setUp();
  const on = (host: string): Fleet => single({ state: "stopped", placement: { host } });
  await applyOne(cluster, on("host1"));
  expect(await crashAndRerun(on("host2"), { call: "cloneVolume" })).toMatchObject({ host: "host2" });
  expect(await crashAndRerun(on("host3"), { call: "define" })).toMatchObject({ host: "host3" });
  const other = single({ name: "other", state: "stopped" });
  expect(await crashAndRerun(other, { call: "deleteVolume" })).toMatchObject({ name: "other" });
});
