import assert from "node:assert/strict";
import { isDroverError } from "../../base/errors.js";
import type { Capabilities, ExecResult, FoundImage, ImageFile } from "../../drivers/capabilities.js";
import type { Driver, Wanted } from "../../drivers/driver.js";
import type { Found } from "../../drivers/observed.js";
import type { VmTemplate } from "../../model/fleet.js";
import { describeLoss } from "../../model/loss.js";
import type { Mark } from "../../model/mark.js";
import type { DriverConformanceOptions } from "./options.js";
import { accepted, type Check, identity, STOPPED, type Trial, withCalls } from "./trial.js";

type Parts = Required<Capabilities>;
type PartCheck<Part extends keyof Parts> = (trial: Trial, part: Parts[Part], spec: VmTemplate) => Promise<void>;

const BOOT_SECONDS = 300;

const isLeaseLost = (error: unknown): boolean => isDroverError(error, "lease-lost");

function nextMark({ mark }: Pick<Found, "mark">): Mark {
  assert.ok(mark, "the VM has no mark");
  return { ...mark, generation: mark.generation + 1 };
}

async function whenBooted({ context }: Trial, what: string, isThere: () => Promise<boolean>): Promise<void> {
  for (let waited = 0; !(await isThere()); waited++) {
    assert.ok(waited < BOOT_SECONDS, `${what} after ${BOOT_SECONDS} s`);
    await context.clock.sleep(1000);
  }
}

const checkRemoval: PartCheck<"removal"> = async (trial, removal, spec) => {
  const { diskSize: size } = trial.options;
  const disks = size === undefined ? [] : ["data", "logs"].map((name) => ({ name, size }));
  const have = await trial.find(await trial.apply({ ...STOPPED, ...spec, ...(size && { disks }) }));
  const { losses } = accepted(await removal.assess(have, ["data"], trial.readOnly));
  const lostDisks = losses.filter(({ kind }) => kind === "root-disk" || kind === "disk").map(describeLoss);
  assert.deepEqual(lostDisks.sort(), size ? ["disk logs", "root disk"] : ["root disk"]);
};

const checkSnapshots: PartCheck<"snapshots"> = async (trial, snapshots, given) => {
  const { context, readOnly, options } = trial;
  const spec = { ...STOPPED, ...given };
  const vm = await trial.apply(spec);
  const find = (): Promise<Found> => trial.find(vm);
  const names = async (): Promise<string[]> => (await snapshots.list(await find(), readOnly)).map(({ name }) => name);
  await options.rootDisk?.write(vm, "before");
  accepted(await snapshots.assess(await find(), { action: "take", name: "one" }, readOnly));
  await assert.rejects(snapshots.take(await find(), "one", readOnly), isLeaseLost);
  assert.deepEqual(await names(), []);
  const taken = await snapshots.take(await find(), "one", context);
  assert.deepEqual([taken.name, taken.consistency], ["one", "stopped"]);
  await snapshots.take(await find(), "one", context);
  await snapshots.thaw(await find(), context);
  assert.deepEqual(await names(), ["one"]);
  await trial.apply(spec);

  const cost = await snapshots.assess(await find(), { action: "restore", name: "one" }, readOnly);
  if (!("refused" in cost)) {
    assert.ok(
      cost.losses.some(({ kind }) => kind === "root-disk"),
      "a restore does not name the root disk",
    );
    await options.rootDisk?.write(vm, "latest");
    const mark = nextMark(await find());
    await assert.rejects(snapshots.restore(await find(), "one", mark, readOnly), isLeaseLost);
    await snapshots.restore(await find(), "one", mark, context);
    const restored = await find();
    assert.deepEqual([restored.state, restored.mark?.generation], ["stopped", mark.generation], "it has an old mark");
    assert.deepEqual(identity(await trial.apply(spec)), identity(vm));
    if (options.rootDisk) assert.equal(await options.rootDisk.read(vm), "before", "the disk did not go back");
  }

  for (const _ of ["once", "again"]) await snapshots.remove(await find(), "one", context);
  assert.deepEqual(await names(), []);
};

const checkConsole: PartCheck<"console"> = async (trial, serial, spec) => {
  const have = await trial.find(await trial.apply(spec));
  await whenBooted(trial, "the log is empty", async () => (await serial.read(have, trial.readOnly)).trim() !== "");
};

const checkExec: PartCheck<"exec"> = async (trial, exec, spec) => {
  const have = await trial.find(await trial.apply(spec));
  const run = (command: string[], input?: string, maxOutputBytes = 1024): Promise<ExecResult> =>
    exec.run(have, { command, input, maxOutputBytes }, trial.readOnly);
  await whenBooted(trial, "no agent answers", () =>
    run(["true"]).then(Boolean, (error) => (isDroverError(error, "unsupported") ? false : Promise.reject(error))),
  );
  const text = `a "b" $(c) ; é`;
  assert.equal((await run(["echo", text])).stdout, `${text}\n`, "an argument did not stay text");
  assert.equal((await run(["cat"], text)).stdout, text, "the input did not arrive");
  const { exitCode, stdout, stderr } = await run(["sh", "-c", "echo no >&2; exit 3"]);
  assert.deepEqual([exitCode, stdout, stderr], [3, "", "no\n"]);
  const cut = await run(["echo", "0123456789"], undefined, 4);
  assert.deepEqual([cut.stdout.length, cut.truncated], [4, true], "the output is not bounded");
};

