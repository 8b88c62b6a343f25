import { formatSize } from "../../base/units.js";
import type { DiscoveryCapability, RemovalCapability } from "../../drivers/capabilities.js";
import type { FoundNic } from "../../drivers/observed.js";
import type { NetworkSpec } from "../../model/fleet.js";
import type { Loss } from "../../model/loss.js";
import { accessTo } from "./access.js";
import { isLease } from "./build.js";
import type { Hardware } from "./hardware.js";
import { snapshotLosses } from "./snapshots.js";

export function createRemoval(hardware: Hardware): RemovalCapability {
  const { find } = accessTo(hardware);
  return {
    async assess(have, keep) {
      const { isHusk, disks, build, holds = [] } = find(have);
      const data = disks.filter(({ name }) => !keep.includes(name)).map(({ name }): Loss => ({ kind: "disk", name }));
      if (isHusk) return { losses: data };
      const snapshots = snapshotLosses(build.snapshots?.map(({ name }) => name));
      const others = holds.map((what): Loss => ({ kind: "other", what }));
      return { losses: [{ kind: "root-disk" }, ...data, ...snapshots, ...others] };
    },
  };
}

const withPrefix = (address: string): string => `${address}/${address.includes(":") ? 64 : 24}`;

function describeNic({ network, mac, vlan, mtu, addresses: [address, ipv6] }: FoundNic): NetworkSpec {
  return {
    network,
    mac,
    ...(vlan && { vlan }),
    ...(mtu && { mtu }),
    ...(address && !isLease(address) && { address: withPrefix(address) }),
    ...(ipv6 && { ipv6: { address: withPrefix(ipv6) } }),
  };
}

export function createDiscovery(hardware: Hardware): DiscoveryCapability {
  const { find } = accessTo(hardware);
  return {
    async describe(have) {
      const { build, disks, state, storage, autostart, tags, description, holds = [] } = find(have);
      const spec = {
        cpus: build.cpus,
        memory: formatSize(build.memoryMiB),
        ...(storage && { storage }),
        ...(state === "stopped" && { state }),
        ...(autostart && { autostart }),
        ...(tags.length > 0 && { tags: [...tags] }),
        ...(description && { description }),
        ...(disks.length > 0 && { disks: disks.map(({ name, sizeMiB }) => ({ name, size: formatSize(sizeMiB) })) }),
        ...(build.nics.length > 0 && { networks: build.nics.map(describeNic) }),
      };
      return { spec, unsaid: [...holds] };
    },
  };
}
