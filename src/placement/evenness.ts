import { type Node, shareOf } from "./model.js";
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

/** How evenly the hosts in service are loaded at one moment. It judges a move in constant time. */
export class Evenness {
  readonly gauges: Gauge[] = [];
  private readonly perHost: number;
  private cpuSum = 0;
  private cpuSquares = 0;
  private memorySum = 0;
  private memorySquares = 0;

  constructor(nodes: readonly Node[]) {
    for (const node of nodes) {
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
