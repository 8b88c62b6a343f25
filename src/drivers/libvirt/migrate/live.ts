import { isIPv6 } from "node:net";
import { linkSignals } from "../../../base/wait.js";
import type { Guest } from "../change/guest.js";
import { borrowPair, type Session } from "../connect/session.js";
import { isRunning } from "../domain/domain.js";
import type { RpcClient } from "../rpc/client.js";
import { MIGRATE, XML } from "../rpc/constants.js";
import { CALL, type Params, paramOf } from "../rpc/procedures.js";
import { formatXml, parseXml, type XmlElement } from "../xml.js";

const PROGRESS_EVERY_MS = 1000;

export interface LiveMove {
  target: Session;
  /** The targets of the disks that QEMU copies as the guest runs. */
  copied: readonly string[];
  /** Points a definition at the target's volumes. */
  relocate(definition: XmlElement): XmlElement;
}

async function paramsOf(guest: Guest, { target, copied, relocate }: LiveMove): Promise<Params> {
  const read = async (flags: number): Promise<string> => {
    const xml = await guest.session.read(CALL.domainXml, guest.ref, XML.secure | XML.migratable | flags);
    return formatXml(relocate(parseXml(xml)));
  };
  const { bandwidth } = guest.site.settings.migration;
  const address = target.host.settings.migrationAddress;
  const params: Params = [
    ["destination_name", guest.ref.name],
    ["destination_xml", await read(0)],
    ["persistent_xml", await read(XML.inactive)],
    ...copied.map((disk): Params[number] => ["migrate_disks", disk]),
  ];
  if (bandwidth !== undefined) params.push(["bandwidth", bandwidth]);
  if (address !== undefined) params.push(["migrate_uri", `tcp://${isIPv6(address) ? `[${address}]` : address}`]);
  return params;
}

function flagsOf({ domain, site }: Guest, { copied }: LiveMove): number {
  const { tls, unsafe } = site.settings.migration;
  const always = MIGRATE.live | MIGRATE.persist | MIGRATE.undefineSource | MIGRATE.abortOnError | MIGRATE.autoConverge;
  const storage = (copied.length > 0 ? MIGRATE.copyDisks : 0) | (unsafe ? MIGRATE.unsafe : 0);
  return always | storage | (tls ? MIGRATE.tls : 0) | (isRunning(domain) ? 0 : MIGRATE.paused);
}

const withParam = (params: Params, name: string, value: string | undefined): Params =>
  value === undefined ? params : [...params.filter(([key]) => key !== name), [name, value]];

async function reportProgress({ session, ref }: Guest, signal: AbortSignal): Promise<void> {
  const { clock, progress } = session.context;
  for (;;) {
    await clock.sleep(PROGRESS_EVERY_MS, signal);
    const { params } = await (await session.host.channel("agents")).call(CALL.jobStats, ref, 0);
    const total = paramOf(params, "data_total");
    if (total > 0 && !signal.aborted) progress("migration", total - paramOf(params, "data_remaining"), total);
  }
}

/**
 * Runs libvirt's five-step migration between the two daemons, which need no login to each other. If it is given up
 * while memory is being copied, closing the channels cancels it and the guest runs on where it was.
 */
export async function migrateLive(guest: Guest, move: LiveMove): Promise<void> {
  const { session, ref } = guest;
  const { context } = session;
  const flags = flagsOf(guest, move);
  const sourceFlags = flags | MIGRATE.changeProtection;
  let params = await paramsOf(guest, move);
  const untilCopied = linkSignals(context.signal);

  const exchange = async (source: RpcClient, target: RpcClient): Promise<void> => {
    context.beforeWrite();
    const begun = await source.call(CALL.migrateBegin, ref, params, sourceFlags);
    params = withParam(params, "destination_xml", begun.xml);
    context.beforeWrite();
    const prepared = await target.call(CALL.migratePrepare, params, begun.cookie, flags);
    params = withParam(params, "migrate_uri", prepared.uri);
    context.beforeWrite();
    reportProgress(guest, untilCopied.signal).catch(() => {});
    const cookie = await source.call(CALL.migratePerform, ref, undefined, params, prepared.cookie, sourceFlags);
    // The guest is paused at both ends now, so nothing may come between here and the finish.
    untilCopied.release();
    const finished = await target.call(CALL.migrateFinish, params, cookie, flags, false);
    await source.call(CALL.migrateConfirm, ref, params, finished.cookie, sourceFlags, false);
  };
  try {
    await borrowPair(session, move.target, exchange, untilCopied.signal);
  } finally {
    untilCopied.release();
    untilCopied.abort();
  }
}
