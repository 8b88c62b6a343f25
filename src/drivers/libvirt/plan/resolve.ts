import { isDroverError, type Problem } from "../../../base/errors.js";
import { check } from "../../../base/schema.js";
import type { DesiredVm } from "../../../model/desired.js";
import type { Refusal, Resolution, ResolveRequest } from "../../driver.js";
import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { readDomain } from "../domain/domain.js";
import { hatchSchema, type LibvirtVmOptions } from "../domain/hatch.js";
import { defaultMachine } from "../domain/machine.js";
import { groupById } from "../observe/copies.js";
import { type Detail, describeDomain, type LibvirtFound } from "../observe/found.js";
import { inspectImage, isLocalImage, type LocalImage } from "../storage/local-image.js";
import { MIB, poolsOf } from "../storage/pools.js";
import { checkName, checkSpec } from "./check-spec.js";
import { checkNeeds, type Fit, imageTooLarge, type Needs } from "./needs.js";

/** What `resolve` looked up for a spec. */
export interface Resolved {
  hatch: LibvirtVmOptions | undefined;
  localImage: LocalImage | undefined;
  /** The disks of a VM that is to be adopted, which an observation leaves out. */
  adopted: Pick<LibvirtFound, "rootDiskMiB" | "disks"> | undefined;
}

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
  const networks = (vm.networks ?? []).flatMap(({ network, vlan }, index) =>
    existing?.nics.some((nic) => nic.network === network && nic.vlan === vlan)
      ? []
      : [{ path: `networks[${index}]`, name: network, hasVlan: vlan !== undefined }],
  );
  const isUefi = firmware === "uefi" && existing?.detail.firmware !== "uefi";
  const needsMachine = !existing || isUefi || cpuModel !== undefined || (cpus ?? 0) > existing.cpus;
  const machine = hatch?.machine ?? defaultMachine(firmware);
  const isVolume = needsRoot && image !== undefined && !isLocalImage(image);
  return {
    pools: [...(needsRoot ? [{ path: "storage", name: storage }] : []), ...newDisks],
    networks,
    image: isVolume
      ? { name: image, storage, rootDiskMiB: vm.rootDiskMiB, isLinked: vm.clone === "linked" }
      : undefined,
    machine: needsMachine ? { name: machine, cpus: cpus ?? DEFAULT_CPUS, isUefi, cpuModel } : undefined,
  };
}

/** Each host's fit. A host that has fallen silent since it was observed has none. */
async function fitHosts(sessions: readonly Session[], needs: Needs): Promise<Map<string, Fit | undefined>> {
  if (needs.pools.length + needs.networks.length === 0 && !needs.machine) return new Map();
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

export async function resolve(site: Site, request: ResolveRequest<Detail>): Promise<Resolution<Resolved> | Refusal> {
  const { vm, have, inventory } = request;
  const given = vm.driverOptions.libvirt;
  const { value: hatch, problems } =
    given === undefined ? { problems: [] } : check(hatchSchema, given, "driverOptions.libvirt");
  const refused = [...checkSpec(vm, have), ...checkName(vm, have, inventory), ...problems];

  const existing = have?.detail.isShell ? undefined : have;
  const { pool } = site.settings;
  const storage = vm.storage ?? existing?.detail.rootPool ?? pool;
  const needs = needsOf(vm, existing, hatch, storage);
  const { image } = vm;
  const needsFile = needs.pools[0]?.path === "storage" && image !== undefined && isLocalImage(image);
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
  if (refused.length > 0) return { refused };

  const excluded: Record<string, string> = {};
  for (const [host, fit] of fits) {
    if (fit?.problems.length !== 0)
      excluded[host] = fit?.problems.map(({ message }) => message).join("; ") ?? "it does not answer";
  }
  const adopted = existing && !existing.mark ? await measureAdopted(site, existing) : undefined;
  const imageMiB = Math.max(fileMiB, ...[...fits.values()].map((fit) => fit?.imageMiB ?? 0));
  const rootMiB = vm.rootDiskMiB ?? (imageMiB || existing?.rootDiskMiB) ?? 0;
  const inDefaultPool = [{ sizeMiB: rootMiB, storage }, ...(vm.disks ?? [])].filter(
    (disk) => (disk.storage ?? storage) === pool,
  );
  const declaredMiB = inDefaultPool.reduce((sum, { sizeMiB }) => sum + sizeMiB, 0);
  return {
    cpus: vm.cpus ?? existing?.cpus ?? DEFAULT_CPUS,
    memoryMiB: vm.memoryMiB ?? existing?.memoryMiB ?? DEFAULT_MEMORY_MIB,
    hostDiskMiB: Math.max(declaredMiB, existing?.hostDiskMiB ?? 0),
    excluded,
    resolved: { hatch, localImage, adopted },
  };
}
