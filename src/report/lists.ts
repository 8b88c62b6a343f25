import { wrapText } from "../base/layout.js";
import type { Colour } from "../base/paint.js";
import { plural, printable } from "../base/text.js";
import { formatSize } from "../base/units.js";
import type { HistoryEntry, HistoryStep } from "../cluster/history/entry.js";
import type { VmStatus } from "../cluster/operations/guest.js";
import type { Discovery } from "../plan/fleet/discover.js";
import { formatChange, formatNotes, layOut, styleOf } from "../plan/format.js";
import { describeStep } from "./reporter.js";
import { OUTCOME_COLOURS } from "./result.js";
import { formatTable, type TableOptions } from "./table.js";

/** What `cluster.status` returns as a table, with the reason for each VM that is not healthy below it. */
export function formatStatus(vms: readonly VmStatus[], options: TableOptions = {}): string {
  const { width } = styleOf(options);
  const hasFleets = new Set(vms.map(({ fleet }) => fleet)).size > 1;
  const rows = vms.map((vm) => ({
    key: vm.key,
    name: vm.name === vm.key ? null : vm.name,
    fleet: hasFleets ? vm.fleet : null,
    host: vm.host,
    state: vm.state,
    healthy: vm.healthy === null ? null : vm.healthy ? "yes" : "NO",
    address: vm.address,
    cpus: vm.cpus,
    memory: formatSize(vm.memoryMiB),
  }));
  const reasons = vms.flatMap(({ key, reason }) =>
    reason ? wrapText(printable(`${key}: ${reason}`), width, "  ") : [],
  );
  return [formatTable(rows, options) || "No VMs.", reasons.join("\n")].filter(Boolean).join("\n\n");
}

const ENDING_COLOURS: Record<HistoryEntry["outcome"], Colour> = {
  running: "cyan",
  done: "green",
  failed: "red",
  interrupted: "yellow",
};

/** What `cluster.history` returns, as a paragraph for each operation. */
export function formatHistory(entries: readonly HistoryEntry[], options: TableOptions = {}): string {
  const { paint, width } = styleOf(options);
  const showStep = (step: HistoryStep): string => {
    const changes = step.action === "create" ? [] : step.changes.map(formatChange);
    const facts = [...changes, ...step.loses.map((loss) => printable(`loses ${loss}`))].join(" · ");
    return `  ${paint(OUTCOME_COLOURS[step.outcome], step.outcome.padEnd(8))} ${describeStep(step)}${facts && ` (${facts})`}`;
  };
  const show = (entry: HistoryEntry): string[] => {
    const call = [entry.operation, ...(entry.hosts.length > 0 ? entry.hosts : entry.fleets), entry.key ?? []].flat();
    const ending = printable(entry.outcome + (entry.errorCode ? ` (${entry.errorCode})` : ""));
    const when = printable(entry.startedAt.replace(/\.\d+/, ""));
    return [
      `${when}  ${paint("bold", printable(call.join(" ")))}  ${paint(ENDING_COLOURS[entry.outcome], ending)}  by ${printable(entry.who)}`,
      ...(entry.note === null ? [] : [`  ${printable(entry.note)}`]),
      ...entry.steps.map(showStep),
      ...(entry.omittedSteps > 0 ? [`  and ${plural(entry.omittedSteps, "more step")}`] : []),
    ].flatMap((line) => wrapText(line, width, "    "));
  };
  return entries.map((entry) => show(entry).join("\n")).join("\n\n") || "No operations.";
}

/** What `cluster.discover` found and left out. `formatFleet` writes the fleet itself. */
export function formatDiscovery({ fleet, skipped, unsaid, warnings }: Discovery, options: TableOptions = {}): string {
  const sections = [
    skipped.map(({ name, reason }) => printable(`Skipped ${name}: ${reason}`)),
    Object.entries(unsaid).map(([key, things]) => printable(`Left as it is on ${key}: ${things.join(", ")}`)),
    ...formatNotes({ steps: [], blocked: [], warnings }, styleOf(options).paint),
  ];
  return layOut(sections, `Found ${plural(fleet.vms?.length ?? 0, "VM")} to adopt.`, options);
}
