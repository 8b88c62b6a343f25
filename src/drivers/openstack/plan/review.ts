import * as z from "zod/mini";
import type { Problem } from "../../../base/errors.js";
import { plural } from "../../../base/text.js";
import type { Intent, Review } from "../../driver.js";
import type { Api } from "../api/api.js";
import { listServerGroups, listVolumes, readLimits } from "../api/collections.js";
import { tolerate } from "../api/errors.js";
import type { ServerGroup } from "../api/wire.js";
import type { Call } from "../connection.js";
import { ROOT_OF } from "../labels.js";
import { type Detail, isGuest } from "../read/found.js";
import { isWantedFloatingIp, needsResize } from "./needs.js";
import { findRebuildObstacle } from "./rebuild-source.js";
import { nameVolume } from "./removal.js";
import type { Resolved } from "./resolved.js";

type Work = readonly Intent<Detail, Resolved>[];

interface Quota {
  unit: string;
  needed: number;
  /** Negative or absent for no limit. */
  limit: number | undefined;
  used: number | undefined;
}

const usageSchema = z.optional(z.object({ limit: z.number(), used: z.number() }));
const networkQuotaSchema = z.object({ port: usageSchema, floatingip: usageSchema });

const isNew = ({ have }: Work[number]): boolean => !have?.detail.server;

// Only growth counts: what one step frees may come too late for another.
const total = (work: Work, growth: (intent: Work[number]) => number): number =>
  work.reduce((sum, intent) => sum + Math.max(growth(intent), 0), 0);

function groupQuotas(work: Work, groups: readonly ServerGroup[], limits: Record<string, number>): Quota[] {
  const joining = work.filter(isNew).flatMap(({ want }) => want.resolved.group ?? []);
  const distinct = [...new Map(joining.map((group) => [`${group.policy} ${group.name}`, group])).values()];
  const members = distinct.map(({ name, policy }) => {
    const isIt = (group: { name: string; policy: string }): boolean => group.name === name && group.policy === policy;
    const [needed, used] = [joining.filter(isIt).length, groups.find(isIt)?.members.length];
    return { unit: `members in the server group ${name}`, needed, used, limit: limits.maxServerGroupMembers };
  });
  const needed = members.filter(({ used }) => used === undefined).length;
  return [{ unit: "server groups", needed, limit: limits.maxServerGroups, used: groups.length }, ...members];
}

async function computeQuotas(api: Api, work: Work): Promise<Quota[]> {
  const servers = total(work, (intent) => Number(isNew(intent)));
  const cores = total(work, ({ have, want }) => want.cpus - (have?.cpus ?? 0));
  const memory = total(work, ({ have, want }) => want.memoryMiB - (have?.memoryMiB ?? 0));
  if (servers + cores + memory === 0) return [];
  const joins = work.some((intent) => isNew(intent) && intent.want.resolved.group);
  const [limits, groups] = await Promise.all([readLimits(api, "compute"), joins ? listServerGroups(api) : []]);
  return [
    { unit: "instances", needed: servers, limit: limits.maxTotalInstances, used: limits.totalInstancesUsed },
    { unit: "cores", needed: cores, limit: limits.maxTotalCores, used: limits.totalCoresUsed },
    { unit: "MiB of RAM", needed: memory, limit: limits.maxTotalRAMSize, used: limits.totalRAMUsed },
    ...groupQuotas(work, groups, limits),
  ];
}

async function networkQuotas(api: Api, work: Work): Promise<Quota[]> {
  const ports = total(
    work,
    ({ have, want }) => (want.resolved.networks?.length ?? 0) - (have?.detail.ports.length ?? 0),
  );
  const addresses = total(work, ({ have, want }) => {
    const { floatingIp } = want.resolved;
    const isAllocated = have?.detail.floatingIps.some((ip) => isWantedFloatingIp(ip, want));
    return floatingIp && "networkId" in floatingIp && !isAllocated ? 1 : 0;
  });
  if (ports + addresses === 0) return [];
  const path = `/quotas/${(await api.access()).projectId}/details.json`;
  const quota = await tolerate([403, 404], api.get("network", path, "quota", networkQuotaSchema));
  return [
    { unit: "ports", needed: ports, limit: quota?.port?.limit, used: quota?.port?.used },
    { unit: "floating IPs", needed: addresses, limit: quota?.floatingip?.limit, used: quota?.floatingip?.used },
  ];
}

