import { writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type Ended, type Started, startCommand, succeeded } from "../../lab/command.js";
import { installFromCondaForge } from "../../lab/install.js";

/** The home folder of the user who runs the engines. The provider is installed there. */
export const HOME = join(tmpdir(), "drover-terraform-home");

/** Terraform or OpenTofu, with no way to a registry and no check for updates. */
export class Engine {
  /** Added to each command's environment. */
  env: Record<string, string> = {};
  private readonly prefix: string;

  constructor(
    readonly name: string,
    private readonly program: string,
  ) {
    this.prefix = join(tmpdir(), `drover-${name}`);
  }

  install = (): Promise<string> => installFromCondaForge(this.prefix, this.program, [this.name]);

  start = (folder: string, ...args: string[]): Started =>
    startCommand(join(this.prefix, "bin", this.program), args, folder, {
      PATH: process.env.PATH,
      HOME,
      CHECKPOINT_DISABLE: "1",
      TF_CLI_CONFIG_FILE: join(HOME, "terraformrc"),
      TF_CLI_ARGS: "-no-color",
      TF_INPUT: "0",
      ...this.env,
    });

  try = (folder: string, ...args: string[]): Promise<Ended> => this.start(folder, ...args).ended;
  run = (folder: string, ...args: string[]): Promise<Ended> => succeeded(this.start(folder, ...args));

  async outputOf<T>(folder: string, name: string): Promise<T> {
    return JSON.parse((await this.run(folder, "output", "-json", name)).stdout);
  }
}

export const tofu = new Engine("opentofu", "tofu");
export const terraform = new Engine("terraform", "terraform");

/** Writes a configuration that has the provider and these resources. */
export function writeConfiguration(folder: string, cluster: object, resources: string): void {
  const provider = `terraform {
  required_providers {
    drover = { source = "localhost/drover/drover" }
  }
}
provider "drover" {
  cluster = ${JSON.stringify(cluster)}
}`;
  writeFileSync(join(folder, "main.tf"), `${provider}\n${resources}`);
}
