import type { Session } from "../connect/session.js";
import { readDomains } from "../domain/domain.js";
import type { Layout } from "../domain/layout.js";
import { CPU_INCOMPATIBLE } from "../rpc/constants.js";
import { unlessFault } from "../rpc/errors.js";
import { CALL, type DomainRef } from "../rpc/procedures.js";
import { childOf, descendantsOf, element, formatXml, textOf, type XmlElement } from "../xml.js";
import { ARCH, abilitiesOf, domainTypesOf, networkOf, noNetwork } from "./abilities.js";

/** A domain that is to run on another host. */
export interface Traveller extends Layout {
  ref: DomainRef;
  /** As it runs if it moves live, and otherwise as it is saved. */
  definition: XmlElement;
  /** Its host, unless that is dead. */
  source: Session | undefined;
}

/** The CPU that a guest has been promised. One that is to get whatever its host has is promised it only while it runs. */
async function promisedCpu({
  definition,
  ref,
  source,
  type,
  machine = "",
}: Traveller): Promise<XmlElement | undefined> {
  const cpu = childOf(definition, "cpu");
  const { mode = "custom", check } = cpu?.attributes ?? {};
  const isLive = ref.id >= 0;
  if (mode === "custom") return childOf(cpu, "model") && (isLive || check !== "none") ? cpu : undefined;
  const own = isLive && source ? (await abilitiesOf(source, type, machine))?.hostCpu : undefined;
  return own?.length ? element("cpu", { mode: "custom", match: "exact" }, ...own) : undefined;
}

async function lacksCpu(traveller: Traveller, target: Session): Promise<boolean> {
  const { source, type, machine } = traveller;
  const cpu = await promisedCpu(traveller);
  if (!cpu) return false;
  const xml = formatXml(cpu);
  const lacks = (session: Session): Promise<boolean> =>
    session.once(`cpu/${type}/${machine}/${xml}`, async () => {
      const verdict = await unlessFault(session.send(CALL.compareCpu, undefined, ARCH, machine, type, xml, 0));
      return verdict === CPU_INCOMPATIBLE;
    });
  // The comparison is stricter than a start, so it counts only if the host that runs the guest passes it.
  return (await lacks(target)) && !(source && (await lacks(source)));
}

async function whyNotMachine(traveller: Traveller, target: Session): Promise<string | undefined> {
  const { type, machine, definition, firmware, cpus } = traveller;
  if (!(await domainTypesOf(target)).includes(type)) return `it cannot run domains of type ${type}`;
  if (machine === undefined) return undefined;
  const emulator = textOf(childOf(childOf(definition, "devices"), "emulator"));
  const abilities = await abilitiesOf(target, type, machine, emulator);
  if (!abilities) return `it has no ${emulator ?? "QEMU"} with the machine type ${machine}`;
  if (cpus > abilities.mostCpus) return `its guests can have ${abilities.mostCpus} CPUs at most`;
  if (firmware === "uefi" && !abilities.hasUefi) return "it has no UEFI firmware";
  return (await lacksCpu(traveller, target)) ? "its CPU lacks features that the guest's has" : undefined;
}

/** The first of the libvirt secrets, such as a disk's passphrase, that the target lacks. */
async function missingSecret({ definition }: Traveller, target: Session): Promise<string | undefined> {
  const devices = childOf(definition, "devices");
  const needed = [
    ...descendantsOf(devices, "secret").map(({ attributes }) => attributes.uuid ?? attributes.usage),
    ...descendantsOf(devices, "encryption").map(({ attributes }) => attributes.secret),
  ].filter((name) => name !== undefined);
  if (needed.length === 0) return undefined;
  const present = (await unlessFault(target.read(CALL.listSecrets, 1, 0))) ?? [];
  return needed.find((name) => !present.some(({ uuid, usage }) => name === uuid || name === usage));
}

/** The domain there that keeps its UEFI variables in the same file. libvirt names it for a domain's first name. */
async function nvramHolder({ nvram, ref }: Traveller, target: Session): Promise<string | undefined> {
  if (nvram === undefined || nvram.includes(ref.uuid)) return undefined;
  const domains = await target.once("domains", () => readDomains(target));
  return domains.find((domain) => domain.nvram === nvram && domain.ref.uuid !== ref.uuid)?.ref.name;
}

/** Why a host cannot run a domain, its disks aside. */
export async function whyNotRun(traveller: Traveller, target: Session): Promise<string | undefined> {
  const { ref, nics, source } = traveller;
  const present = await target.read(CALL.listDomains, 1, 0);
  if (present.some(({ uuid }) => uuid === ref.uuid)) return "it has a stale copy of the VM (see cluster.resolve)";
  if (present.some(({ name }) => name === ref.name)) return `it has another domain called ${ref.name}`;
  for (const { network, type } of nics.filter((nic) => ["network", "bridge", "direct"].includes(nic.type))) {
    // A link that its own host does not list cannot be looked for on another.
    const here = source && (await networkOf(source, network));
    const there = await networkOf(target, network);
    if (source && !here) continue;
    if (!there || (type === "network" && there.type !== type)) return noNetwork(network);
    if (here?.type === "bridge" && there.type === "direct") return `its link "${network}" is no bridge`;
  }
  const holder = await nvramHolder(traveller, target);
  if (holder) return `its domain ${holder} keeps its UEFI variables in ${traveller.nvram} too`;
  const secret = await missingSecret(traveller, target);
  return secret ? `it lacks the libvirt secret ${secret}` : whyNotMachine(traveller, target);
}