/** The GiB that each of a VM's volumes has, and will have. */
function volumeSizes({ have, want: { vm, resolved } }: Work[number]): [from: number, to: number][] {
  const hasRoot = have?.detail.server ? have.detail.rootVolume : resolved.options.bootFromVolume;
  const sizes = (vm.disks ?? []).map(({ name, sizeMiB }) => [
    have?.disks.find((disk) => disk.name === name)?.sizeMiB,
    sizeMiB,
  ]);
  if (hasRoot) sizes.push([have?.rootDiskMiB, vm.rootDiskMiB]);
  return sizes.map(([from = 0, to = 0]) => [from / 1024, to / 1024]);
}

async function volumeQuotas(api: Api, work: Work): Promise<Quota[]> {
  const sizes = work.flatMap(volumeSizes).filter(([from, to]) => to > from);
  if (sizes.length === 0) return [];
  const limits = await readLimits(api, "volume");
  const [count, gib] = [sizes.filter(([from]) => from === 0).length, sizes.reduce((sum, [a, b]) => sum + b - a, 0)];
  return [
    { unit: "volumes", needed: count, limit: limits.maxTotalVolumes, used: limits.totalVolumesUsed },
    { unit: "GiB of volumes", needed: gib, limit: limits.maxTotalVolumeGigabytes, used: limits.totalGigabytesUsed },
  ];
}

function overQuota({ unit, needed, limit = -1, used = 0 }: Quota): Problem[] {
  if (needed === 0 || limit < 0 || used + needed <= limit) return [];
  const left = `the quota leaves ${Math.max(limit - used, 0)} of ${limit}`;
  return [
    { path: "", message: `The plan needs ${needed} more ${unit}, and ${left}. Free some, or ask for more quota.` },
  ];
}

function resizeWarning({ have, want }: Work[number]): string[] {
  const { group, openHosts } = want.resolved;
  if (!have || !isGuest(have) || !needsResize(have, want) || !group) return [];
  const size = want.vm.group?.size ?? 0;
  const risk = `A resize in the server group ${group.name} may have nowhere to go: Nova moves the server to another host`;
  if (group.policy === "affinity") return [`${risk}, which affinity forbids.`];
  if (group.policy !== "anti-affinity" || (openHosts ?? 0) > size) return [];
  const hosts = openHosts === undefined ? "" : ` The cloud has ${plural(openHosts, "host")} for ${size} members.`;
  return [`${risk}, and hard anti-affinity needs one that has no member.${hosts}`];
}

function sharedAddresses(work: Work): Problem[] {
  const addresses = work.flatMap(({ want: { resolved } }) =>
    resolved.floatingIp && "address" in resolved.floatingIp ? resolved.floatingIp.address : [],
  );
  const repeated = new Set(addresses.filter((address, index) => addresses.indexOf(address) < index));
  return [...repeated].map((address) => ({ path: "", message: `Several VMs declare the floating IP ${address}.` }));
}

/** A server that is made again gets a new root disk, although the earlier one may still be there. */
async function abandonedRoots(api: Api, work: Work): Promise<string[]> {
  const remade = work.filter((intent) => isNew(intent) && intent.want.mark.generation > 1);
  const volumes = remade.length > 0 ? await listVolumes(api) : [];
  return remade.flatMap(({ want: { vm, mark } }) =>
    volumes
      .filter(({ metadata, attachments }) => metadata[ROOT_OF] === mark.uid && attachments.length === 0)
      .map(
        (volume) =>
          `${vm.name} gets a new root disk, and its earlier one stays as the ${nameVolume(volume)}. To go on with that, boot a server from it and adopt that server.`,
      ),
  );
}

export async function review(call: Call, work: Work): Promise<Review> {
  const { api } = call;
  const quotas = await Promise.all([computeQuotas(api, work), networkQuotas(api, work), volumeQuotas(api, work)]);
  const refused: Review["refused"] = [...quotas.flat().flatMap(overQuota), ...sharedAddresses(work)];
  for (const { have, want } of work) {
    const obstacle = have && isGuest(have) ? await findRebuildObstacle(call, have, want) : undefined;
    if (obstacle) refused.push({ path: "", message: obstacle, code: "unsupported" });
  }
  return { refused, warnings: [...new Set(work.flatMap(resizeWarning)), ...(await abandonedRoots(api, work))] };
}
