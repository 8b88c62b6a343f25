import { DroverError } from "../../../base/errors.js";
import type { Session } from "../connect/session.js";
import { addDefaults } from "../domain/defaults.js";
import { removeNics, setNic } from "../domain/devices.js";
import { setFirmware } from "../domain/firmware.js";
import { addHatch, removeHatch } from "../domain/hatch.js";
import { setCpuModel, setCpus, setMemory } from "../domain/machine.js";
import { networkOf, noNetwork } from "../plan/abilities.js";
import type { Want } from "../plan/resolve.js";
import type { XmlElement } from "../xml.js";

/** What a definition was before it is shaped. */
export interface Before {
  /** Where its UEFI variables go if it has none yet. */
  nvram: string;
  /** Given if it is to get the default devices. */
  defaults: { log: string | undefined } | undefined;
  /** The MACs of Drover's interfaces, in order. */
  macs: readonly string[];
  /** The networks that it is on, which need not be looked up. */
  networks: readonly string[];
  hatch: string | undefined;
}

/** Brings everything but the disks in line with what is declared, and gives the hatch to note. */
export async function shape(
  session: Session,
  definition: XmlElement,
  want: Want,
  before: Before,
): Promise<string | undefined> {
  const { vm, nics, resolved } = want;
  if (resolved.hatch && before.hatch) removeHatch(definition, before.hatch);
  if (vm.cpuModel !== undefined) setCpuModel(definition, vm.cpuModel);
  if (vm.firmware !== undefined) setFirmware(definition, vm.firmware, before.nvram);
  if (vm.cpus !== undefined) setCpus(definition, vm.cpus);
  if (vm.memoryMiB !== undefined) setMemory(definition, vm.memoryMiB);
  if (before.defaults) addDefaults(definition, before.defaults.log);

  const wanted = nics?.map(({ mac }) => mac) ?? before.macs;
  const leaving = before.macs.filter((mac) => !wanted.includes(mac));
  for (const [index, nic] of (nics ?? []).entries()) {
    const network = await networkOf(session, nic.network);
    if (!network && !before.networks.includes(nic.network)) {
      throw new DroverError("not-found", `${session.name} cannot run ${vm.name}: ${noNetwork(nic.network)}.`, {
        host: session.name,
      });
    }
    const former = leaving.find((mac) => mac === before.macs[index]);
    setNic(definition, former, nic, network?.type ?? "bridge");
  }
  removeNics(definition, leaving);

  if (!resolved.hatch) return before.hatch;
  const { xml } = resolved.hatch;
  return xml && addHatch(definition, xml);
}
