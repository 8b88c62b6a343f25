import ipaddr from "ipaddr.js";
import { systemClock } from "../../../base/clock.js";
import { messageOf } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";
import { withDeadline } from "../../../base/wait.js";
import type { Found } from "../../observed.js";
import type { Host } from "../connect/host.js";
import { type Domain, isRunning } from "../domain/domain.js";
import { ADDRESS_SOURCE } from "../rpc/constants.js";
import { CALL } from "../rpc/procedures.js";

interface GuestInterface {
  name: string;
  mac: string | undefined;
  addresses: { address: string }[];
}

/** What a source listed, or why it gave nothing. */
type Report = GuestInterface[] | string;

const NOT_ADDRESSES = ["loopback", "linkLocal", "unspecified", "multicast", "broadcast"];
const INTERFACES_SHOWN = 8;

// One question to a guest at a time: a hung agent holds a worker of the daemon for each.
const questions = new WeakMap<Host, Map<string, Promise<Report>>>();

function ask({ session: { host }, ref }: Domain, source: number): Promise<Report> {
  const open = questions.get(host) ?? new Map<string, Promise<Report>>();
  questions.set(host, open);
  const key = `${ref.uuid}/${ref.id}/${source}`;
  const asking =
    open.get(key) ??
    Promise.resolve(host.channel(source === ADDRESS_SOURCE.agent ? "agents" : "reads"))
      .then((client) => client.call(CALL.addresses, ref, source, 0))
      .catch((error: Error) => messageOf(error.cause ?? error))
      .finally(() => open.delete(key));
  open.set(key, asking);
  return asking;
}

const isUsable = (address: string): boolean =>
  ipaddr.isValid(address) && !NOT_ADDRESSES.includes(ipaddr.parse(address).range());

/** The usable addresses that the reports give for a MAC, IPv4 first. */
function addressesFor(mac: string, reports: readonly (Report | undefined)[]): string[] {
  const interfaces = reports.flatMap((report) => (Array.isArray(report) ? report : []));
  const listed = interfaces.filter((it) => it.mac?.toLowerCase() === mac).flatMap(({ addresses }) => addresses);
  const usable = [...new Set(listed.map(({ address }) => address).filter(isUsable))];
  return usable.sort((a, b) => Number(a.includes(":")) - Number(b.includes(":")));
}

function describeAgent({ agent }: Domain, report: Report | undefined): string {
  if (agent === "absent") return "the domain has no channel for a guest agent";
  if (agent === "silent") return "no guest agent is running";
  if (!Array.isArray(report)) return `the guest agent does not answer${report ? ` (${report})` : ""}`;
  const shown = report
    .slice(0, INTERFACES_SHOWN)
    .map(({ name, addresses }) => [name, ...addresses.map((it) => it.address)]);
  return `the guest agent shows only ${shown.map((words) => words.join(" ")).join(", ") || "an empty list"}`;
}

/** Fills in the addresses that the mark does not hold, from leases and the guest agent, waiting `patienceMs` at most. */
export async function addAddresses(domain: Domain, found: Found, patienceMs: number): Promise<void> {
  const lacking = found.nics.filter(({ mac }) => !domain.mark?.nics.some((nic) => nic.mac === mac && nic.address));
  if (lacking.length === 0 || !isRunning(domain)) return;
  const hasLeases = domain.nics.some(({ type }) => type === "network");
  const within = (source: number): Promise<Report | undefined> =>
    withDeadline({ clock: systemClock, timeoutMs: patienceMs, what: "addresses" }, () => ask(domain, source)).catch(
      () => undefined,
    );
  const [agent, leases] = await Promise.all([
    domain.agent === "connected" ? within(ADDRESS_SOURCE.agent) : undefined,
    hasLeases ? ask(domain, ADDRESS_SOURCE.lease) : undefined,
  ]);
  // The mark may hold an IPv6 address beside one from DHCP.
  for (const nic of lacking)
    nic.addresses = [...new Set([...addressesFor(nic.mac, [agent, leases]), ...nic.addresses])];
  const without = lacking.find(({ addresses }) => addresses.length === 0);
  if (!without) return;
  const leaseHint = hasLeases ? `there is no lease for ${without.mac}` : "libvirt sees no leases on a bridge";
  found.addressHint = printable(`${describeAgent(domain, agent)}, and ${leaseHint}`).slice(0, 1000);
}
