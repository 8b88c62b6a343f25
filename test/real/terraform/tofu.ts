import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const TOFU_PREFIX = join(tmpdir(), "drover-opentofu");
export const TOFU = join(TOFU_PREFIX, "bin", "tofu");
export const LAB_FOLDER = join(tmpdir(), "drover-lab-terraform");
/** The home folder of the user who runs OpenTofu. The provider is installed there. */
export const HOME = join(tmpdir(), "drover-terraform-home");

export interface Run {
  status: number | null;
  /** Both streams, with OpenTofu's wrapping undone. */
  output: string;
  stdout: string;
}

const running = new Map<number, Promise<unknown>>();

/** Ends what a failed test left running, so that it does not probe the lab's addresses once the lab is down. */
export async function endRuns(): Promise<void> {
  for (const pid of running.keys()) process.kill(-pid, "SIGKILL");
  await Promise.all(running.values());
}

/** Starts OpenTofu with no way to a registry, as the leader of a process group like one that a shell starts. */
export function startTofu(folder: string, args: string[]): { pid: number; ended: Promise<Run> } {
  const env = {
    PATH: process.env.PATH,
    HOME,
    CHECKPOINT_DISABLE: "1",
    TF_CLI_CONFIG_FILE: join(HOME, "tofurc"),
    TF_CLI_ARGS: "-no-color",
    TF_INPUT: "0",
  };
  const child = spawn(TOFU, args, { cwd: folder, env, detached: true, stdio: ["ignore", "pipe", "pipe"] });
  const streams = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].on("data", (chunk) => {
      streams[name] += chunk;
    });
  }
  const ended = once(child, "close").then(([status]) => ({
    status,
    output: `${streams.stdout}${streams.stderr}`.replace(/\s+/g, " "),
    stdout: streams.stdout,
  }));
  running.set(child.pid!, ended);
  child.once("exit", () => running.delete(child.pid!));
  return { pid: child.pid!, ended };
}

export const tryTofu = (folder: string, ...args: string[]): Promise<Run> => startTofu(folder, args).ended;

export async function tofu(folder: string, ...args: string[]): Promise<Run> {
  const run = await tryTofu(folder, ...args);
  if (run.status !== 0) throw new Error(`tofu ${args.join(" ")} ended with ${run.status}: ${run.output}`);
  return run;
}

export async function outputOf<T>(folder: string, name: string): Promise<T> {
  return JSON.parse((await tofu(folder, "output", "-json", name)).stdout);
}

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
