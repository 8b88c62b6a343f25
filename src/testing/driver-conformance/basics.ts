import assert from "node:assert/strict";
import { DroverError, isDroverError } from "../../base/errors.js";
import { parseSize } from "../../base/units.js";
import type { DriverContext } from "../../drivers/driver.js";
import type { VmSpec } from "../../model/fleet.js";
import type { DriverConformanceOptions } from "./options.js";
import { type Check, identity, unlessRefused } from "./trial.js";

export const basicChecks = (options: DriverConformanceOptions): Check[] => [
  {
    name: "creates a VM that its mark finds without the store, and deletes all of it",
    async run(trial) {
      const ids = async (): Promise<string[]> => (await trial.witness()).map(({ id }) => id).sort();
      const before = await ids();
      assert.equal((await trial.cluster.plan(trial.fleet())).steps[0]?.action, "create");
      assert.deepEqual(await ids(), before, "planning changed the platform");
      const vm = await trial.apply();
      assert.equal(vm.state, "running");
      trial.cluster = trial.openCluster();
      assert.deepEqual(identity(await trial.apply()), identity(vm));
      // With `diskSize`, other checks declare disks.
      const withDisk = { disks: [{ name: "data", size: "1GiB" }] };
      if (!options.diskSize && (await unlessRefused(trial.cluster.plan(trial.fleet(withDisk)))))
        await trial.apply(withDisk);
      const found = await trial.find(vm);
      await trial.cluster.destroy(trial.name);
      await trial.assertNothingLeft(found);
    },
  },
  {
    name: "keeps the identity through a resize, a rename, a stop and a start",
    async run(trial) {
      const { larger } = trial.options;
      const vm = await trial.apply();
      const [resize] = (await trial.cluster.plan(trial.fleet(larger))).steps;
      assert.deepEqual([resize?.action, resize?.loses], ["update", []]);
      const resized = await trial.change(vm, larger);
      assert.ok(resized.memoryMiB > vm.memoryMiB, "the memory did not grow");
      const renamed = { ...larger, name: `${trial.name}-b`, formerly: [trial.name] };
      for (const label of [{ description: `a "b" <&> $(c)\nd` }, { tags: ["z", "a"] }])
        if (await unlessRefused(trial.cluster.plan(trial.fleet({ ...larger, ...label }))))
          Object.assign(renamed, label);
      assert.deepEqual(
        (await trial.cluster.plan(trial.fleet(renamed))).steps.map(({ action, downtime }) => [action, downtime]),
        [["update", "none"]],
      );
      assert.deepEqual((await trial.change(vm, renamed)).name, renamed.name);
      assert.equal((await trial.apply({ ...renamed, state: "stopped" })).state, "stopped");
      assert.deepEqual(identity(await trial.apply(renamed)), identity(vm));
    },
  },
  {
    name: "makes one VM although the reply to each write is lost",
    async run(trial) {
      const before = (await trial.witness()).length;
      const lost = new Set<string | symbol>();
      const lossy = new Proxy(trial.driver, {
        get(driver, name) {
          const member: unknown = Reflect.get(driver, name);
          if (typeof member !== "function") return member;
          if (lost.has(name) || !["converge", "writeMark", "remove"].includes(String(name))) return member.bind(driver);
          return async (...args: unknown[]) => {
            lost.add(name);
            await member.apply(driver, args);
            throw new DroverError("unreachable", "The reply was lost.", { outcomeUnknown: true });
          };
        },
      });
      trial.cluster = trial.openCluster(lossy);
      const found = await trial.find(await trial.apply());
      assert.equal((await trial.witness()).length, before + 1);
      await trial.cluster.destroy(trial.name);
      await trial.assertNothingLeft(found);
      assert.equal(lost.size, 3);
    },
  },
  {
    name: "writes nothing without the lease, or to a VM whose mark has changed; and adopts in place",
    async run(trial) {
      const { driver, context } = trial;
      const vm = await trial.apply();
      const owned = await trial.find(vm);
      const writes = (given: DriverContext): (() => Promise<unknown>)[] => [
        () => driver.remove(owned, [], given),
        () => driver.power(owned, "stopped", given),
        () => driver.writeMark(owned, owned.mark && { ...owned.mark, key: "other" }, given),
      ];
      for (const write of writes(trial.readOnly))
        await assert.rejects(write, (error) => isDroverError(error, "lease-lost"));
      await trial.whileDisowned(vm, {}, async () => {
        for (const write of writes(context)) await assert.rejects(write, (error) => isDroverError(error, "not-owned"));
        const stranger = await trial.find(vm);
        assert.deepEqual([stranger.mark, stranger.state], [undefined, "running"]);
        const { steps } = await trial.cluster.plan(trial.fleet({ adopt: { id: vm.id } }));
        assert.deepEqual(
          steps.map(({ action, impact }) => [action, impact]),
          [["adopt", "none"]],
        );
      });
    },
  },
  {
    name: "labels a new image as data loss, and keeps the identity and kept disks through it",
    async run(trial) {
      const { otherImage: image, diskSize: size } = trial.options;
      const disks = size === undefined ? undefined : [{ name: "data", size, keep: true }];
      const vm = await trial.apply({ disks });
      const { steps } = await trial.cluster.plan(trial.fleet({ disks, image }));
      assert.deepEqual(
        steps.map(({ action, impact }) => [action, impact]),
        [["replace", "data-loss"]],
      );
      await assert.rejects(trial.apply({ disks, image }), (error) => isDroverError(error, "data-loss"));
      const replaced = await trial.apply({ disks, image }, true);
      assert.deepEqual([identity(replaced), replaced.disks, replaced.image], [identity(vm), vm.disks, image]);
    },
    applies: Boolean(options.otherImage),
  },
  {
    name: "grows a disk, refuses to shrink it, and keeps it through a deletion and a lost store",
    async run(trial) {
      const sizeMiB = parseSize(trial.options.diskSize);
      const sized = (times: number): Partial<VmSpec> => ({
        disks: [{ name: "data", size: `${sizeMiB * times}MiB`, keep: true }],
      });
      const vm = await trial.apply(sized(1));
      const [disk] = vm.disks;
      const grown = [{ ...disk, sizeMiB: sizeMiB * 2 }];
      assert.deepEqual((await trial.change(vm, sized(2))).disks, grown);
      await assert.rejects(trial.cluster.plan(trial.fleet(sized(1))), /cannot shrink/);
      const { vms, keptDisks } = await trial.cluster.destroy(trial.name);
      assert.deepEqual([vms, keptDisks.map(({ id }) => id)], [[], [disk?.id]]);
      trial.cluster = trial.openCluster();
      const again = await trial.apply(sized(2));
      assert.deepEqual(again.disks, grown);
      const found = await trial.find(again);
      await trial.cluster.destroy(trial.name);
      await trial.cluster.destroy(trial.name, { deleteKeptDisks: true });
      await trial.assertNothingLeft(found);
    },
    applies: Boolean(options.diskSize),
  },
  {
    name: "migrates a VM to its pin, and does not take the move for drift",
    async run(trial) {
      const vm = await trial.apply();
      const host = await trial.otherHost(vm);
      const { steps } = await trial.cluster.plan(trial.fleet({ placement: { host } }));
      assert.deepEqual(
        steps.map((step) => [step.action, step.host, step.loses]),
        [["migrate", host, []]],
      );
      const moved = await trial.apply({ placement: { host } });
      assert.deepEqual([moved.host, moved.state, identity(moved)], [host, "running", identity(vm)]);
      assert.deepEqual((await trial.cluster.plan(trial.fleet())).steps, []);
    },
    applies: Boolean(options.migrates),
  },
];
