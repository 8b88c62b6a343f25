import {
  ApplyError,
  type Cluster,
  type ClusterOptions,
  createCluster,
  type Fleet,
  type GroupSpec,
  memoryStore,
  type VmSpec,
  type VmTemplate,
} from "drover";
import { type OpenStackOptions, openstack } from "drover/openstack";
import { afterEach, expect, onTestFinished } from "vitest";
import { eventually, type Thing } from "../../lab/openstack/client.js";
import { Lab } from "../../lab/openstack/index.js";
import { type LabProxy, startProxy } from "../../lab/openstack/proxy.js";

export const lab = new Lab();
export const { member: cloud, admin } = lab;

afterEach(async () => {
  await lab.setBootSeconds(0);
  await cloud.reset();
});

/** A runner with a store of its own, as a plain member of the project. */
export function connect(options: OpenStackOptions = {}, rest: Partial<ClusterOptions> = {}): Cluster {
  const driver = openstack(options.auth ? options : { cloud: "lab", cloudsFile: lab.cloudsFile, ...options });
  const cluster = createCluster({ drivers: [driver], store: memoryStore(), ...rest });
  onTestFinished(() => cluster.close());
  return cluster;
}

export async function connectByProxy(): Promise<{ cluster: Cluster; proxy: LabProxy }> {
  const proxy = await startProxy(lab);
  onTestFinished(() => proxy.close());
  return { proxy, cluster: connect({ cloudsFile: proxy.cloudsFile }) };
}

const defaults: VmTemplate = { image: "lab-image", flavor: "lab.small", networks: [{ network: "lab-net" }] };

/** A fleet of one VM, named db. */
export const single = (vm: Partial<VmSpec> = {}, rollout?: Fleet["rollout"]): Fleet => ({
  name: "shop",
  defaults,
  vms: [{ name: "db", ...vm }],
  rollout,
});

/** A fleet of one group, named web. */
export const group = (count: number, spec: Partial<GroupSpec> = {}): Fleet => ({
  name: "shop",
  defaults,
  groups: [{ name: "web", count, ...spec }],
});

/** Applies a fleet, and checks that nothing is left to plan. */
export async function reach(cluster: Cluster, fleet: Fleet, allowDataLoss?: true) {
  const { vms, steps, warnings } = await cluster.apply(fleet, { allowDataLoss });
  expect((await cluster.plan(fleet)).steps).toEqual([]);
  return { vms, steps, warnings, vm: vms[0]!, impacts: steps.map(({ action, impact }) => `${action} ${impact}`) };
}

export async function failureOf(work: Promise<unknown>): Promise<ApplyError> {
  const error = await work.then(
    () => new Error("It was expected to fail."),
    (thrown: unknown) => thrown,
  );
  if (error instanceof ApplyError) return error;
  throw error;
}

export const flavorOf = async (id: string): Promise<string> => {
  const { status, flavor } = await cloud.server(id);
  return `${status} ${flavor.original_name}`;
};

export const injectFailure = (id: string, step: string): Promise<unknown> =>
  cloud.call("compute", "POST", `/servers/${id}/metadata`, { metadata: { lab_fail: step } });

const serviceOf = async (host: string): Promise<Thing> =>
  (await admin.call<{ services: Thing[] }>("compute", "GET", `/os-services?host=${host}`)).services[0]!;

export const setService = async (host: string, settings: object): Promise<unknown> =>
  admin.call("compute", "PUT", `/os-services/${(await serviceOf(host)).id}`, settings);

export const hostPower = {
  off: (host: string): Promise<void> => lab.switchHost(host, "off"),
  /** Nova lifts `forced_down` only once the host has cleared away what was evacuated from it. */
  async on(host: string): Promise<void> {
    const { updated_at } = await serviceOf(host);
    await lab.switchHost(host, "on");
    await eventually(`${host} to report`, async () => (await serviceOf(host)).updated_at !== updated_at);
    await eventually(`${host} to be up`, () => setService(host, { forced_down: false }).catch(() => false));
  },
};
