import { once } from "node:events";
import { networkInterfaces } from "node:os";
import ipaddr from "ipaddr.js";
import { DroverError } from "../../base/errors.js";
import { untilAborted } from "../../base/wait.js";
import { USE_OPENSSH } from "../errors.js";
import { localUser } from "../files.js";
import { matchesHostList, matchesList } from "../patterns.js";
import { startCommand } from "../shell.js";
import { configError, type Directive } from "./directives.js";
import type { Settings } from "./settings.js";

export interface Criterion {
  name: string;
  negated: boolean;
  argument: string;
}

const WITHOUT_ARGUMENT = new Set(["all", "canonical", "final"]);

export function readCriteria({ words, where }: Directive): Criterion[] {
  const rest = words.filter((word) => word !== "=");
  const criteria: Criterion[] = [];
  for (let word = rest.shift(); word !== undefined; word = rest.shift()) {
    const [, bang, written = "", attached] = /^(!?)([^=]*)=?(.*)$/s.exec(word) ?? [];
    const name = written.toLowerCase();
    const argument = WITHOUT_ARGUMENT.has(name) ? "" : attached || rest.shift();
    if (argument === undefined) throw configError([{ path: where, message: `Match ${written} needs a value.` }]);
    criteria.push({ name, negated: bang === "!", argument });
  }
  return criteria;
}

async function succeeds(command: string, signal: AbortSignal): Promise<boolean> {
  const { child, stop } = startCommand(command, "ignore");
  try {
    const [code] = await untilAborted(once(child, "exit"), signal);
    return code === 0;
  } catch (error) {
    await stop();
    throw error;
  }
}

function isOnNetwork(list: string): boolean {
  const networks = list.split(",").filter((network) => ipaddr.isValidCIDR(network));
  const addresses = Object.values(networkInterfaces()).flatMap((infos) => infos ?? []);
  return networks.map(ipaddr.parseCIDR).some((network) =>
    addresses.some(({ address }) => {
      const parsed = ipaddr.parse(address);
      return parsed.kind() === network[0].kind() && parsed.match(network);
    }),
  );
}

function holds(
  criterion: Criterion,
  line: Directive,
  settings: Settings,
  signal: AbortSignal,
): Promise<boolean> | boolean {
  const { name, argument } = criterion;
  const isListed = (text: string): boolean => matchesList(text, argument.split(","));
  switch (name) {
    case "all":
      return true;
    case "canonical":
    case "final":
      return settings.isFinal;
    case "host":
      return matchesHostList(settings.hostName, argument);
    case "originalhost":
      return matchesHostList(settings.destination.host, argument);
    case "user":
      return isListed(settings.user);
    case "localuser":
      return isListed(localUser());
    case "tagged":
      return isListed(settings.get("tag")?.words[0] ?? "");
    case "sessiontype":
      return isListed("none");
    case "command":
      return isListed("");
    case "localnetwork":
      return isOnNetwork(argument);
    case "exec":
      return succeeds(settings.expand(argument, line), signal);
    default:
      throw new DroverError("unsupported", `${line.where}: Match ${name} is not understood. ${USE_OPENSSH}`);
  }
}

/** Whether a Match line applies. As in OpenSSH, no command runs once an earlier criterion has failed. */
export async function matches(line: Directive, settings: Settings, signal: AbortSignal): Promise<boolean> {
  for (const criterion of readCriteria(line)) {
    if ((await holds(criterion, line, settings, signal)) === criterion.negated) return false;
  }
  return true;
}
