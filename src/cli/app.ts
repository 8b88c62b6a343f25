import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { type Cluster, type PlanFormatOptions, reportProgress } from "drover";
import { openCluster } from "drover/resource";
import { loadConfig } from "drover/yaml";
import { refuse } from "./failure.js";
import { Fleets } from "./fleets.js";
import { type Reply, type Streams, styleFor } from "./terminal.js";

/** What a subcommand works with. */
export interface Project {
  cluster: Cluster;
  fleets: Fleets;
  signal: AbortSignal;
  /** How to format text for standard output. */
  style: PlanFormatOptions;
}

/** One run of the command. */
export class App {
  reply: Reply | undefined;
  /** Where the user is. The paths in arguments are relative to it. */
  readonly folder = process.cwd();

  constructor(
    readonly streams: Streams,
    private readonly globalFlags: () => { config: string; json?: boolean },
  ) {}

  get configFile(): string {
    return this.globalFlags().config;
  }

  get isJson(): boolean {
    return this.globalFlags().json === true;
  }

  /** Opens the configured cluster, shows the progress of `work` on it, and keeps the reply. */
  async open(work: (project: Project) => Promise<Reply>): Promise<void> {
    const { configFile, streams } = this;
    const { signal, stdout, stderr } = streams;
    if (!existsSync(configFile))
      refuse(`There is no ${configFile}. Make it with drover init, or name another with --config.`);
    const config = await loadConfig(configFile);
    // This makes every path relative to the configuration: those of fleets, stores, secrets, keys, images and modules.
    process.chdir(dirname(resolve(configFile)));
    try {
      const cluster = await openCluster(config.cluster);
      const stopReporting = reportProgress(cluster, { stream: stderr });
      const announceStop = (): void => {
        stopReporting();
        stderr.write("\nStopping. Press Ctrl-C again to quit at once.\n");
      };
      signal.addEventListener("abort", announceStop);
      try {
        const fleets = new Fleets(config.fleets, cluster, signal);
        this.reply = await work({ cluster, fleets, signal, style: styleFor(stdout) });
      } finally {
        signal.removeEventListener("abort", announceStop);
        stopReporting();
        // A connection that ends badly must not hide how the work went.
        await cluster.close().catch(() => {});
      }
    } finally {
      process.chdir(this.folder);
    }
  }
}
