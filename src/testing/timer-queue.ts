export interface Timer {
  readonly at: number;
  readonly callback: () => void;
  readonly background: boolean;
  readonly serial: number;
  /** Its place in the heap, or -1 once it has left. */
  index: number;
}

const isSooner = (a: Timer, b: Timer): boolean => a.at < b.at || (a.at === b.at && a.serial < b.serial);

/** A binary heap of timers. Equal times come out in the order they were set. */
export class TimerQueue {
  private readonly heap: Timer[] = [];
  private serial = 0;

  get first(): Timer | undefined {
    return this.heap[0];
  }

  add(at: number, callback: () => void, background: boolean): Timer {
    const timer = { at, callback, background, serial: this.serial++, index: this.heap.length };
    this.heap.push(timer);
    this.settle(timer);
    return timer;
  }

  /** Whether it was still there. */
  remove(timer: Timer): boolean {
    const last = timer.index < 0 ? undefined : this.heap.at(-1);
    if (!last) return false;
    this.swap(timer, last);
    this.heap.pop();
    timer.index = -1;
    if (last !== timer) this.settle(last);
    return true;
  }

  private swap(a: Timer, b: Timer): void {
    const { index } = a;
    a.index = b.index;
    b.index = index;
    this.heap[a.index] = a;
    this.heap[b.index] = b;
  }

  private settle(timer: Timer): void {
    for (;;) {
      const parent = timer.index > 0 ? this.heap[(timer.index - 1) >> 1] : undefined;
      const left = this.heap[2 * timer.index + 1];
      const right = this.heap[2 * timer.index + 2];
      const child = left && right && isSooner(right, left) ? right : left;
      if (parent && isSooner(timer, parent)) this.swap(timer, parent);
      else if (child && isSooner(child, timer)) this.swap(timer, child);
      else return;
    }
  }
}
