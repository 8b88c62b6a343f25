import { bar, clip, widthOf, wrap } from "../base/layout.js";
import { type Paint, painter } from "../base/paint.js";
import { listed, plural, printable } from "../base/text.js";
import type { Resilience } from "../cluster/operations/host-types.js";
import type { Host, Vm } from "../model/vm.js";
import type { FormatOptions } from "../plan/format.js";
import { appendTo } from "../plan/state/world.js";

/** The options of `formatCluster`. */
export interface ClusterPictureOptions extends FormatOptions {
  /** By default the terminal's, or 80. */
  width?: number;
  /** What `cluster.resilience()` returned, to be shown below the hosts. */
  resilience?: Resilience;
}

const INDENT = "  ";
const GAUGE_TEXT = 17;
const LONGEST_BAR = 20;
const CROWDED = 0.9;

const gib = (mib: number): number => Math.round(mib / 102.4) / 10;

function gauges({ assigned, cpus, memoryMiB }: Host, width: number, paint: Paint): string[] {
  const sideBySide = width >= 2 * (GAUGE_TEXT + 10) + INDENT.length;
  const room = (width - INDENT.length) / (sideBySide ? 2 : 1);
  const cells = Math.max(4, Math.min(LONGEST_BAR, Math.floor(room - GAUGE_TEXT)));
  const gauge = (label: string, share: number, amounts: string): string =>
    `${label} ${paint(share > CROWDED ? "yellow" : "green", bar(share, cells))} ${amounts}`;
  const cpu = gauge("cpu", assigned.cpus / cpus, `${assigned.cpus}/${cpus}`.padEnd(sideBySide ? 8 : 0));
  const memory = gauge("mem", assigned.memoryMiB / memoryMiB, `${gib(assigned.memoryMiB)}/${gib(memoryMiB)}GiB`);
  return sideBySide ? [`${cpu} ${memory}`] : [cpu, memory];
}

function listVms(vms: readonly Vm[], others: number, width: number): string[] {
  const names = vms.map(({ name, state }) => printable(state === "running" ? name : `${name} (${state})`));
  if (others > 0) names.push(`+ ${plural(others, "other guest")}`);
  return wrap(names, width - INDENT.length).map((line) => line.join("  "));
}

const LOSSES_SHOWN = 5;
const VERDICT_COLOURS = { safe: "green", unsafe: "red", undecided: "yellow" } as const;

function showResilience({ verdict, reason, scenarios }: Resilience, width: number, paint: Paint): string[] {
  const fatal = scenarios.filter((scenario) => scenario.verdict !== "safe");
  const notes = fatal.slice(0, LOSSES_SHOWN).map((it) => `Without ${listed(it.hosts)}, ${it.reason}.`);
  if (fatal.length > LOSSES_SHOWN) notes.push(`${fatal.length - LOSSES_SHOWN} more are not safe.`);
  if (fatal.length === 0 && reason !== null) notes.push(`${reason}.`);
  const lost = [...new Set(scenarios.flatMap((scenario) => scenario.lost))];
  if (lost.length > 0) notes.push(`Down until their host is back: ${listed(lost)}.`);
  const lines = notes.flatMap((note) => wrap(printable(note).split(" "), width - INDENT.length));
  const heading = `${paint("bold", "Resilience")}  ${paint(VERDICT_COLOURS[verdict], verdict)}`;
  return [heading, ...lines.map((words) => INDENT + words.join(" "))];
}

/**
 * A picture in text of what `cluster.hosts()` and `cluster.vms()` return: each host, its load and its VMs.
 *
 * @example
 * ```ts
 * import { type Cluster, formatCluster } from "drover";
 * declare const cluster: Cluster;
 *
 * console.log(formatCluster(await cluster.hosts(), await cluster.vms()));
 * ```
 */
export function formatCluster(hosts: readonly Host[], vms: readonly Vm[], options: ClusterPictureOptions = {}): string {
  const { width = widthOf(process.stdout) } = options;
  const paint = painter(options.color);
  const unshown = new Map<string, Vm[]>();
  for (const vm of vms) appendTo(unshown, `${vm.driver}\0${vm.host}`, vm);

  const blocks = hosts.map((host) => {
    const own = unshown.get(`${host.driver}\0${host.name}`) ?? [];
    unshown.delete(`${host.driver}\0${host.name}`);
    const name = clip(printable(host.name), width);
    const flags = [
      host.state === "unreachable" && paint("red", "unreachable"),
      host.cordoned && paint("yellow", "cordoned"),
    ];
    const load =
      host.state === "up" ? gauges(host, width, paint) : [clip(printable(host.reason ?? ""), width - INDENT.length)];
    const body = [...load, ...listVms(own, host.assigned.vms - own.length, width)];
    return [[paint("bold", name), ...flags].filter(Boolean).join("  "), ...body.map((line) => INDENT + line)];
  });
  const rest = [...unshown.values()].flat();
  if (rest.length > 0)
    blocks.push([paint("bold", "On other hosts"), ...listVms(rest, 0, width).map((line) => INDENT + line)]);
  if (options.resilience) blocks.push(showResilience(options.resilience, width, paint));
  return blocks.flat().join("\n");
}
