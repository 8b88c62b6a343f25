import { type Problem, ValidationError } from "drover";
import type { ClusterConfig } from "drover/resource";
import type { Context } from "../protocol/provider.js";

export function clusterOf({ provider }: Context): ClusterConfig {
  if (provider.cluster) return provider.cluster as ClusterConfig;
  throw new Error(
    'The provider has no cluster.\nSet it: provider "drover" { cluster = { drivers = […], store = {…} } }',
  );
}

export function refuse(subject: string, problems: Problem[]): void {
  if (problems.length > 0) throw new ValidationError(subject, problems);
}
