import { printable } from "../../../base/text.js";
import { isDisruptive } from "../../../model/change.js";
import type { Loss } from "../../../model/loss.js";
import type { Diff } from "../../driver.js";
import type { Port, Server } from "../api/wire.js";
import { type Guest, unnamedVolumeIds } from "../read/found.js";
import { isIdle, isRescued, isShelved } from "../read/server-state.js";
import { addressesOf, isSameAddress, isWantedFloatingIp, matchPorts, readdress } from "./needs.js";
import type { Want } from "./resolved.js";

// What a change means beyond its list of differences.

export const TPM_STATE: Loss = { kind: "other", what: "TPM state" };

export const ephemeralLosses = ({ flavor }: Server): Loss[] =>
  flavor?.ephemeral ? [{ kind: "other", what: "ephemeral disk" }] : [];

export const lockedMessage = ({ name }: Guest): string =>
  `${printable(name)} is locked. Run "openstack server unlock" first.`;
export const rescuedMessage = ({ name }: Guest): string =>
  `${printable(name)} is in rescue mode. Run "openstack server unrescue" first.`;

/** Why Nova would not take a mark on a server that has none. */
export function findAdoptionObstacle(have: Guest, isAdmin: boolean): string | undefined {
  const { server } = have.detail;
  if (server.locked && !isAdmin) return lockedMessage(have);
  if (isRescued(server)) return rescuedMessage(have);
  if (!isIdle(server) || !(isShelved(server) || server.status === "ERROR")) return undefined;
  const remedy = isShelved(server) ? "Unshelve" : "Hard-reboot";
  return printable(`Nova takes no metadata while ${have.name} is ${server.status}. ${remedy} it first.`);
}

/** Why the server's state rules the change out. */
export function findObstacle(have: Guest, want: Want, diff: Diff): string | undefined {
  const [{ server }, { isAdmin }] = [have.detail, want.resolved];
  const refusal = have.mark ? undefined : findAdoptionObstacle(have, isAdmin);
  if (refusal || diff.changes.length === 0) return refusal;
  if (isRescued(server)) return rescuedMessage(have);
  // Nova lets an administrator past a lock, which was still set to keep the server as it is.
  const isHarmless = !isDisruptive(diff.downtime) && diff.loses.length === 0;
  return server.locked && !(isAdmin && isHarmless) ? lockedMessage(have) : undefined;
}

/** A rebuild empties the ephemeral disk too, and a resize starts a TPM of another kind afresh. */
export const furtherLosses = (have: Guest, { resolved }: Want, { replaces }: Diff): Loss[] => [
  ...(replaces ? ephemeralLosses(have.detail.server) : []),
  ...(resolved.dropsTpm ? [TPM_STATE] : []),
];

function leftBehind({ detail }: Guest, want: Want, position: number, port: Port): string[] {
  const [nic, network] = [want.nics?.[position], want.resolved.networks?.[position]];
  const isSameNetwork = port.network_id === network?.id;
  const declared = [nic?.address, nic?.ipv6?.address];
  const floating = detail.floatingIps.filter(
    (ip) => ip.port_id === port.id && !(position === 0 && isWantedFloatingIp(ip, want)),
  );
  return [
    ...addressesOf(port).filter((one) => !isSameNetwork || !declared.some((it) => it && isSameAddress(it, one))),
    ...floating.map((ip) => `the floating IP ${ip.floating_ip_address}`),
    ...(isSameNetwork ? [] : (port.allowed_address_pairs ?? [])).map(
      (pair) => `the allowed address ${pair.ip_address}`,
    ),
  ];
}

function interfaceWarnings(have: Guest, want: Want, diff: Diff): string[] {
  const { vm, resolved } = want;
  const { kept, replaced } = matchPorts(have, want);
  return (resolved.networks ?? []).flatMap(({ mayChoose }, position) => {
    const [port, old, mac] = [kept[position], replaced[position], vm.networks?.[position]?.mac];
    const subject = `networks[${position}] of ${vm.name}`;
    const keepsMac = old && mayChoose && (mac ?? old.mac_address) === old.mac_address;
    const changes = port ? readdress(port, position, want, have.mark) : [];
    const gainsFamily = changes.some(({ field, from, to }) => field === "ipv6" && to && !from);
    const lost = old ? leftBehind(have, want, position, old) : [];
    return [
      !diff.replaces &&
        ((!port && !keepsMac) || gainsFamily) &&
        `The guest may leave ${subject} unconfigured, since cloud-init sets up interfaces only at the first boot. Set it up in the guest, or add "boot" to cloud-init's updates.network.when there.`,
      lost.length > 0 && printable(`${subject} gets a new port, and gives up ${lost.join(", ")}.`),
    ].filter((warning) => warning !== false);
  });
}

export function warningsFor(have: Guest, want: Want, diff: Diff): string[] {
  const { vm } = want;
  const { server } = have.detail;
  const added = (vm.disks ?? []).filter(({ name }) => !have.disks.some((disk) => disk.name === name));
  const isOnlyStarted = diff.changes.every(({ field }) => field === "state");
  return [
    ...interfaceWarnings(have, want, diff),
    isRescued(server) && `${vm.name} is in rescue mode, so its own system is not running.`,
    isShelved(server) &&
      !isOnlyStarted &&
      `${vm.name} is shelved. This unshelves it, which boots it, and it stays unshelved.`,
    !have.mark &&
      added.length > 0 &&
      unnamedVolumeIds(have).length > 0 &&
      `${vm.name} gets a new, empty volume for ${added.map(({ name }) => name).join(", ")}. To use one that it has, first set that volume's property drover:disk to the disk's name.`,
  ].filter((warning) => warning !== false);
}
