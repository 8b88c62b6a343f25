import type { dynamic } from "@pulumi/pulumi";

export type ResourceKind = "fleet" | "allocation";

/** What the program tells the provider beside a resource's inputs. A change of these is no diff. */
export interface Surroundings {
  __stack?: string;
  /** The resource may depend on others, which a preview has not made yet. */
  __waits?: boolean;
}

/**
 * The object that Pulumi turns into source text and saves with each resource. It captures two strings and finds the
 * installed Drover at each call, so the state holds no logic, path or credential, and outlives upgrades and moves.
 */
export function thinProvider(kind: ResourceKind): dynamic.ResourceProvider {
  const entry = "drover/pulumi";
  const provider = {
    // The host does not wait for `configure` before its other calls, so nothing is awaited before this is set.
    async configure(request: dynamic.ConfigureRequest) {
      Object.assign(this, { config: request.config });
    },
    async call(method: string, args: unknown[]) {
      const { config }: { config?: dynamic.Config } = Object(this);
      return (await import(entry)).handleProviderCall(kind, method, args, config);
    },
    check(...args: unknown[]) {
      return this.call("check", args);
    },
    diff(...args: unknown[]) {
      return this.call("diff", args);
    },
    create(...args: unknown[]) {
      return this.call("create", args);
    },
    read(...args: unknown[]) {
      return this.call("read", args);
    },
    update(...args: unknown[]) {
      return this.call("update", args);
    },
    delete(...args: unknown[]) {
      return this.call("delete", args);
    },
  };
  return provider;
}
