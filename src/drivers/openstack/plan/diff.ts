import type { Json } from "../../../base/json.js";
import { describeLoss } from "../../../model/loss.js";
import { compareVm, type Difference, diffVm, type Judgement } from "../../diff.js";
import type { Diff, Refusal } from "../../driver.js";
import type { Found } from "../../observed.js";
import { type Detail, type Guest, isGuest } from "../read/found.js";
import { bootsFromVolume, neverRan } from "../read/server-state.js";
import { findObstacle, furtherLosses, warningsFor } from "./consequences.js";
import {
  droppedMetadata,
  isWantedFloatingIp,
  lacksSecurityGroups,
  matchPorts,
  needsResize,
  readdress,
  rebuildCause,
} from "./needs.js";
import { OPTIONS_PATH, type Want } from "./resolved.js";

const other = (field: string, from: Json | undefined, to: Json): Difference => ({
  kind: "other",
  field,
  from: from ?? null,
  to,
});

function compareOptions(have: Guest, want: Want): Difference[] {
  const { server, floatingIps } = have.detail;
  const { options, securityGroups, floatingIp } = want.resolved;
  const found: Difference[] = [];
  const compare = (field: string, from: Json | undefined, to: Json | undefined): void => {
    if (to !== undefined && from !== to) found.push(other(`${OPTIONS_PATH}.${field}`, from, to));
  };
  compare("keyPair", server.key_name, options.keyPair);
  compare("bootFromVolume", bootsFromVolume(server), options.bootFromVolume);
  // A cloud may force a config drive on every server.
  compare("configDrive", Boolean(server.config_drive), options.configDrive || undefined);
  for (const [key, value] of Object.entries(options.metadata ?? {})) {
    if (server.metadata[key] === value) continue;
    compare(`metadata.${key}`, Object.hasOwn(server.metadata, key) ? "(earlier value)" : null, "(new value)");
  }
  for (const key of droppedMetadata(have, want)) compare(`metadata.${key}`, "(earlier value)", null);

  const { kept } = matchPorts(have, want);
  const odd = kept.find((port) => port && lacksSecurityGroups(port, want));
  const nameOf = (id: string): string => securityGroups?.find((group) => group.id === id)?.name ?? id;
  if (odd) compare("securityGroups", odd.security_groups.map(nameOf), options.securityGroups);
  const present = floatingIps.filter(({ port_id }) => port_id === kept[0]?.id);
  if (floatingIp !== undefined && !present.some((ip) => isWantedFloatingIp(ip, want))) {
    compare("floatingIp", present[0]?.floating_ip_address ?? false, options.floatingIp);
  }
  return found;
}

function compareAddresses(have: Guest, want: Want): Difference[] {
  return matchPorts(have, want).kept.flatMap((port, position) => {
    const changes = port ? readdress(port, position, want, have.mark) : [];
    return changes.map(({ field, from, to }) => other(`networks[${position}].${field}`, from, to ?? null));
  });
}

/** Every difference, with those that take a rebuild given as the kind `image`. */
export function listDifferences(have: Guest, want: Want): Difference[] {
  const { networks, flavor } = want.resolved;
  // A network may be declared by its id, and Neutron assigns each MAC that is not declared.
  const nics = want.nics?.map((nic, position) => {
    const present = have.nics[position];
    if (!present || have.detail.ports[position]?.network_id !== networks?.[position]?.id) return nic;
    return { ...nic, network: present.network, mac: want.vm.networks?.[position]?.mac ?? present.mac, mtu: undefined };
  });
  const options = compareOptions(have, want);
  // On a local disk, rootDisk is only the least that the flavor must have.
  const isSaidBetter = ({ kind }: Difference): boolean =>
    (kind === "rootDisk" && !bootsFromVolume(have.detail.server)) || (kind === "driverOptions" && options.length > 0);
  const differences = [
    ...(needsResize(have, want) ? [other("flavor", have.flavor, flavor.name)] : []),
    ...compareVm(have, { ...want, nics }).filter((difference) => !isSaidBetter(difference)),
    ...compareAddresses(have, want),
    ...options,
  ];
  const { surplus } = matchPorts(have, want);
  if (surplus.length > 0 && !differences.some(({ kind }) => kind.startsWith("nic-"))) {
    differences.push({ ...other("networks", surplus[0]?.mac_address, null), kind: "nic-removed" });
  }
  const cause = rebuildCause(have, want);
  if (cause === "unfinished" && have.phase !== "partial") differences.push(other(cause, "a rebuild", null));
  return differences.map((difference) => {
    if (cause && difference.field.replace(`${OPTIONS_PATH}.`, "") === cause) return { ...difference, kind: "image" };
    return difference.kind === "image" ? { ...difference, kind: "other" } : difference;
  });
}

function judge(have: Guest, want: Want, { kind, field }: Difference): Judgement {
  const anew = "Nova cannot change this on a server that exists. Undo the change, or make the VM anew.";
  if (/\.(bootFromVolume|configDrive)$/.test(field) && !field.includes(".metadata.")) return { refuse: anew };
  if (field === "flavor" || /^networks\[\d+\]\.(address|ipv6)$/.test(field)) return "restart";
  switch (kind) {
    case "image":
      if (want.resolved.canRebuild) return "restart";
      return { refuse: "Rebuilding a root volume needs Nova's microversion 2.93 (Zed). Make the VM anew." };
    case "rootDisk":
      // Even a rebuild keeps the volume.
      if ((want.vm.rootDiskMiB ?? 0) >= (have.rootDiskMiB ?? 0)) return "live";
      return { refuse: `A disk cannot shrink. Declare at least "${(have.rootDiskMiB ?? 0) / 1024}GiB".` };
    case "storage":
      return have.detail.rootVolume && have.detail.rootVolume.volume_type !== want.vm.storage
        ? { refuse: anew }
        : "none";
    case "addressing":
      // While planning, an address from a pool is not known yet.
      return want.nics?.flatMap((nic) => [nic, nic.ipv6]).some((one) => one?.pool && !one.address) ? "restart" : "none";
    case "nic-added":
    case "nic-changed":
    case "nic-removed":
      return matchPorts(have, want).isDisruptive ? "restart" : "live";
    case "disk-added":
    case "disk-grown":
    case "disk-removed":
      return "live";
    default:
      return /\.(securityGroups|floatingIp)$/.test(field) ? "live" : "none";
  }
}

export function diff(have: Found<Detail>, want: Want): Diff | Refusal {
  if (!isGuest(have) || neverRan(have.detail.server)) {
    // A new server is made, so only its volumes can lose anything.
    const onDisks = ({ kind }: Difference): boolean => kind.startsWith("disk-") || kind === "unfinished";
    return diffVm({ ...have, state: "stopped" }, want, () => "none", compareVm(have, want).filter(onDisks));
  }
  // A guest that is down for a task under way may well be up again by the time that it is changed.
  const isReturning = have.phase === "busy" && have.detail.server["OS-EXT-STS:vm_state"] === "active";
  const assumed = isReturning ? { ...have, state: "running" as const } : have;
  const differences = listDifferences(have, want);
  const basic = diffVm(assumed, want, (difference) => judge(have, want, difference), differences);
  if ("refused" in basic) return basic;
  const obstacle = findObstacle(have, want, basic);
  if (obstacle)
    return { refused: [{ path: have.mark ? (basic.changes[0]?.field ?? "") : "adopt", message: obstacle }] };
  const losses = [...(basic.losses ?? []), ...furtherLosses(have, want, basic)];
  return { ...basic, losses, loses: losses.map(describeLoss), warnings: warningsFor(have, want, basic) };
}
