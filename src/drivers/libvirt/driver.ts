import { randomUUID } from "node:crypto";
import { DroverError } from "../../base/errors.js";
import type { Driver, DriverContext } from "../driver.js";
import { converge } from "./change/converge.js";
import { claimGuest, type Guest } from "./change/guest.js";
import { setName } from "./change/naming.js";
import { start, stop } from "./change/power.js";
import { assessRemoval } from "./change/removal.js";
import { discard, remove } from "./change/remove.js";
import { confirm, revert } from "./change/settle.js";
import { Host } from "./connect/host.js";
import { withOwnSignal } from "./connect/own-signal.js";
import { Site } from "./connect/site.js";
import { describeGuest } from "./discovery/describe.js";
import { readDomain } from "./domain/domain.js";
import { assessTakeover, listPrepared, takeOver } from "./failover/take-over.js";
import { readConsole } from "./guest/console.js";
import { exec } from "./guest/exec.js";
import { locate } from "./guest/locate.js";
import { ensureImage } from "./images/ensure.js";
import { listImages, removeImage } from "./images/prune.js";
import { assessMove } from "./migrate/assess.js";
import { finishMigration } from "./migrate/finish.js";
import { migrate } from "./migrate/migrate.js";
import type { Detail, LibvirtFound } from "./observe/found.js";
import { listsOnly, lookup, observe, report } from "./observe/observe.js";
import { type LibvirtOptions, readOptions } from "./options.js";
import { diff } from "./plan/diff.js";
import { type Resolved, resolve } from "./plan/resolve.js";
import { review } from "./plan/review.js";
import { assessSnapshot } from "./snapshots/assess.js";
import { thaw } from "./snapshots/freeze.js";
import { listSnapshots } from "./snapshots/list.js";
import { restoreSnapshot } from "./snapshots/restore.js";
import { deleteSnapshot, takeSnapshot } from "./snapshots/take.js";

const WRITES_PER_HOST = 4;

async function power(guest: Guest, state: "running" | "stopped"): Promise<void> {
  const { building, retired } = guest.domain.notes;
  if (state === "stopped") await stop(guest);
  else if (building || retired) {
    throw new DroverError("blocked", `${guest.name} has no root disk to start from. Apply its fleet.`);
  }
  if (guest.domain.mark && !retired) await setName(guest);
  if (state === "running") await start(guest);
}

/**
 * A driver for independent libvirt hosts. It checks its options at once, and connects at its first use.
 *
 * @example
 * ```ts
 * import { libvirt } from "drover/libvirt";
 *
 * const driver = libvirt({ hosts: ["qemu+ssh://hv1/system", "qemu+ssh://hv2/system"] });
 * ```
 */
export function libvirt(options: LibvirtOptions): Driver {
  const settings = readOptions(options);
  const hosts = settings.hosts.map((host) => new Host(host));

  const run = <T>(context: DriverContext, work: (site: Site) => Promise<T>): Promise<T> =>
    withOwnSignal(context, (own) => work(new Site(hosts, settings, own)));
  const withGuest = <T>(have: LibvirtFound, context: DriverContext, work: (guest: Guest) => Promise<T>) =>
    run(context, async (site) => work(await claimGuest(site, have)));
  const change = (have: LibvirtFound, context: DriverContext, work: (guest: Guest) => Promise<void>) =>
    withGuest(have, context, async (guest) => {
      await work(guest);
      return report(guest.domain);
    });

  const driver: Driver<Detail, Resolved> = {
    type: "libvirt",
    name: settings.name,
    traits: { placement: "drover", uniqueIds: false, concurrency: WRITES_PER_HOST * hosts.length },
    capabilities: {
      removal: { assess: (have, keep, context) => run(context, (site) => assessRemoval(site, have, keep)) },
      snapshots: {
        assess: (have, intent, context) => withGuest(have, context, (guest) => assessSnapshot(guest, intent)),
        list: (have, context) => run(context, async (site) => listSnapshots(await locate(site, have))),
        take: (have, name, context) => withGuest(have, context, (guest) => takeSnapshot(guest, name)),
        thaw: (have, context) => withGuest(have, context, thaw),
        restore: (have, name, mark, context) => change(have, context, (guest) => restoreSnapshot(guest, name, mark)),
        remove: (have, name, context) => withGuest(have, context, (guest) => deleteSnapshot(guest, name)),
      },
      console: { read: (have, context) => run(context, async (site) => readConsole(await locate(site, have))) },
      exec: { run: (have, request, context) => run(context, (site) => exec(site, have, request)) },
      images: {
        list: (context) => run(context, listImages),
        ensure: (source, want, fetch, context) => run(context, (site) => ensureImage(site, source, want, fetch)),
        remove: (image, context) => run(context, (site) => removeImage(site, image)),
      },
      discovery: { describe: (have, context) => run(context, (site) => describeGuest(site, have)) },
      failover: {
        placement: "drover",
        list: (context) => run(context, listPrepared),
        assess: (lost, context) => run(context, (site) => assessTakeover(site, lost)),
        takeOver: (lost, target, context) => run(context, (site) => takeOver(site, lost, target)),
      },
    },
    observe: (context, needsAddresses) => run(context, (site) => observe(site, needsAddresses)),
    listsOnly: (guests, context) => run(context, (site) => listsOnly(site, guests)),
    lookup: (refs, context) => run(context, (site) => lookup(site, refs)),
    resolve: (request, context) => run(context, (site) => resolve(site, request)),
    diff,
    review: (work, context) => run(context, (site) => review(site, work)),
    proposeIds: async (uids, avoid) => uids.map((uid) => (avoid.has(uid) ? randomUUID() : uid)),
    converge: (have, want, context) => run(context, (site) => converge(site, have, want)),
    settle: (have, verdict, context) =>
      change(have, context, (guest) => (verdict.action === "confirm" ? confirm(guest) : revert(guest, verdict.mark))),
    writeMark: (have, mark, context) => change(have, context, (guest) => guest.write(mark)),
    power: (have, state, context) => change(have, context, (guest) => power(guest, state)),
    assessMove: (have, context) =>
      run(context, async (site) => {
        const domain = await readDomain(site.on(have.host), have.id);
        return domain ? assessMove(site, domain) : { how: "never", reason: `it is no longer on ${have.host}` };
      }),
    migrate: (have, to, context) => run(context, (site) => migrate(site, have, to)),
    finishMigration: (have, move, context) => run(context, (site) => finishMigration(site, have, move)),
    discard: (copy, context) => run(context, (site) => discard(site, copy)),
    remove: (have, keep, context) => run(context, (site) => remove(site, have, keep)),
    close: async () => void (await Promise.all(hosts.map((host) => host.close()))),
  };
  return driver;
}
