import type { Difference, DifferenceKind } from "../../diff.js";
import { removedKeyWarnings } from "../../shared/cloud-config-warnings.js";
import type { LibvirtFound } from "../observe/found.js";
import type { Want } from "./resolve.js";

type Warning = string | false | undefined;

/** A host gives a domain the newest version of a machine type that is named without one. */
const isMachine = (actual: string, declared: string): boolean =>
  actual === declared || actual.startsWith(declared === "pc" ? "pc-i440fx-" : `pc-${declared}-`);

function ofAdoption({ detail, name }: LibvirtFound, { vm, resolved }: Want): Warning[] {
  const fields = Object.entries({
    cloudInit: vm.cloudInit,
    cpuModel: vm.cpuModel,
    "driverOptions.libvirt.xml": resolved.hatch?.xml,
  });
  const assumed = fields.flatMap(([field, value]) => (value === undefined ? [] : [field]));
  return [
    detail.hasForeignRoot && neverDeletes(name),
    assumed.length > 0 &&
      `Adopting ${name} does not apply its ${assumed.join(", ")}: it is taken to have been built that way. To apply it, adopt the VM first and declare it afterwards.`,
  ];
}

const neverDeletes = (name: string): string =>
  `Drover never deletes the disks that ${name} came with: a new image or a delete leaves them in their pool.`;

function ofDisks({ detail, name, mark, phase }: LibvirtFound, { vm }: Want, isReplaced: boolean): Warning[] {
  const disks = detail.disks ?? [];
  const isRootless = mark?.image !== undefined && !isReplaced && !disks.some((disk) => disk.name === undefined);
  const unreadable = mark && phase !== "busy" ? disks.filter(({ isMeasured, isLocal }) => isLocal && !isMeasured) : [];
  return [
    isRootless && `${name} has no root disk, so it cannot boot. Attach the disk again, or give it a new image.`,
    isReplaced && detail.hasForeignRoot && neverDeletes(name),
    ...unreadable.map(
      (disk) =>
        `The ${disk.name === undefined ? "root disk" : `disk ${disk.name}`} of ${name} cannot be read. Check its file and its pool.`,
    ),
    ...(vm.disks ?? []).map((declared) => {
      const pool = disks.find((disk) => disk.name === declared.name)?.pool;
      const isElsewhere = pool !== undefined && pool !== (declared.storage ?? pool);
      return (
        isElsewhere &&
        `The disk ${declared.name} of ${name} stays in the pool "${pool}": storage applies only to new disks.`
      );
    }),
  ];
}

/** What is declared and will not take effect, and what is wrong with the VM that no step mends. */
export function warningsFor(have: LibvirtFound, want: Want, differences: readonly Difference[]): string[] {
  const { vm, resolved } = want;
  const { machine, firmware, notes } = have.detail;
  const has = (kind: DifferenceKind): boolean => differences.some((difference) => difference.kind === kind);
  const declaredMachine = resolved.hatch?.machine;
  const keys = notes?.keys ?? (have.mark?.digests.cloudInit === undefined ? [] : undefined);
  const warnings: Warning[] = [
    ...(have.mark ? [] : ofAdoption(have, want)),
    ...ofDisks(have, want, has("image")),
    ...(has("cloudInit") && !has("image") ? removedKeyWarnings(vm, keys) : []),
    has("name") &&
      notes?.hostname !== undefined &&
      vm.cloudInit?.hostname === undefined &&
      `The guest of ${vm.name} keeps its host name "${notes.hostname}". To change that too, declare cloudInit.hostname, which restarts it.`,
    machine &&
      declaredMachine &&
      !isMachine(machine, declaredMachine) &&
      `${vm.name} stays on the machine type ${machine}: driverOptions.libvirt.machine applies only to new VMs.`,
    vm.firmware &&
      vm.firmware !== firmware &&
      !differences.some(({ kind }) => kind === "firmware") &&
      `${vm.name} is declared with ${vm.firmware} firmware and has ${firmware}. Its next change that restarts it sets ${vm.firmware}.`,
  ];
  return warnings.filter((warning): warning is string => Boolean(warning));
}
