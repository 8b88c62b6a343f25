import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { type Ended, type Started, startCommand, succeeded } from "../command.js";
import { installFromCondaForge } from "../install.js";

const PREFIX = join(tmpdir(), "drover-pulumi");
const PULUMI = join(PREFIX, "bin", "pulumi");

// conda-forge's engine comes without its two Node plugins. It finds them on the PATH, and starts them in the project.
const PLUGINS = {
  "pulumi-language-nodejs": JSON.stringify(fileURLToPath(new URL("language-host.cjs", import.meta.url))),
  "pulumi-resource-pulumi-nodejs": `"$(node -p "require.resolve('@pulumi/pulumi/cmd/dynamic-provider')")"`,
};

export const installPulumi = (): Promise<string> => installFromCondaForge(PREFIX, "pulumi", ["pulumi-core"]);

/** A resource as the engine has saved it. */
export interface SavedResource {
  urn: string;
  id: string;
  outputs: Record<string, unknown>;
}

/** The real engine, offline, on the project in `folder`. Its state and its plugins are in `home`. */
export class Pulumi {
  /** Added to each command's environment. */
  env: Record<string, string> = {};

  constructor(
    public folder: string,
    private readonly home: string,
  ) {
    for (const name of ["bin", "state"]) mkdirSync(join(home, name), { recursive: true });
    for (const [name, script] of Object.entries(PLUGINS)) {
      const launcher = `#!/bin/sh\necho $$ >> "$PULUMI_HOME/plugin-pids"\nexec node ${script} "$@"\n`;
      writeFileSync(join(home, "bin", name), launcher, { mode: 0o755 });
    }
  }

  start(...args: string[]): Started {
    writeFileSync(join(this.home, "plugin-pids"), "");
    return startCommand(PULUMI, [...args, "--non-interactive", "--color=never"], this.folder, {
      PATH: `${join(this.home, "bin")}:${process.env.PATH}:${dirname(PULUMI)}`,
      HOME: this.home,
      USER: "test",
      PULUMI_HOME: this.home,
      PULUMI_BACKEND_URL: `file://${join(this.home, "state")}`,
      PULUMI_CONFIG_PASSPHRASE: "lab",
      PULUMI_SKIP_UPDATE_CHECK: "true",
      PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION: "true",
      ...this.env,
    });
  }

  run = (...args: string[]): Promise<Ended> => succeeded(this.start(...args));
  up = (...args: string[]): Promise<Ended> => this.run("up", "--yes", "--skip-preview", ...args);
  destroy = (...args: string[]): Promise<Ended> => this.run("destroy", "--yes", "--skip-preview", ...args);

  /** As when the machine dies. Each plugin leads a process group of its own, and would outlive the engine. */
  kill({ pid }: Started): void {
    const plugins = readFileSync(join(this.home, "plugin-pids"), "utf8").split("\n").filter(Boolean);
    for (const leader of [pid, ...plugins]) {
      try {
        process.kill(-Number(leader), "SIGKILL");
      } catch {
        // The engine also starts plugins only to ask them a question.
      }
    }
  }

  /** The selected stack's resources, by name. */
  async resources(): Promise<Record<string, SavedResource>> {
    const { resources = [] } = JSON.parse((await this.run("stack", "export")).stdout).deployment;
    return Object.fromEntries(resources.map((it: SavedResource) => [it.urn.split("::").at(-1), it]));
  }
}