const checkImages: PartCheck<"images"> = async (trial, images, spec) => {
  const { driver, context, readOnly, options } = trial;
  assert.ok(options.imageFile, "the check of images needs imageFile");
  const { checksum, ...file } = options.imageFile;
  const wants: Wanted[] = [];
  const converge: Driver["converge"] = (have, want, given) => {
    wants.push(want);
    return driver.converge(have, want, given);
  };
  trial.cluster = trial.openCluster(withCalls(driver, { converge }));
  await trial.apply({ ...STOPPED, ...spec });
  const [created] = wants;
  assert.ok(created, "no VM was created");
  const imageSource = { name: trial.name, url: "https://images.invalid/image", checksum };
  const vm = { ...created.vm, image: checksum, imageSource };
  const request = { vm, have: undefined, inventory: await driver.observe(readOnly) };
  const want = { ...created, ...accepted(await driver.resolve(request, readOnly)), vm };
  const ensure = (fetch: () => Promise<ImageFile>): Promise<void> => images.ensure(imageSource, want, fetch, context);
  const copies = async (): Promise<FoundImage[]> =>
    (await images.list(readOnly)).filter((it) => it.checksum === checksum);
  try {
    await assert.rejects(ensure(() => Promise.reject(new Error("The download failed."))));
    assert.deepEqual(await copies(), [], "a failed download left an image");
    await Promise.all([ensure(async () => file), ensure(async () => file)]);
    await ensure(() => assert.fail("an image that is there was fetched again"));
    const places = (await copies()).map(({ host }) => host);
    assert.ok(places.length > 0 && new Set(places).size === places.length, `the image is on [${places}]`);
  } finally {
    for (const copy of await copies()) await images.remove(copy, context);
  }
  assert.deepEqual(await copies(), [], "the image was not removed");
};

const checkDiscovery: PartCheck<"discovery"> = async (trial, discovery, given) => {
  const vm = await trial.apply({ ...STOPPED, ...given });
  await trial.whileDisowned(vm, { ...STOPPED, ...given }, async () => {
    const { spec } = accepted(await discovery.describe(await trial.find(vm), trial.readOnly));
    const { steps } = await trial.cluster.plan({
      name: trial.name,
      vms: [{ ...spec, name: vm.name, adopt: { id: vm.id } }],
    });
    const planned = steps.map(({ action, changes }) => [action, changes.filter(({ from }) => from !== null)]);
    assert.deepEqual(planned, [["adopt", []]], "adopting a guest as it was described changes it");
  });
};

const checkFailover: PartCheck<"failover"> = async (trial, failover, given) => {
  const { driver, context, readOnly, options } = trial;
  assert.ok(options.hostPower, "the check of failover needs hostPower");
  const vm = await trial.apply({ ...STOPPED, failover: true, ...given });
  const [from, to] = [vm.host, await trial.otherHost(vm)];
  assert.ok(from && to, "the check of failover needs two hosts");
  await options.rootDisk?.write(vm, "before");
  await options.hostPower.off(from);
  let taken: Found;
  try {
    const lost = (await failover.list(readOnly)).find(({ id }) => id === vm.id);
    assert.ok(lost?.host === from, "the VM is not listed with its last host");
    accepted(await failover.assess(lost, readOnly));
    const target = { to, mark: nextMark(lost), ...STOPPED };
    await failover.takeOver(lost, target, context);
    taken = await failover.takeOver(lost, target, context);
  } finally {
    await options.hostPower.on(from);
  }
  const { found } = await driver.lookup([{ uid: nextMark(taken).uid, id: vm.id }], context);
  for (const copy of found.filter(({ host }) => host !== taken.host)) {
    assert.equal(copy.state, "stopped", "the stale copy started");
    await driver.discard?.(copy, context);
  }
  const moved = await trial.apply({ ...STOPPED, failover: true, ...given });
  assert.notEqual(moved.host, from);
  assert.deepEqual([identity(moved), moved.memoryMiB, moved.disks], [identity(vm), vm.memoryMiB, vm.disks]);
  if (options.rootDisk) assert.equal(await options.rootDisk.read(moved), "before", "it is not on its own disk");
};

const CHECKS: { [Part in keyof Parts]: [name: string, run: PartCheck<Part>] } = {
  removal: ["names what a deletion loses, and not a disk that is kept", checkRemoval],
  snapshots: ["takes, restores and deletes a snapshot, and keeps today's mark", checkSnapshots],
  console: ["reads the console of a guest that boots", checkConsole],
  exec: ["runs a program with its arguments as text, and bounds its output", checkExec],
  images: ["stores an image once, and removes it", checkImages],
  discovery: ["describes a guest so that adopting it changes nothing", checkDiscovery],
  failover: ["takes over a VM whose host is off, on its own disks", checkFailover],
};

function checkOf<Part extends keyof Parts>(part: Part, spec: VmTemplate = {}): Check {
  const [name, run] = CHECKS[part];
  return {
    name,
    run(trial) {
      const calls = (trial.driver.capabilities as Parts | undefined)?.[part];
      assert.ok(calls, `the driver has no capability "${part}"`);
      return run(trial, calls, spec);
    },
  };
}

export const capabilityChecks = ({ capabilities = [], vmFor }: DriverConformanceOptions): Check[] =>
  capabilities.map((part) => checkOf(part, vmFor?.[part]));
