import { printable, suggest } from "../../../base/text.js";
import type { DesiredVm } from "../../../model/desired.js";
import type { FoundHost } from "../../observed.js";
import { listServerGroups, listZones } from "../api/collections.js";
import type { Call } from "../connection.js";
import { fleetPrefix } from "../labels.js";
import { pick } from "./look-up.js";
import { OPTIONS_PATH, type OwnGroup, type Resolved, type Subject } from "./resolved.js";

const HOST_ON_CREATE = 74;

function ownGroup({ fleet, group, placement }: DesiredVm): OwnGroup | undefined {
  if (placement.together) return { name: fleetPrefix(fleet) + placement.together, policy: "affinity" };
  if (!group || group.spread === "none") return undefined;
  const policy = group.spread === "require" ? "anti-affinity" : "soft-anti-affinity";
  return { name: fleetPrefix(fleet) + group.name, policy };
}

/** The server group that the VM belongs in. Nova lets a server join one only when it is created. */
export async function resolveGroup(call: Call, subject: Subject): Promise<Resolved["group"]> {
  const { vm, options, guest, refuse, warn } = subject;
  const listGroups = () => call.context.once("server groups", () => listServerGroups(call.api));
  const path = `${OPTIONS_PATH}.serverGroup`;
  const late = "Nova lets a server join a server group only when it is created";
  if (options.serverGroup) {
    const group = pick("server group", options.serverGroup, await listGroups(), (why) => refuse(path, why));
    if (group && guest && !group.members.includes(guest.id)) refuse(path, `${late}, and this one is not in it.`);
    if (group && vm.group?.spread === "require" && group.policy !== "anti-affinity") {
      refuse(path, `Its policy is ${printable(group.policy)}, and spread: "require" needs anti-affinity.`);
    }
    return group && { id: group.id, name: group.name, policy: group.policy };
  }

  const own = ownGroup(vm);
  if (!own || !guest) return own;
  const isUnchanged = guest.mark?.group === vm.group?.name && guest.mark?.rules.spread === "prefer";
  if (own.policy === "soft-anti-affinity" && isUnchanged) return own;
  const joined = (await listGroups()).find(({ members }) => members.includes(guest.id));
  if (joined?.policy === own.policy) return own;
  if (own.policy !== "soft-anti-affinity") {
    const [field, weaker] =
      own.policy === "affinity" ? ["placement.together", "Leave it out"] : ["spread", 'Use "prefer"'];
    return refuse(field, `${late}, and this one is in no ${own.policy} group. ${weaker}, or make the VM anew.`);
  }
  if (joined?.policy === "anti-affinity") return joined;
  warn(`${vm.name} is not kept apart from the rest of its group: ${late}.`);
  return own;
}

export async function checkLocation(call: Call, { vm, guest, refuse }: Subject, hosts: readonly FoundHost[]) {
  const { host, zone } = vm.placement;
  if (host !== undefined && hosts.length === 0) {
    refuse("placement.host", "Only an administrator can choose a host. Use placement.zone or spread.");
  } else if (host !== undefined && !guest && (await call.api.access()).microversion < HOST_ON_CREATE) {
    refuse("placement.host", `Choosing a host needs Nova's microversion 2.${HOST_ON_CREATE} (Train).`);
  }
  if (zone === undefined) return;
  const present = guest?.detail.server["OS-EXT-AZ:availability_zone"];
  if (present === zone) return;
  if (present) {
    refuse("placement.zone", printable(`The server is in "${present}", and Nova cannot move it to another zone.`));
    return;
  }
  const zones = await call.context.once("zones", () => listZones(call.api, "compute"));
  if (!zones.includes(zone)) refuse("placement.zone", printable(`There is no zone "${zone}". ${suggest(zone, zones)}`));
}
