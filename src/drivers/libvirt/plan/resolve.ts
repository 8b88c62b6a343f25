import { isDroverError, type Problem } from "../../../base/errors.js";
import { check } from "../../../base/schema.js";
import type { DesiredVm } from "../../../model/desired.js";
import type { Refusal, Resolution, ResolveRequest, Wanted } from "../../driver.js";
import { userDataWarnings } from "../../shared/cloud-config-warnings.js";
import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { readDomain } from "../domain/domain.js";
import { hatchSchema, type LibvirtVmOptions } from "../domain/hatch.js";
import { defaultMachine } from "../domain/machine.js";
import { countFreeSlots } from "../domain/slots.js";
import { checkFailover } from "../failover/eligibility.js";
import { groupById } from "../observe/copies.js";
import { type Detail, describeDomain, type LibvirtFound } from "../observe/found.js";
import { FAULT, unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { userFields } from "../seed/files.js";
import { inspectImage, isLocalImage, type LocalImage } from "../storage/local-image.js";
import { MIB, poolsOf } from "../storage/pools.js";
import { parseXml } from "../xml.js";
import { checkName, checkSpec } from "./check-spec.js";
import { checkNeeds, type Fit, imageTooLarge, type Needs } from "./needs.js";
import { findSalvage } from "./salvage.js";

/** What `resolve` looked up for a spec. */
export interface Resolved {
  hatch: LibvirtVmOptions | undefined;
  localImage: LocalImage | undefined;
  /** The pool for its root disk, if it needs a new one. */
  rootStorage: string | undefined;
  /** The disks of a VM that is to be adopted, which an observation leaves out. */
  adopted: Pick<LibvirtFound, "rootDiskMiB" | "disks"> | undefined;
  /** How many disks can be plugged into the running guest. Known only if some are to be added. */
  freeSlots: number | undefined;
  /** It is built in place of a VM whose host is gone, so its volumes may be on shared storage. */
  isLost: boolean;
  /** What a failover would start from is not what the VM is, or where. */
  isStandbyStale: boolean;
}

export type Want = Wanted<Resolved>;

const DEFAULT_CPUS = 1;
const DEFAULT_MEMORY_MIB = 1024;

function needsOf(vm: DesiredVm, existing: LibvirtFound | undefined, hatch: Resolved["hatch"], storage: string): Needs {
  const { image, firmware, cpuModel, cpus } = vm;
  const needsRoot = !existing || (image !== undefined && (existing.mark?.image ?? image) !== image);
  const newDisks = (vm.disks ?? []).flatMap(({ name, storage: own }, index) =>
    own === undefined || existing?.disks.some((disk) => disk.name === name)
      ? []
      : [{ path: `disks[${index}].storage`, name: own }],
  );
  const networks = (vm.networks ?? []).flatMap(({ network, vlan, mtu }, index) => {
    const present = existing?.detail.nics?.filter((nic) => nic.network === network) ?? [];
    const hasVlan = vlan !== undefined && !present.some((nic) => nic.vlan === vlan || nic.isOnOpenVswitch);
    const hasMtu = mtu !== undefined && !present.some((nic) => nic.mtu === mtu || nic.type !== "direct");
    return present.length > 0 && !hasVlan && !hasMtu
      ? []
      : [{ path: `networks[${index}]`, name: network, hasVlan, hasMtu }];
  });
  const isUefi = firmware === "uefi" && existing?.detail.firmware !== "uefi";
  const needsMachine = !existing || isUefi || cpuModel !== undefined || (cpus ?? 0) > existing.cpus;
  const machine = existing?.detail.machine ?? hatch?.machine ?? defaultMachine(firmware);
  const isVolume = needsRoot && image !== undefined && !isLocalImage(image);
  return {
    pools: [...(needsRoot ? [{ path: "storage", name: storage }] : []), ...newDisks],
    networks,
    image: isVolume
      ? {
          name: image,
          storage,
          rootDiskMiB: vm.rootDiskMiB,
          isLinked: vm.clone === "linked",
          isDownloaded: vm.imageSource !== undefined,
        }
      : undefined,
    machine: needsMachine ? { name: machine, cpus: cpus ?? DEFAULT_CPUS, isUefi, cpuModel } : undefined,
  };
}

const needsNothing = ({ pools, networks, machine }: Needs): boolean => pools.length + networks.length === 0 && !machine;

/** Each host's fit. A host that has fallen silent since it was observed has none. */
async function fitHosts(sessions: readonly Session[], needs: Needs): Promise<Map<string, Fit | undefined>> {
  if (needsNothing(needs)) return new Map();
  const key = `needs/${JSON.stringify(needs)}`;
  const fit = (session: Session): Promise<Fit | undefined> =>
    session.once(key, () =>
      checkNeeds(session, needs).catch((error: unknown) =>
        isDroverError(error, "unreachable") ? undefined : Promise.reject(error),
      ),
    );
  return new Map(await Promise.all(sessions.map(async (session) => [session.name, await fit(session)] as const)));
}

/** One problem for all hosts that fail in the same way. */
function joinProblems(fits: ReadonlyMap<string, Fit | undefined>): Problem[] {
  const all = [...fits].flatMap(([host, fit]) => fit?.problems.map((problem) => ({ host, ...problem })) ?? []);
  return [...groupById(all, ({ path, message }) => `${path} ${message}`).values()].flatMap(([first, ...rest]) =>
    first
      ? [
          {
            path: first.path,
            message: `Not on ${[first, ...rest].map(({ host }) => host).join(", ")}: ${first.message}.`,
          },
        ]
      : [],
  );
}

async function measureAdopted(site: Site, { host, id }: LibvirtFound): Promise<Resolved["adopted"]> {
  const session = site.on(host);
  const domain = await readDomain(session, id);
  const found = domain && (await describeDomain(domain, await poolsOf(session)));
  return found && { rootDiskMiB: found.rootDiskMiB, disks: found.disks };
}

const gainsLiveDisks = ({ disks = [] }: DesiredVm, have: LibvirtFound): boolean =>
  have.state !== "stopped" && disks.some(({ name }) => !have.disks.some((disk) => disk.name === name));

async function readFreeSlots(site: Site, vm: DesiredVm, have: LibvirtFound): Promise<number | undefined> {
  if (!gainsLiveDisks(vm, have)) return undefined;
  const ref = { name: have.name, uuid: have.id, id: -1 };
  const xml = await unlessFault(site.on(have.host).read(CALL.domainXml, ref, 0), FAULT.noDomain);
  return xml === undefined ? undefined : countFreeSlots(parseXml(xml));
}

/** What follows from a spec and its VM alone. */
interface Question {
  hatch: Resolved["hatch"];
  storage: string;
  needs: Needs;
  existing: LibvirtFound | undefined;
  refused: Problem[];
}

/** What the hosts and the image's file say. */
interface Answer extends Pick<Resolution, "excluded" | "warnings" | "losses"> {
  imageMiB?: number;
  localImage?: Resolved["localImage"];
  adopted?: Resolved["adopted"];
  freeSlots?: Resolved["freeSlots"];
  isStandbyStale?: boolean | undefined;
}

const needsRoot = ({ pools }: Needs): boolean => pools[0]?.path === "storage";

/** Whether no host has to be asked, as for most VMs of most plans. */
const isAnswered = ({ vm, lost }: ResolveRequest<Detail>, { needs, existing, refused }: Question): boolean =>
  existing?.mark !== undefined &&
  refused.length === 0 &&
  needsNothing(needs) &&
  !(lost || vm.failover || gainsLiveDisks(vm, existing));

async function ask(site: Site, request: ResolveRequest<Detail>, question: Question): Promise<Answer | Refusal> {
  const { vm, have, inventory, lost } = request;
  const { hatch, storage, needs, existing } = question;
  const refused = [...question.refused];
  const { image } = vm;
  const needsFile = needsRoot(needs) && image !== undefined && isLocalImage(image);
  const file = needsFile ? await site.context.once(`libvirt/file/${image}`, () => inspectImage(image)) : undefined;
  if (typeof file === "string") refused.push({ path: "image", message: file });
  const localImage = typeof file === "object" ? file : undefined;
  const fileMiB = Math.ceil((localImage?.bytes ?? 0) / MIB);
  if (fileMiB > (vm.rootDiskMiB ?? fileMiB))
    refused.push({ path: "rootDisk", message: `Too small: ${imageTooLarge(fileMiB)}.` });

  const home = have?.host ?? vm.placement.host;
  const answering = site.sessions.filter(({ name }) => inventory.hosts.some((host) => host.name === name));
  const fits = await fitHosts(have ? answering.filter(({ name }) => name === home) : answering, needs);
  const deciding = new Map([...fits].filter(([host]) => host === (home ?? host)));
  if ([...deciding.values()].every((fit) => fit?.problems.length)) refused.push(...joinProblems(deciding));
  const salvage = lost && (await findSalvage(site, answering, vm, lost));
  const failover = vm.failover ? await checkFailover(site, request, hatch, storage) : undefined;
  refused.push(...(salvage?.refused ?? []), ...(failover?.refused ?? []));
  if (refused.length > 0) return { refused };

  const excluded: Record<string, string> = { ...salvage?.excluded, ...failover?.excluded };
  for (const [host, fit] of fits) {
    if (fit?.problems.length !== 0)
      excluded[host] = fit?.problems.map(({ message }) => message).join("; ") ?? "it does not answer";
  }
  const adopted = existing && !existing.mark ? await measureAdopted(site, existing) : undefined;
  return {
    excluded,
    warnings: [
      ...new Set([...deciding.values()].flatMap((fit) => fit?.warnings.map((text) => `${vm.name} ${text}`) ?? [])),
      ...(salvage?.warnings ?? []),
    ],
    ...(salvage && { losses: salvage.losses }),
    imageMiB: Math.max(fileMiB, ...[...fits.values()].map((fit) => fit?.imageMiB ?? 0)),
    localImage,
    adopted,
    freeSlots: existing && (await readFreeSlots(site, vm, { ...existing, ...adopted })),
    isStandbyStale: failover?.isStandbyStale,
  };
}

export async function resolve(site: Site, request: ResolveRequest<Detail>): Promise<Resolution<Resolved> | Refusal> {
  const { vm, have, inventory, lost } = request;
  const given = vm.driverOptions.libvirt;
  const { value: hatch, problems } =
    given === undefined ? { problems: [] } : check(hatchSchema, given, "driverOptions.libvirt");
  const refused = [...checkSpec(vm, have), ...checkName(vm, have, inventory), ...problems];
  const existing = have?.detail.isShell ? undefined : have;
  const { pool } = site.settings;
  const storage = vm.storage ?? existing?.detail.rootPool ?? pool;
  const needs = needsOf(vm, existing, hatch, storage);

  const question = { hatch, storage, needs, existing, refused };
  const answer = isAnswered(request, question) ? {} : await ask(site, request, question);
  if ("refused" in answer) return answer;

  const {
    excluded = {},
    warnings = [],
    losses,
    imageMiB,
    localImage,
    adopted,
    freeSlots,
    isStandbyStale = false,
  } = answer;
  const rootMiB = vm.rootDiskMiB ?? (imageMiB || existing?.rootDiskMiB) ?? 0;
  const declaredMiB = (vm.disks ?? []).reduce(
    (sum, disk) => sum + ((disk.storage ?? storage) === pool ? disk.sizeMiB : 0),
    storage === pool ? rootMiB : 0,
  );
  const rootStorage = needsRoot(needs) ? storage : undefined;
  return {
    cpus: vm.cpus ?? existing?.cpus ?? DEFAULT_CPUS,
    memoryMiB: vm.memoryMiB ?? existing?.memoryMiB ?? DEFAULT_MEMORY_MIB,
    hostDiskMiB: Math.max(declaredMiB, existing?.hostDiskMiB ?? 0),
    excluded,
    warnings: [...warnings, ...userDataWarnings(vm, userFields(vm.cloudInit))],
    resolved: { hatch, localImage, rootStorage, adopted, freeSlots, isLost: lost !== undefined, isStandbyStale },
    ...(losses && { losses }),
  };
}
