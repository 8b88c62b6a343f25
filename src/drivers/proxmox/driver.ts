import type { Driver, DriverContext } from "../driver.js";
import { bindApi } from "./api/client.js";
import { createTransport } from "./api/transport.js";
import { capabilitiesOf } from "./capabilities/index.js";
import { diff } from "./decide/diff.js";
import { assessMove } from "./decide/mobility.js";
import { resolve } from "./decide/resolve.js";
import type { Resolved } from "./decide/resolved.js";
import { review } from "./decide/review.js";
import type { Memory, Operation } from "./operation.js";
import { type ProxmoxOptions, parseOptions, settingsOf } from "./options.js";
import { withAgentAddresses } from "./read/addresses.js";
import { type FoundGuest, type Guest, toFound } from "./read/guest.js";
import { freeIds } from "./read/ids.js";
import { lookup, observe } from "./read/observe.js";
import { converge } from "./write/converge.js";
import { writeMark } from "./write/mark.js";
import { finishMigration, migrate } from "./write/migrate.js";
import { OwnedVm } from "./write/owned-vm.js";
import { setPower } from "./write/power.js";
import { remove } from "./write/remove.js";
import { settle } from "./write/settle.js";

/**
 * The driver for Proxmox VE 8 and 9. It checks its options at once and connects at its first use. It needs the
 * package `proxmox-api`.
 *
 * @example
 * ```ts
 * import { proxmox } from "drover/proxmox";
 * declare const token: string, ca: string;
 *
 * const driver = proxmox({ endpoints: ["pve1.example.com", "pve2.example.com"], token, ca, vmids: [4000, 4099] });
 * ```
 */
export function proxmox(given: ProxmoxOptions): Driver {
  const options = parseOptions(given);
  const settings = settingsOf(options);
  const transport = createTransport(options);
  const memory: Memory = { silent: new Map(), queues: new Map(), scratchIds: new Set() };

  async function begin(context: DriverContext): Promise<Operation> {
    return { api: await bindApi(transport, context), context, settings, memory, transport };
  }

  async function change(
    have: FoundGuest,
    context: DriverContext,
    work: (vm: OwnedVm) => Promise<void>,
  ): Promise<FoundGuest> {
    const vm = new OwnedVm(await begin(context), have);
    await vm.run(work);
    return withAgentAddresses(vm.operation, toFound(vm.guest));
  }

  const driver: Driver<Guest | undefined, Resolved> = {
    type: "proxmox",
    name: settings.name,
    traits: { placement: "drover", uniqueIds: true, concurrency: settings.concurrency },
    capabilities: capabilitiesOf(begin),
    observe: async (context, needsAddresses = () => true) => observe(await begin(context), needsAddresses),
    lookup: async (refs, context) => lookup(await begin(context), refs),
    resolve: async (request, context) => resolve(await begin(context), request),
    diff,
    review: async (work, context) => review(await begin(context), work),
    async proposeIds(uids, avoid, context) {
      return (await freeIds(await begin(context), uids.length, (vmid) => avoid.has(String(vmid)))).map(String);
    },
    async converge(have, want, context) {
      const operation = await begin(context);
      return withAgentAddresses(operation, await converge(operation, have, want));
    },
    settle: (have, verdict, context) => change(have, context, (vm) => settle(vm, verdict)),
    writeMark: (have, mark, context) => change(have, context, (vm) => writeMark(vm, mark)),
    power: (have, state, context) => change(have, context, (vm) => setPower(vm, state)),
    async assessMove(have, context) {
      if (!have.detail) return { how: "never", reason: have.reason ?? "it is a container" };
      return assessMove(await begin(context), have.detail);
    },
    migrate: (have, to, context) => change(have, context, (vm) => migrate(vm, to)),
    async finishMigration(have, move, context) {
      const vm = new OwnedVm(await begin(context), have);
      await finishMigration(vm, move);
      return toFound(vm.guest);
    },
    remove: async (have, keep, context) => remove(await begin(context), have, keep),
    close: () => transport.close(),
  };
  return driver;
}
