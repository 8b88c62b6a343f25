import { isMarked, type MarkedGuest } from "./presence.js";
import type { Guest, Platform, World } from "./world.js";

/** Whether the guest is what a failover left on a host that has since returned. */
export function isLeftBehind(guest: Guest, { outages }: World): guest is MarkedGuest {
  if (outages.size === 0 || guest.host === null || guest.state !== "stopped" || !isMarked(guest)) return false;
  return guest.mark.generation < (outages.get(guest.host)?.outdated[guest.mark.uid] ?? 0);
}

export const silentHostsOf = ({ silent, hosts }: Platform): string[] => [
  ...silent.flatMap(({ host }) => host ?? []),
  ...hosts.flatMap(({ name, down }) => (down ? name : [])),
];

export const answers = ({ platforms }: World, host: string): boolean =>
  [...platforms.values()].some(({ hosts }) => hosts.some(({ name, down }) => name === host && !down));

/** Whether the host was fenced or declared gone, and has not answered since. */
export const isKnownOff = (world: World, host: string): boolean =>
  world.gone.has(host) || (world.outages.get(host)?.fencedBy !== undefined && !answers(world, host));

/** Says so if the runner, rather than the hosts, may be what is cut off. */
export function describeIsolation(platform: Platform, world: World): string | undefined {
  const whole = platform.silent.find(({ host }) => host === null);
  if (whole) return `the driver "${platform.name}" cannot see its platform (${whole.reason})`;
  const silent = silentHostsOf(platform).filter((host) => !isKnownOff(world, host)).length;
  const all = silent + platform.hosts.filter(({ down }) => !down).length;
  return silent * 2 > all ? `${silent} of ${all} hosts do not answer` : undefined;
}
