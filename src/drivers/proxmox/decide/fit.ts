import { suggest } from "../../../base/text.js";
import type { Operation } from "../operation.js";
import { storages } from "../read/catalog.js";
import { type Config, nicsOf, parseProperties, storageOf, threadsOf } from "../read/config.js";
import type { Guest } from "../read/guest.js";
import { bridgesOn, cpuOn, listsSnippet, machinesOn, threadsByNode } from "../read/nodes.js";
import type { Inquiry } from "./resolved.js";
import type { Source } from "./source.js";
import { OPTIONS_PATH } from "./spec.js";

// What a node must have for a VM to start there. Proxmox checks none of it before the start.

const tooFewThreads = (threads: number, needed: number): string | undefined =>
  threads > 0 && needed > threads
    ? `it has ${threads} CPU threads, and Proxmox starts no VM with more vCPUs than that`
    : undefined;

function versionOf(machine: string): number {
  const [, major, minor] = /^pc-(?:i440fx-|q35-)?(\d+)\.(\d+)/.exec(machine) ?? [];
  return major ? Number(major) * 100 + Number(minor) : 0;
}

async function tooOldQemu(
  operation: Operation,
  node: string,
  machine: string | undefined,
): Promise<string | undefined> {
  const { type = "" } = parseProperties(machine, "type");
  const known = versionOf(type) > 0 ? await machinesOn(operation, node) : undefined;
  return known?.length && known.every((each) => versionOf(each) < versionOf(type))
    ? `its QEMU is too old for the machine type ${type}`
    : undefined;
}

async function localSnippets(operation: Operation, { cicustom }: Config): Promise<string[]> {
  const volids = Object.values(parseProperties(cicustom));
  const all = volids.length > 0 ? await storages(operation) : [];
  return volids.filter((volid) => !all.some(({ id, shared }) => shared && id === storageOf(volid)));
}

async function missingSnippet(
  operation: Operation,
  config: Config,
  from: string,
  to: string,
): Promise<string | undefined> {
  for (const volid of await localSnippets(operation, config)) {
    if ((await listsSnippet(operation, from, volid)) && !(await listsSnippet(operation, to, volid)))
      return `it lacks the snippet ${volid}`;
  }
  return undefined;
}

/** Flags also differ with the kernel and the microcode, so they count only between different models. */
async function poorerCpu(operation: Operation, guest: Guest, to: string): Promise<string | undefined> {
  if (guest.state === "stopped" || !/^(host|max)$/.test(parseProperties(guest.config.cpu, "cputype").cputype ?? ""))
    return undefined;
  const [here, there] = await Promise.all([cpuOn(operation, guest.node), cpuOn(operation, to)]);
  const lacking =
    here && there && here.model !== there.model ? here.flags.filter((flag) => !there.flags.includes(flag)) : [];
  return lacking.length > 0
    ? `the guest runs with its host's CPU, and this node's lacks ${lacking.slice(0, 5).join(", ")}`
    : undefined;
}

async function missingBridge(operation: Operation, guest: Guest, to: string): Promise<string | undefined> {
  const [here, there] = await Promise.all([bridgesOn(operation, guest.node), bridgesOn(operation, to)]);
  const missing = nicsOf(guest.config).find(
    ({ bridge }) => here?.includes(bridge) && there?.includes(bridge) === false,
  );
  return missing && `it has no bridge ${missing.bridge}`;
}

/** The other nodes that could not run this VM, with the reason. One that moves `live` keeps its machine type and CPU. */
export async function unfitTargets(operation: Operation, guest: Guest, live: boolean): Promise<Record<string, string>> {
  const { config } = guest;
  const others = [...(await threadsByNode(operation))].filter(([node]) => node !== guest.node);
  const verdicts = others.map(async ([node, threads]) => {
    const reason =
      tooFewThreads(threads, threadsOf(config)) ??
      (await missingBridge(operation, guest, node)) ??
      (await tooOldQemu(operation, node, (live && guest.machine) || config.machine)) ??
      (await missingSnippet(operation, config, guest.node, node)) ??
      (live ? await poorerCpu(operation, guest, node) : undefined);
    return reason ? [[node, reason] as const] : [];
  });
  return Object.fromEntries((await Promise.all(verdicts)).flat());
}

