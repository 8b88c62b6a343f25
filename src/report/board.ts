import { bar, clip, displayWidth } from "../base/layout.js";
import type { Paint } from "../base/paint.js";
import { printable } from "../base/text.js";
import type { ClusterEvents } from "../cluster/events.js";

type RolloutEvent = ClusterEvents["rollout"];
export type Transfer = Omit<ClusterEvents["progress"], "activity"> & { activity: string };

const LONGEST_BAR = 24;
const SHORTEST_BAR = 4;

export const groupLabel = ({ fleet, group }: RolloutEvent): string => printable(group ?? fleet);

export const percentOf = ({ done, total }: Transfer): number =>
  total > 0 ? Math.min(100, Math.floor((100 * done) / total)) : 0;

/** What is under way, as the lines of a live display. */
export class Board {
  private readonly rollouts = new Map<string, { last: RolloutEvent; busy: Set<string> }>();
  private readonly transfers = new Map<string, Transfer>();

  noteRollout(event: RolloutEvent): void {
    const { fleet, group, key, type, done, total } = event;
    const id = JSON.stringify([fleet, group]);
    const busy = this.rollouts.get(id)?.busy ?? new Set();
    if (type === "started") busy.add(key);
    else if (type !== "waiting" && type !== "healthy") {
      busy.delete(key);
      this.transfers.delete(JSON.stringify([fleet, key]));
    }
    if (done === total) this.rollouts.delete(id);
    else this.rollouts.set(id, { last: event, busy });
  }

  /** Returns the transfer's report before this one. */
  noteTransfer(event: Transfer): Transfer | undefined {
    const id = JSON.stringify([event.fleet, event.key]);
    const previous = this.transfers.get(id);
    this.transfers.set(id, event);
    return previous;
  }

  clear(): void {
    this.rollouts.clear();
    this.transfers.clear();
  }

  /** No line is wider than `width`. Where room is short, the names of VMs go first and the bar shrinks next. */
  render(width: number, paint: Paint): string[] {
    const line = (label: string, share: number, counts: string, isTight: boolean, tail: string): string => {
      const name = clip(label, Math.max(3, Math.floor(width / 4)));
      const cells = Math.max(SHORTEST_BAR, Math.min(LONGEST_BAR, width - displayWidth(name) - counts.length - 2));
      const shown = clip(counts, width - displayWidth(name) - cells - 2);
      const room = width - displayWidth(name) - cells - shown.length - 4;
      const rest = tail && room > 3 ? `  ${paint("dim", clip(tail, room))}` : "";
      return `${paint("bold", name)} ${paint("cyan", bar(share, cells))} ${isTight ? paint("yellow", shown) : shown}${rest}`;
    };
    const rollouts = [...this.rollouts.values()].map(({ last, busy }) => {
      const { done, total, available, floor, type } = last;
      const counts = `${done}/${total}${floor > 0 ? `  ${available} up, floor ${floor}` : ""}`;
      const tail =
        busy.size === 0 && type === "waiting" ? "waiting for the floor" : [...busy].slice(0, width).join(" ");
      return line(groupLabel(last), done / total, counts, floor > 0 && available <= floor, printable(tail));
    });
    const transfers = [...this.transfers.values()]
      .filter(({ done, total }) => done < total)
      .map((it) => line(printable(it.key), it.done / it.total, `${it.activity} ${percentOf(it)}%`, false, ""));
    return [...rollouts, ...transfers];
  }
}
