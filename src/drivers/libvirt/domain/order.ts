import { childrenOf, formatXml, type XmlElement } from "../xml.js";

const SECTIONS = `name uuid hwuuid genid title description metadata maxMemory memory currentMemory blkiotune memtune
  memoryBacking vcpu vcpus iothreads iothreadids defaultiothread cputune numatune resource sysinfo bootloader
  bootloader_args os idmap features cpu clock on_poweroff on_reboot on_crash on_lockfailure pm perf devices`.split(
  /\s+/,
);

function rankOf({ name }: XmlElement): number {
  const rank = SECTIONS.indexOf(name);
  return rank < 0 ? SECTIONS.length : rank;
}

/**
 * A definition with its sections in the order that libvirt writes them. The schema allows any order, but libxml2's
 * validator refuses some, such as `<on_crash>` and then `<memoryBacking>` after `<devices>`.
 */
export function formatDefinition(definition: XmlElement): string {
  return formatXml({ ...definition, children: childrenOf(definition).toSorted((a, b) => rankOf(a) - rankOf(b)) });
}
