// The only file that touches `proxmox-api`, which is GPL-3.0 and an optional peer. Its own engine resends writes, so
// only its typed proxy is used.
import type { Proxmox, proxmoxApi } from "proxmox-api";
import type * as z from "zod/mini";
import { DroverError } from "../../../base/errors.js";
import { check } from "../../../base/schema.js";
import type { DriverContext } from "../../driver.js";
import * as answers from "./answers.js";
import { says } from "./errors.js";
import type { ApiRequest, Transport } from "./transport.js";
import type { Upload } from "./upload.js";

/** Where a VM's configuration is. */
export interface Address {
  node: string;
  vmid: number;
}

type Qemu = ReturnType<ReturnType<Proxmox.Api["nodes"]["$"]>["qemu"]["$"]>;
type Params<Call extends (params: never) => unknown> = NonNullable<Parameters<Call>[0]>;

type HaState = "started" | "stopped";

export type Api = ReturnType<typeof defineCalls>;

let loading: Promise<typeof proxmoxApi> | undefined;

function loadProxy(): Promise<typeof proxmoxApi> {
  loading ??= import("proxmox-api").then(
    (loaded) => loaded.proxmoxApi,
    (cause: unknown) => {
      loading = undefined;
      const message = "The Proxmox driver needs the package proxmox-api (GPL-3.0). Run: npm install proxmox-api";
      throw new DroverError("missing-dependency", message, { cause });
    },
  );
  return loading;
}

/** The package's typings promise more than Proxmox sends, so every answer is checked. */
async function expect<T>(schema: z.ZodMiniType<T>, answer: Promise<unknown>, outcomeUnknown = false): Promise<T> {
  const { value, problems } = check(schema, await answer, "data");
  if (value !== undefined) return value;
  const message = `Proxmox sent an answer of an unexpected form (at ${problems[0]?.path}). Drover needs version 8 or 9.`;
  throw new DroverError("protocol", message, { outcomeUnknown });
}

