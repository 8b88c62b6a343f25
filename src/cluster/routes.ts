import { canonicalJson } from "../base/json.js";
import type { Probe } from "../rollout/policy.js";
import type { Dial } from "../rollout/probe.js";
import type { Dialer } from "../ssh/dialer.js";

/** The bastions that health probes go through. Each opens on first use and closes with the cluster. */
export class Routes {
  private readonly dialers = new Map<string, Promise<Dialer>>();

  /** Rejects if the route is not valid. Nothing connects until the result is called. */
  async dialFor({ via, ssh }: Probe): Promise<Dial | undefined> {
    if (via === undefined) return undefined;
    const key = canonicalJson({ via, ssh });
    const opening =
      this.dialers.get(key) ?? import("../ssh/dialer.js").then(({ createDialer }) => createDialer({ via, ssh }));
    this.dialers.set(key, opening);
    const dialer = await opening;
    return (host, port, signal) => dialer.dial(host, port, signal);
  }

  /** Rejects if a probe's or a command's way to its guest is not valid. It connects to nothing. */
  async check(route: Pick<Probe, "via" | "ssh">): Promise<void> {
    if (route.via !== undefined) await this.dialFor(route);
    else if (route.ssh) (await import("../ssh/run.js")).checkSshOptions(route.ssh);
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.dialers.values()].map(async (opening) => (await opening).close()));
  }
}
