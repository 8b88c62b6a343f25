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

/** Where a VM's configuration is. */
export interface Address {
  node: string;
  vmid: number;
}

type Qemu = ReturnType<ReturnType<Proxmox.Api["nodes"]["$"]>["qemu"]["$"]>;
type Params<Call extends (params: never) => unknown> = NonNullable<Parameters<Call>[0]>;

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

function defineCalls({ cluster, nodes, pools }: Proxmox.Api) {
  const qemu = ({ node, vmid }: Address): Qemu => nodes.$(node).qemu.$(vmid);
  const task = (upid: string) => nodes.$(upid.split(":")[1] ?? "").tasks.$(encodeURIComponent(upid));
  const started = (answer: Promise<unknown>): Promise<string> => expect(answers.upid, answer, true);
  return {
    members: () => expect(answers.members, cluster.status.$get()),
    resources: (type?: "vm" | "storage") => expect(answers.resources, cluster.resources.$get({ type })),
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
    snippets: (node: string, storage: string) =>
      expect(answers.volumes, nodes.$(node).storage.$(storage).content.$get({ content: "snippets" })),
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
  return defineCalls(
    createProxy({
      doRequest: (method, path, _template, params) =>
        transport.send({ method: method.toUpperCase() as ApiRequest["method"], path, params }, context),
    }),
  );
}