function defineCalls({ cluster, nodes, pools }: Proxmox.Api, send: (request: ApiRequest) => Promise<unknown>) {
  const qemu = ({ node, vmid }: Address): Qemu => nodes.$(node).qemu.$(vmid);
  const snapshot = (vm: Address, name: string) => qemu(vm).snapshot.$(encodeURIComponent(name));
  const task = (upid: string) => nodes.$(upid.split(":")[1] ?? "").tasks.$(encodeURIComponent(upid));
  const started = (answer: Promise<unknown>): Promise<string> => expect(answers.upid, answer, true);
  return {
    members: () => expect(answers.members, cluster.status.$get()),
    resources: (type?: "vm" | "storage" | "node") => expect(answers.resources, cluster.resources.$get({ type })),
    datacenter: () => expect(answers.datacenter, cluster.options.$get()),
    /** Unlike the listings, this sees guests that the credentials may not. */
    isFree: (vmid: number): Promise<boolean> =>
      cluster.nextid.$get({ vmid }).then(
        () => true,
        (error: unknown) => (says(error, "idInUse") ? false : Promise.reject(error)),
      ),
    pools: () => expect(answers.pools, pools.$get()),
    joinPool: (poolid: string, vmid: number): Promise<unknown> =>
      pools.$put({ poolid, vms: String(vmid), "allow-move": true }),
    content: (node: string, storage: string, filter: { content: "snippets" | "images" | "import"; vmid?: number }) =>
      expect(answers.volumes, nodes.$(node).storage.$(storage).content.$get(filter)),
    upload: (node: string, storage: string, name: string, { path, bytes }: Omit<Upload, "name">) =>
      started(
        send({
          method: "POST",
          path: `/api2/json/nodes/${node}/storage/${encodeURIComponent(storage)}/upload`,
          upload: { name, path, bytes },
        }),
      ),
    deleteVolume: (node: string, storage: string, volid: string) =>
      started(nodes.$(node).storage.$(storage).content.$(volid).$delete()),
    bridges: (node: string) => expect(answers.bridges, nodes.$(node).network.$get({ type: "any_bridge" })),
    machines: (node: string) => expect(answers.machines, nodes.$(node).capabilities.qemu.machines.$get()),
    nodeStatus: (node: string) => expect(answers.nodeStatus, nodes.$(node).status.$get()),
    replications: () => expect(answers.replications, cluster.replication.$get()),
    haResources: () => expect(answers.haResources, cluster.ha.resources.$get()),
    addHa: (params: { sid: string; state: HaState; comment: string }): Promise<unknown> =>
      cluster.ha.resources.$post(params),
    updateHa: (sid: string, params: { state?: HaState; comment?: string; delete?: "comment" }): Promise<unknown> =>
      cluster.ha.resources.$(sid).$put(params),
    deleteHa: (sid: string): Promise<unknown> => cluster.ha.resources.$(sid).$delete(),
    create: (node: string, params: { vmid: number } & Record<string, unknown>) =>
      started(nodes.$(node).qemu.$post(params)),
    exec: async (vm: Address, command: string[], input: string | undefined) =>
      (await expect(answers.started, qemu(vm).agent.exec.$post({ command, "input-data": input }), true)).pid,
    execStatus: (vm: Address, pid: number): Promise<unknown> => qemu(vm).agent["exec-status"].$get({ pid }),
    freezeStatus: async (vm: Address) =>
      (await expect(answers.agentWord, qemu(vm).agent["fsfreeze-status"].$post())).result,
    thaw: (vm: Address): Promise<unknown> => qemu(vm).agent["fsfreeze-thaw"].$post(),
    canSnapshot: async (vm: Address) =>
      !!(await expect(answers.feature, qemu(vm).feature.$get({ feature: "snapshot" }))).hasFeature,
    snapshots: (vm: Address) => expect(answers.snapshots, qemu(vm).snapshot.$get()),
    snapshotConfig: (vm: Address, name: string) => expect(answers.config, snapshot(vm, name).config.$get()),
    takeSnapshot: (vm: Address, snapname: string, description: string) =>
      started(qemu(vm).snapshot.$post({ snapname, description })),
    describeSnapshot: (vm: Address, name: string, description: string): Promise<unknown> =>
      snapshot(vm, name).config.$put({ description }),
    rollBack: (vm: Address, name: string) => started(snapshot(vm, name).rollback.$post()),
    deleteSnapshot: (vm: Address, name: string, force: boolean) => started(snapshot(vm, name).$delete({ force })),
    guestsOn: (node: string, full: boolean) => expect(answers.nodeGuests, nodes.$(node).qemu.$get({ full })),
    pending: (vm: Address) => expect(answers.pending, qemu(vm).pending.$get()),
    status: (vm: Address) => expect(answers.status, qemu(vm).status.current.$get()),
    interfaces: (vm: Address) => expect(answers.interfaces, qemu(vm).agent["network-get-interfaces"].$get()),
    preconditions: (vm: Address) => expect(answers.preconditions, qemu(vm).migrate.$get()),
    task: (upid: string) => expect(answers.task, task(upid).status.$get()),
    taskLog: (upid: string) => expect(answers.log, task(upid).log.$get({ limit: 0 })),
    activeTasks: (node: string, filter: { vmid?: number; typefilter: string }) =>
      expect(answers.tasks, nodes.$(node).tasks.$get({ source: "active", ...filter })),
    putConfig: (vm: Address, params: Record<string, string>): Promise<unknown> => qemu(vm).config.$put(params),
    postConfig: (vm: Address, params: Record<string, string>) => started(qemu(vm).config.$post(params)),
    clone: (vm: Address, params: Params<Qemu["clone"]["$post"]>) => started(qemu(vm).clone.$post(params)),
    /** The first releases of version 8 resize at once, and answer `null`. */
    async resize(vm: Address, params: { disk: string; size: string; digest: string }): Promise<string | undefined> {
      const answer: unknown = await qemu(vm).resize.$put(params as Params<Qemu["resize"]["$put"]>);
      return answer === null ? undefined : started(Promise.resolve(answer));
    },
    reassign: (vm: Address, params: { disk: string } & Record<string, string | number>) =>
      started(qemu(vm).move_disk.$post(params as Params<Qemu["move_disk"]["$post"]>)),
    migrate: (vm: Address, params: Params<Qemu["migrate"]["$post"]>) => started(qemu(vm).migrate.$post(params)),
    start: (vm: Address) => started(qemu(vm).status.start.$post()),
    resume: (vm: Address) => started(qemu(vm).status.resume.$post()),
    stop: (vm: Address) => started(qemu(vm).status.stop.$post()),
    shutdown: (vm: Address, params: { timeout: number; forceStop: boolean }) =>
      started(qemu(vm).status.shutdown.$post(params)),
    destroy: (vm: Address) => started(qemu(vm).$delete({ purge: true, "destroy-unreferenced-disks": false })),
  };
}

/** The calls that the driver makes, bound to one operation's signal. */
export async function bindApi(transport: Transport, context: DriverContext): Promise<Api> {
  const createProxy = await loadProxy();
  const send = (request: ApiRequest): Promise<unknown> => transport.send(request, context);
  const proxy = createProxy({
    doRequest: (method, path, _template, params) =>
      send({ method: method.toUpperCase() as ApiRequest["method"], path, params }),
  });
  return defineCalls(proxy, send);
}
