import type { Call, Routes } from "./access.js";
import { start } from "./runtime.js";
import type { Cluster, Guest } from "./state.js";
import { Failure } from "./syntax.js";

function guestOf({ cluster, params, need }: Call): Guest {
  need("/", "Sys.Console");
  const guest = cluster.guests.get(Number(params.sid?.replace("vm:", "")));
  if (!guest) throw new Failure(`unable to find configuration file for VM ${params.sid}`);
  return guest;
}

/** The manager waits for the watchdog of a node that has gone, then moves its members' files and starts them. */
export function recover(cluster: Cluster, dead: string): void {
  for (const guest of cluster.guests.values()) {
    const { ha } = guest;
    if (guest.node !== dead || ha?.recoversAfterMs === undefined || ha.requested === "disabled") continue;
    const ran = guest.status !== "stopped";
    ha.state = "fence";
    cluster.tasks.background(async () => {
      await cluster.tasks.sleep(ha.recoversAfterMs!);
      const target = cluster.nodes.find(({ name, downSince }) => downSince === undefined && cluster.hasQuorum(name));
      if (!target || cluster.node(dead).downSince === undefined) return;
      Object.assign(guest, { node: target.name, status: "stopped" });
      if (ran) start(cluster, guest);
      ha.state = ran ? "started" : "stopped";
    });
  }
}

export const haRoutes: Routes = {
  "GET /cluster/ha/resources": ({ cluster, need }) => {
    need("/", "Sys.Audit");
    return [...cluster.guests.values()].flatMap(({ vmid, ha }) =>
      ha ? [{ sid: `vm:${vmid}`, type: "vm", state: ha.requested, comment: ha.comment }] : [],
    );
  },
  "POST /cluster/ha/resources": (call) => {
    const guest = guestOf(call);
    const { sid, state = "started", comment } = call.params;
    if (guest.ha) throw new Failure(`create resource failed: resource ID '${sid}' already defined`);
    guest.ha = { delayMs: 10, recoversAfterMs: call.cluster.settings.recoveryMs, state, requested: state, comment };
    if (state === "started" && guest.status === "stopped") start(call.cluster, guest);
    if (state === "stopped") guest.status = "stopped";
  },
  "PUT /cluster/ha/resources/{sid}": (call) => {
    const { ha } = guestOf(call);
    const { sid, state, comment } = call.params;
    if (!ha) throw new Failure(`update resource failed: no such resource '${sid}'`);
    Object.assign(ha, {
      comment: call.params.delete ? undefined : (comment ?? ha.comment),
      requested: state ?? ha.requested,
    });
  },
  "DELETE /cluster/ha/resources/{sid}": (call) => {
    const guest = guestOf(call);
    if (!guest.ha) throw new Failure(`cannot delete service '${call.params.sid}', not HA managed!`);
    delete guest.ha;
  },
};
