import { type Node, shareOf, type Unit } from "./model.js";
import type { Imbalance } from "./types.js";

/** A host in service, with its loads as shares and the share that one vCPU or MiB adds. */
export interface Gauge {
  readonly node: Node;
  readonly cpus: number;
  readonly memory: number;
  readonly perCpu: number;
  readonly perMiB: number;
}

const deviation = (sum: number, squares: number, perHost: number): number =>
  Math.sqrt(Math.max(0, squares * perHost - (sum * perHost) ** 2));

/** The hosts of some moves, counted from and to in turn. */
function endOf(legs: readonly (readonly [Unit, Node])[], end: number): Node | undefined {
  const leg = legs[end >> 1];
  return end % 2 === 0 ? leg?.[0].node : leg?.[1];
}

/** How evenly the hosts in service are loaded at one moment. It judges a move in constant time. */
export class Evenness {
  gauges: Gauge[] = [];
  private perHost = 0;
  private cpuSum = 0;
  private cpuSquares = 0;
  private memorySum = 0;
  private memorySquares = 0;

  constructor(private readonly nodes: readonly Node[]) {
    this.refresh();
  }

  /** Measures the hosts again, after moves. */
  refresh(): void {
    this.gauges = [];
    this.cpuSum = this.cpuSquares = this.memorySum = this.memorySquares = 0;
    for (const node of this.nodes) {
      if (node.closed) continue;
      const perCpu = shareOf(1, node.capacity.cpus);
      const perMiB = shareOf(1, node.capacity.memoryMiB);
      const cpus = node.cpus * perCpu;
      const memory = node.memoryMiB * perMiB;
      this.gauges.push({ node, cpus, memory, perCpu, perMiB });
      this.cpuSum += cpus;
      this.cpuSquares += cpus * cpus;
      this.memorySum += memory;
      this.memorySquares += memory * memory;
    }
    this.perHost = shareOf(1, this.gauges.length);
  }

  /** The standard deviation of the CPU shares plus that of the memory shares. Lower is better. */
  get score(): number {
    const { cpus, memory } = this.imbalance;
    return (cpus + memory) / 100;
  }

  get imbalance(): Imbalance {
    return {
      cpus: 100 * deviation(this.cpuSum, this.cpuSquares, this.perHost),
      memory: 100 * deviation(this.memorySum, this.memorySquares, this.perHost),
    };
  }

  /** A host that is out of service has no part in the score, so taking from it changes nothing. */
  gaugeOf(node: Node): Gauge {
    return this.gauges.find((gauge) => gauge.node === node) ?? { node, cpus: 0, memory: 0, perCpu: 0, perMiB: 0 };
  }

  /** The score after a few moves. */
  scoreAfterLegs(legs: readonly (readonly [Unit, Node])[]): number {
    let { cpuSum, cpuSquares, memorySum, memorySquares } = this;
    for (let end = 0; end < 2 * legs.length; end++) {
      const node = endOf(legs, end);
      let isCounted = !node || node.closed !== undefined;
      for (let earlier = 0; earlier < end; earlier++) isCounted ||= endOf(legs, earlier) === node;
      if (!node || isCounted) continue;
      let [cpus, memoryMiB] = [0, 0];
      for (const leg of legs) {
        const sign = Number(leg[1] === node) - Number(leg[0].node === node);
        cpus += sign * leg[0].cpus;
        memoryMiB += sign * leg[0].memoryMiB;
      }
      const cpuShare = shareOf(cpus, node.capacity.cpus);
      const memoryShare = shareOf(memoryMiB, node.capacity.memoryMiB);
      cpuSum += cpuShare;
      memorySum += memoryShare;
      cpuSquares += cpuShare * (cpuShare + 2 * shareOf(node.cpus, node.capacity.cpus));
      memorySquares += memoryShare * (memoryShare + 2 * shareOf(node.memoryMiB, node.capacity.memoryMiB));
    }
    return deviation(cpuSum, cpuSquares, this.perHost) + deviation(memorySum, memorySquares, this.perHost);
  }

  /** The score if these amounts went from one host to another. */
  scoreAfter(from: Gauge, to: Gauge, cpus: number, memoryMiB: number): number {
    const cpuOut = cpus * from.perCpu;
    const cpuIn = cpus * to.perCpu;
    const memoryOut = memoryMiB * from.perMiB;
    const memoryIn = memoryMiB * to.perMiB;
    const cpuSquares = this.cpuSquares + cpuOut * (cpuOut - 2 * from.cpus) + cpuIn * (cpuIn + 2 * to.cpus);
    const memorySquares =
      this.memorySquares + memoryOut * (memoryOut - 2 * from.memory) + memoryIn * (memoryIn + 2 * to.memory);
    return (
      deviation(this.cpuSum - cpuOut + cpuIn, cpuSquares, this.perHost) +
      deviation(this.memorySum - memoryOut + memoryIn, memorySquares, this.perHost)
    );
  }
}
