import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fixture, output } from "./installs.js";
import { InitFailed, type Properties, type ProviderHost, type Saved, startProviderHost } from "./provider-host.js";

const PROJECT = "homelab";

interface Declared {
  resources: Record<string, { type: string; inputs: Properties }>;
  outputs: Properties;
}

/**
 * Stands in for Pulumi's engine, which cannot be installed from a package registry. It makes the calls that the engine
 * is documented to make, in its order. The SDK, its serialiser and the provider host are the real ones.
 */
export class Stack {
  readonly state: Record<string, Saved> = {};
  config: Properties = {};
  env: Record<string, string> = {};
  /** The host of the operation that is under way. */
  host: ProviderHost | undefined;

  constructor(
    public folder: string,
    readonly program: string,
  ) {}

  #config(): Record<string, string> {
    const asText = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));
    return Object.fromEntries(Object.entries(this.config).map(([key, value]) => [`${PROJECT}:${key}`, asText(value)]));
  }

  async runProgram(): Promise<Declared> {
    writeFileSync(join(this.folder, "language-host.cjs"), fixture("language-host.cjs"));
    const env = { ...this.env, PULUMI_NODEJS_PROJECT: PROJECT, PULUMI_CONFIG: JSON.stringify(this.#config()) };
    const args = ["language-host.cjs", this.program, JSON.stringify(this.state)];
    return JSON.parse(await output(this.folder, "node", args, env));
  }

  /** Each operation has a host of its own, so nothing in memory carries over. */
  async withHost<T>(work: (host: ProviderHost) => Promise<T>): Promise<T> {
    const host = await startProviderHost(this.folder, { ...this.env, PULUMI_NODEJS_PROJECT: PROJECT }, this.#config());
    this.host = host;
    return work(host).finally(() => host.kill());
  }

  /** What was done to each resource, or with `preview` what would be. */
  async up({ preview = false } = {}): Promise<Record<string, string>> {
    const { resources } = await this.runProgram();
    const actions: Record<string, string> = {};
    const obsolete = Object.entries(this.state).filter(([name]) => !(name in resources));
    for (const [name] of obsolete) actions[name] = "delete";

    const register = async (host: ProviderHost, name: string, inputs: Properties): Promise<void> => {
      const failures = await host.check(inputs);
      if (failures.length > 0) throw new Error(JSON.stringify(failures));
      const old = this.state[name];
      actions[name] = old ? await host.diff(old, inputs) : "create";
      if (preview || actions[name] === "same") return;
      try {
        this.state[name] = await (old && actions[name] === "update" ? host.update(old, inputs) : host.create(inputs));
      } catch (error) {
        if (error instanceof InitFailed) this.state[name] = error.saved;
        throw error;
      }
      if (old && actions[name] === "replace") obsolete.push([name, old]);
    };

    await this.withHost(async (host) => {
      await Promise.all(Object.entries(resources).map(([name, { inputs }]) => register(host, name, inputs)));
      for (const [name, old] of preview ? [] : obsolete) {
        await host.delete(old);
        if (this.state[name] === old) delete this.state[name];
      }
    });
    return actions;
  }

  refresh(): Promise<void> {
    return this.withHost(async (host) => {
      for (const [name, saved] of Object.entries(this.state)) this.state[name] = await host.read(saved);
    });
  }

  /** Like the engine's, it does not run the program. */
  destroy(): Promise<void> {
    return this.withHost(async (host) => {
      for (const [name, saved] of Object.entries(this.state)) {
        await host.delete(saved);
        delete this.state[name];
      }
    });
  }
}