/** Rules out a node for a new VM, or refuses the change of a VM that is there. */
function ruleOut({ guest, problems, excluded }: Inquiry, node: string, path: string, reason: string | undefined): void {
  if (!reason) return;
  excluded[node] ??= reason;
  if (guest?.node === node)
    problems.push({
      path,
      message: `The VM would not start on ${node}: ${reason}. Change this, or migrate the VM first.`,
    });
}

async function checkBridge(inquiry: Inquiry, bridge: string, path: string): Promise<void> {
  const { operation, guest, inventory, problems } = inquiry;
  const lists = await Promise.all(
    inquiry.nodes.map(async (node) => ({ node, bridges: await bridgesOn(operation, node) })),
  );
  const lacking = lists.filter(({ bridges }) => bridges?.includes(bridge) === false);
  const reason = `it has no bridge ${bridge}`;
  if (lacking.length < lists.length) {
    for (const { node } of lacking) ruleOut(inquiry, node, path, reason);
    return;
  }
  // A bridge that is defined outside /etc/network/interfaces is not listed, and works all the same.
  const isInUse = inventory.found.some(
    ({ state, nics }) => state === "running" && nics.some(({ network }) => network === bridge),
  );
  if (isInUse || (!guest && inventory.silent.length > 0)) return;
  const choices = suggest(bridge, [...new Set(lists.flatMap(({ bridges = [] }) => bridges))]);
  problems.push({ path, message: `No node lists a bridge or VNet "${bridge}" (it needs SDN.Use). ${choices}` });
}

async function checkTemplateSnippets(inquiry: Inquiry, node: string, { template }: Source): Promise<void> {
  const { operation, options, warnings } = inquiry;
  const inherited = Object.entries(parseProperties(template.config.cicustom)).filter(
    ([kind]) => !(kind in (options.snippets ?? {})),
  );
  const config = { cicustom: inherited.map((entry) => entry.join("=")).join(",") };
  if (node === template.node) return;
  ruleOut(inquiry, node, "image", await missingSnippet(operation, config, template.node, node));
  for (const volid of await localSnippets(operation, config)) {
    if (await listsSnippet(operation, template.node, volid)) continue;
    warnings.push(
      `The template ${template.vmid} uses the snippet ${volid} on local storage, so its clones start only on nodes that have a copy. Move it to a shared storage, or grant Datastore.Allocate so that Drover can see which nodes do.`,
    );
  }
}

/** Checks what the spec asks of a node. Of an existing VM, only what changes is checked. */
export async function checkFit(inquiry: Inquiry, sources: Record<string, Source>): Promise<void> {
  const { operation, vm, guest, options, inventory } = inquiry;
  const inherited = guest?.config ?? Object.values(sources)[0]?.template.config ?? {};
  const present = guest ? nicsOf(guest.config).map(({ bridge }) => bridge) : [];
  const bridges =
    vm.networks?.map(({ network }, index) => [network, `networks[${index}].network`]) ??
    nicsOf(inherited).map(({ bridge }) => [bridge, "image"]);
  for (const [bridge, path = ""] of bridges)
    if (bridge && !present.includes(bridge)) await checkBridge(inquiry, bridge, path);

  const keepsCpus = vm.cpus === undefined || vm.cpus === Number(inherited.vcpus ?? threadsOf(inherited));
  const starts = !guest || !keepsCpus || (guest.state === "stopped" && vm.state === "running");
  const rawMachine = options.config?.machine?.toString();
  const machine = guest
    ? rawMachine === guest.config.machine
      ? undefined
      : rawMachine
    : (rawMachine ?? inherited.machine);
  for (const { name, cpus } of inventory.hosts) {
    if (starts) ruleOut(inquiry, name, "cpus", tooFewThreads(cpus, keepsCpus ? threadsOf(inherited) : (vm.cpus ?? 0)));
    ruleOut(inquiry, name, `${OPTIONS_PATH}.config.machine`, await tooOldQemu(operation, name, machine));
    const source = sources[name];
    if (source && !guest) await checkTemplateSnippets(inquiry, name, source);
  }
}
