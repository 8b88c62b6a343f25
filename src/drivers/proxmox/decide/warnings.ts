import ipaddr from "ipaddr.js";
import type { DesiredIpv6 } from "../../../model/desired.js";
import type { DifferenceKind } from "../../diff.js";
import { keyDigests, removedKeyWarnings } from "../../shared/cloud-config-warnings.js";
import {
  type Config,
  hasCloudInitDrive,
  ipConfigKey,
  nicsOf,
  parseProperties,
  staticAddressesOf,
} from "../read/config.js";
import { type Guest, rootOf } from "../read/guest.js";
import type { Edits, Want } from "./editor.js";
import { editsFor } from "./edits.js";

const only = (...warnings: unknown[]): string[] =>
  warnings.filter((each) => typeof each === "string" && each !== "") as string[];

function isOffLink({ address, prefixLength, gateway }: DesiredIpv6): boolean {
  if (!address || !gateway || prefixLength === undefined) return false;
  const [own, router] = [ipaddr.parse(address), ipaddr.parse(gateway)];
  return own.kind() === router.kind() && router.range() !== "linkLocal" && !router.match(own, prefixLength);
}

/** Proxmox writes the guest's network settings itself, with neither route metrics nor on-link routes. */
function routeWarnings({ vm, nics = [] }: Want): string[] {
  const addressings = nics.flatMap((nic) => [nic, ...(nic.ipv6 ? [nic.ipv6] : [])]);
  const gateways = addressings.flatMap(({ gateway }) => gateway ?? []);
  const [four = [], six = []] = [false, true].map((isSix) => gateways.filter((each) => each.includes(":") === isSix));
  const unused = [...four.slice(1), ...six.slice(1)];
  const leases = nics.filter(({ address, pool }) => !address && !pool).length;
  return only(
    unused.length > 0 &&
      `${vm.name} gets its default route from the first interface that has a gateway, so ${unused.join(" and ")} is not set.`,
    leases > 0 &&
      leases + Math.min(1, four.length) > 1 &&
      `DHCP may give ${vm.name} a second default route, and Proxmox cannot rank routes. Offer a router on only one of its networks, or use a network snippet.`,
    ...addressings
      .filter(isOffLink)
      .map(
        ({ gateway }) =>
          `The gateway ${gateway} is outside the subnet of ${vm.name}, and Proxmox cannot mark it as on-link. Unless the guest's cloud-init does that itself, it has no default route. Use a network snippet.`,
      ),
  );
}

/** A snippet that the VM has from its template or by hand replaces what Proxmox would generate. */
function snippetWarnings(config: Config, { vm, nics = [] }: Want): string[] {
  const { user, network } = parseProperties(config.cicustom);
  const { cloudInit = {} } = vm;
  const hasAddressing =
    cloudInit.dns || cloudInit.searchDomains || nics.some((nic) => nic.address ?? nic.pool ?? nic.ipv6 ?? nic.dns);
  return only(
    user &&
      (cloudInit.user || cloudInit.sshKeys?.length) &&
      `cloudInit.user and sshKeys do not reach ${vm.name}, because its user snippet ${user} replaces them. Put them in that file, or make it a vendor snippet.`,
    network &&
      hasAddressing &&
      `The declared addresses and name servers do not reach ${vm.name}, because its network snippet ${network} replaces them. Remove that snippet from cicustom.`,
  );
}

/** What a new VM takes from its template, or does not, that its spec does not show. */
export function creationWarnings(template: Config, want: Want): string[] {
  const { vm, nics } = want;
  const inherited = nicsOf(template).flatMap(({ slot, vlan }) => {
    const nic = nics?.[Number(slot.slice(3))];
    const six = staticAddressesOf(template[ipConfigKey(slot)]).find((address) => address.includes(":"));
    return only(
      nic &&
        vlan &&
        nic.vlan === undefined &&
        !nic.unset?.includes("vlan") &&
        `${vm.name} joins VLAN ${vlan} on ${nic.network}, as its template does. Declare \`vlan\` to choose another.`,
      nic &&
        six &&
        !nic.ipv6 &&
        !nic.address?.includes(":") &&
        `${vm.name} does not get its template's static address ${six}. Declare \`ipv6\` to give it one of its own.`,
    );
  });
  const isUnconnected =
    vm.imageSource && !nics && `${vm.name} has no network interface. Declare \`networks\` to give it one.`;
  return only(...inherited, isUnconnected, ...routeWarnings(want), ...snippetWarnings(template, want));
}

/** Proxmox derives cloud-init's instance id from the user and network data, and the user data holds the VM's name. */
function hostKeyWarning({ config }: Guest, { vm }: Want, edits: Edits): string | false {
  const custom = parseProperties(config.cicustom);
  const hashed = custom.user
    ? /^(ipconfig|nameserver|searchdomain|cicustom)/
    : /^(name|ipconfig|searchdomain|ci|sshkeys)/;
  return (
    hasCloudInitDrive(config) &&
    !custom.meta &&
    Object.keys(edits).some((key) => hashed.test(key)) &&
    `At its next start, cloud-init will take ${vm.name} for a new instance and renew its SSH host keys, unless the image sets "ssh_deletekeys: false".`
  );
}

function keptRootWarnings(guest: Guest, want: Want, edits: Edits): string[] {
  const { vm } = want;
  const keys = decodeURIComponent(guest.config.sshkeys ?? "")
    .split("\n")
    .filter((line) => line.trim());
  const addsSeed = hasCloudInitDrive(
    Object.fromEntries(Object.entries(edits).map(([key, value]) => [key, value ?? ""])),
  );
  return only(
    hostKeyWarning(guest, want, edits),
    ...("sshkeys" in edits ? removedKeyWarnings(vm, keyDigests(keys)) : []),
    addsSeed &&
      `${vm.name} gets its first cloud-init drive. If the guest runs cloud-init, that replaces the network settings of any earlier seed, so declare its addresses in \`networks\`.`,
  );
}

/** What a change of an existing VM does, or fails to do, beyond what its step shows. */
export function changeWarnings(guest: Guest, want: Want, kinds: readonly DifferenceKind[]): string[] {
  const edits = editsFor(guest, want, kinds);
  const root = rootOf(guest)?.volid ?? "";
  const holders = kinds.includes("image") ? want.resolved.holders[root] : undefined;
  const touchesSeed = kinds.some((kind) => ["cloudInit", "addressing", "image"].includes(kind));
  const cicustom = ("cicustom" in edits ? edits.cicustom : guest.config.cicustom) ?? "";
  return only(
    ...(kinds.includes("image") ? [] : keptRootWarnings(guest, want, edits)),
    ...(kinds.includes("addressing") ? routeWarnings(want) : []),
    ...(touchesSeed ? snippetWarnings({ cicustom }, want) : []),
    holders &&
      `The old root disk of ${want.vm.name} stays as a detached volume, because a snapshot holds it (${holders.join(", ")}). Remove ${root} once that is gone.`,
  );
}
