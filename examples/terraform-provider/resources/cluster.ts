import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { type Problem, ValidationError } from "drover";
import type { ClusterConfig } from "drover/resource";
import type { Context } from "../protocol/provider.js";
import type { Attribute } from "../protocol/values.js";

export function clusterOf({ provider }: Context): ClusterConfig {
  if (provider.cluster) return provider.cluster as ClusterConfig;
  throw new Error(
    'The provider has no cluster.\nSet it: provider "drover" { cluster = { drivers = […], store = {…} } }',
  );
}

/** Terraform tells a provider nothing of its state, but starts it in the root module's folder. */
export function currentStack(): string {
  const { TF_WORKSPACE, TF_DATA_DIR } = process.env;
  const selection = join(TF_DATA_DIR || ".terraform", "environment");
  const workspace = TF_WORKSPACE || (existsSync(selection) && readFileSync(selection, "utf8").trim()) || "default";
  return `${process.cwd()} (workspace ${workspace})`;
}

export const TAKE_OVER: Attribute = {
  type: "bool",
  is: "optional",
  description: "For what another stack has: true takes it outright, and false refuses. By default they share it.",
};

export function refuse(subject: string, problems: Problem[]): void {
  if (problems.length > 0) throw new ValidationError(subject, problems);
}
