import { existsSync } from "node:fs";
import type { Cluster, Fleet } from "drover";
import { type ConfigFile, loadFleet } from "drover/yaml";
import { refuse } from "./failure.js";

/** What the user has said of the VMs that they mean. */
export interface Selection {
  fleet?: string | undefined;
  group?: string | undefined;
  key?: string | undefined;
}

export const nameOf = (fleet: Fleet | string): string => (typeof fleet === "string" ? fleet : fleet.name);

const listNames = (fleets: readonly Fleet[]): string => fleets.map(nameOf).join(", ") || "none";

/** The fleets of the configuration. Their files are read at first use, so a fault there stops only what needs them. */
export class Fleets {
  private loading: Promise<Fleet[]> | undefined;

  constructor(
    readonly paths: ConfigFile["fleets"],
    private readonly cluster: Cluster,
    private readonly signal: AbortSignal,
  ) {}

  all(): Promise<Fleet[]> {
    this.loading ??= this.load();
    return this.loading;
  }

  private async load(): Promise<Fleet[]> {
    const missing = this.paths.flat().find((path) => !existsSync(path));
    if (missing) refuse(`The configuration lists ${missing}, which does not exist. Write it, or run drover import.`);
    const fleets = await Promise.all(this.paths.map((paths) => loadFleet(paths)));
    // Each of the two would delete the other's VMs.
    const twin = fleets.find(({ name }, index) => fleets.findIndex((it) => it.name === name) < index);
    if (twin) refuse(`Two entries of fleets are both the fleet "${twin.name}". Rename one, or make them one entry.`);
    return fleets;
  }

  async named(name: string): Promise<Fleet> {
    const all = await this.all();
    const found = all.find((fleet) => fleet.name === name);
    return found ?? refuse(`The configuration has no fleet "${name}". It has: ${listNames(all)}.`);
  }

  /** The declaration of the one fleet that is meant. */
  async one({ fleet, group, key }: Selection): Promise<Fleet> {
    if (fleet !== undefined) return this.named(fleet);
    const all = await this.all();
    const vms = all.length > 1 && key !== undefined ? await this.cluster.vms({ signal: this.signal }) : [];
    const hasIt = ({ name, groups }: Fleet): boolean =>
      groups?.some((it) => it.name === group) || vms.some((vm) => vm.fleet === name && vm.key === key);
    const [only, second] = all.length > 1 ? all.filter(hasIt) : all;
    return only && !second ? only : refuse(`Name a fleet with --fleet. The configuration has: ${listNames(all)}.`);
  }

  /** As `one`, but a fleet that has left the configuration and still has VMs or disks is given by its name. */
  async existing(selection: Selection): Promise<Fleet | string> {
    const { fleet } = selection;
    const { cluster, signal } = this;
    if (fleet === undefined || (await this.all()).some(({ name }) => name === fleet)) return this.one(selection);
    const remains = await Promise.all([cluster.vms({ fleet, signal }), cluster.keptDisks({ fleet, signal })]);
    return remains.flat().length > 0 ? fleet : this.named(fleet);
  }
}
