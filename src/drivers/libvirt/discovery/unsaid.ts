import type { VmTemplate } from "../../../model/fleet.js";
import type { Domain } from "../domain/domain.js";
import { type DiskLayout, devicesOf } from "../domain/layout.js";
import { childOf, childrenOf, textOf, type XmlElement } from "../xml.js";

/** What the spec says, what is listed in other words, or what nearly every domain has. */
const USUAL_DEVICES =
  /^(emulator|disk|interface|controller|serial|console|channel|input|audio|video|memballoon|tpm|rng)$/;
const USUAL_SETTINGS =
  /^(name|uuid|metadata|memory|currentMemory|vcpu|resource|os|features|cpu|clock|on_\w+|pm|devices|seclabel)$/;

function ofDisk(disk: DiskLayout, { disks = [] }: VmTemplate, seeds: readonly string[]): (string | false)[] {
  const { role, name, target, path, volume, backing } = disk;
  const file = path ?? volume?.name;
  if (seeds.includes(target)) return [`cloud-init seed ${file}`];
  if (role === "media") return [file !== undefined && `read-only drive ${target} (${file})`];
  const label = role === "root" ? "root disk" : `disk ${name}`;
  return [
    role !== "root" && !disks?.some((it) => it.name === name) && `${label} (${file ?? disk.type})`,
    disk.isEncrypted && `encryption of ${label}`,
    backing.length > 0 && `backing files of ${label}: ${backing.join(", ")}`,
  ];
}

/** What a domain has beyond `spec`. Of settings and devices it gives only the kinds, since a value may be a secret. */
export function unsaidOf(
  domain: Domain,
  definition: XmlElement,
  spec: VmTemplate,
  { seeds, snapshots }: { seeds: readonly string[]; snapshots: readonly string[] },
): string[] {
  const kinds = (what: string, nodes: XmlElement[], usual: RegExp): string | false => {
    const names = [...new Set(nodes.map(({ name }) => name))].filter((name) => !usual.test(name));
    return names.length > 0 && `${what}: ${names.sort().join(", ")}`;
  };
  const cpu = childOf(definition, "cpu");
  const model = cpu?.attributes.mode === "custom" ? textOf(childOf(cpu, "model")) : cpu?.attributes.mode;
  const things = [
    ...domain.disks.flatMap((disk) => ofDisk(disk, spec, seeds)),
    ...snapshots.map((name) => `snapshot ${name}`),
    ...domain.nics.map(({ mac, type, network }) =>
      spec.networks ? type === "direct" && `macvtap on ${network}` : `interface ${mac} of type ${type}`,
    ),
    domain.hasTpm && "TPM state",
    domain.hostDevices.includes("tpm") && "the host's TPM",
    domain.firmware === "uefi" && "UEFI variables",
    model !== undefined && model !== "qemu64" && `CPU model ${model}`,
    childOf(cpu, "numa") !== undefined && "NUMA layout",
    kinds("devices", devicesOf(definition), USUAL_DEVICES),
    kinds("settings", childrenOf(definition), USUAL_SETTINGS),
  ];
  return things.filter((thing) => thing !== false);
}
