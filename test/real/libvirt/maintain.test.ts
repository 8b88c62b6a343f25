import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { type Fleet, fileStore } from "drover";
import { expect, test } from "vitest";
import { run } from "../../lab/install.js";
import {
  answerOf,
  cleanUpAfterEach,
  expectNoChanges,
  expectOnly,
  HEALTHY,
  HOSTS,
  lab,
  openCluster,
  SMALL,
  temporaryFolder,
} from "./harness.js";

const RUNNER = fileURLToPath(new URL("maintain-runner.ts", import.meta.url));
// A live migration pauses a guest for a moment, and an emulated one on a busy machine for longer.
const PATIENCE_MS = 60_000;

cleanUpAfterEach();

test("maintenance of all three hosts survives a kill in mid-migration, and the guests answer throughout", async () => {
  const store = await temporaryFolder();
  // The lab's hosts cannot reboot, so a reboot is a loss of the management network, which keepalives find out.
  const ssh = { ...lab.driverOptions.ssh, keepaliveInterval: "2s", keepaliveCount: 4 };
  const cluster = openCluster({ ssh }, { store: fileStore(store) });
  const fleet: Fleet = {
    name: "shop",
    groups: [{ name: "web", count: 2, vm: SMALL, rollout: { ...HEALTHY, minAvailable: 1 } }],
  };
  const { vms } = await cluster.apply(fleet);
  const bootIds = await Promise.all(vms.map(async ({ address }) => (await answerOf(address)).bootId));

  let isOver = false;
  const watches = vms.map(async ({ address }) => {
    const answers = new Set<string | undefined>();
    while (!isOver) {
      // A second try, because a connection that is open as the guest changes hosts may be reset.
      answers.add(((await lab.health(address, PATIENCE_MS)) ?? (await lab.health(address, PATIENCE_MS)))?.bootId);
      await sleep(250);
    }
    return [...answers];
  });
  try {
    const killed = await run(process.execPath, ["--import", "tsx", RUNNER, store, "patch"]).catch((error) => error);
    expect(killed.signal, killed.stderr).toBe("SIGKILL");
    expect(killed.stdout).toBe("host1: \n");

    const found: Record<string, string[]> = {};
    let healing: Promise<void> | undefined;
    const reboot = async (host: string): Promise<void> => {
      found[host] = await lab.domains(host);
      if (host !== "host2") return;
      await lab.cut(host);
      healing = sleep(3000).then(() => lab.heal(host));
    };
    const result = await cluster.maintain(HOSTS, reboot, { runId: "patch" }).finally(() => healing);
    expect(result).toMatchObject({ skipped: ["host1"], done: ["host2", "host3"] });
    expect(result.steps[0]?.changes).toMatchObject([{ field: "unfinished" }]);
    expect(found).toEqual({ host2: [], host3: [] });
  } finally {
    isOver = true;
    await Promise.all(watches);
  }

  expect(await Promise.all(watches)).toEqual(bootIds.map((bootId) => [bootId]));
  expect((await cluster.hosts()).filter(({ cordoned }) => cordoned)).toEqual([]);
  await expectOnly(await cluster.vms());
  await expectNoChanges(cluster, fleet);
});
