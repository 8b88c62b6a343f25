import { isIP } from "node:net";
import { systemClock } from "../../base/clock.js";
import { DroverError } from "../../base/errors.js";
import { parseDuration } from "../../base/units.js";
import { withDeadline } from "../../base/wait.js";
import { type Destination, formatTarget, readDestination } from "../destination.js";
import { clause, labelOf, type Named, USE_OPENSSH } from "../errors.js";
import {
  DEFAULT_CONNECT_TIMEOUT_MS,
  DEFAULT_KEEPALIVE_COUNT,
  DEFAULT_KEEPALIVE_INTERVAL_MS,
  type SshOptions,
} from "../options.js";
import { configError, readTime } from "./directives.js";
import { resolveSettings } from "./resolve.js";
import type { Settings } from "./settings.js";

/** One server on the way. */
export interface Hop extends Named {
  isDestination: boolean;
  settings: Settings;
  timeoutMs: number;
  keepaliveIntervalMs: number;
  keepaliveCount: number;
}

const MOST_HOPS = 16;

function jumpsOf(settings: Settings): Destination[] {
  const directive = settings.given("proxyjump");
  if (!directive) return [];
  const list = settings.expand(directive.raw.replace(/\s*#.*/, ""), directive);
  return list.split(",").map((text) => {
    const jump = readDestination(text.trim().replace(/^"|"$/g, ""));
    if (jump) return jump;
    throw configError([
      { path: directive.where, message: "ProxyJump takes [user@]host[:port], or a list with commas." },
    ]);
  });
}

/** Going on without these would reach another host than `ssh` does, or none. */
function refuseUnsupported(settings: Settings): void {
  const { hostName } = settings;
  const canonicalizes = (settings.choice("canonicalizehostname") ?? "no") !== "no" && !isIP(hostName);
  const searchesDomains =
    canonicalizes && hostName.split(".").length - 1 <= Number(settings.choice("canonicalizemaxdots") ?? 1);
  const passesDescriptor = settings.given("proxycommand") && settings.choice("proxyusefdpass") === "yes";
  const needs: [string, boolean | undefined][] = [
    ["CanonicalDomains", searchesDomains],
    ["CanonicalizeFallbackLocal", searchesDomains && settings.choice("canonicalizefallbacklocal") === "no"],
    ["CanonicalizePermittedCNAMEs", canonicalizes],
    ["CanonicalizeHostname", canonicalizes && hostName.endsWith(".")],
    ["ProxyUseFdpass", passesDescriptor],
    ["BindInterface", true],
  ];
  const refusal = settings.get("refuseconnection");
  if (refusal)
    throw configError([{ path: refusal.where, message: `RefuseConnection: ${clause(refusal.words.join(" "))}.` }]);
  for (const [keyword, applies] of needs) {
    const directive = applies && settings.given(keyword.toLowerCase());
    if (!directive) continue;
    const { host } = settings.destination;
    throw new DroverError("unsupported", `${directive.where}: ${host} needs ${keyword}. ${USE_OPENSSH}`, { host });
  }
}

function toHop(settings: Settings, options: SshOptions, jumpTo: string | undefined): Hop {
  const { hostName, port, user, destination } = settings;
  const time = (option: string | undefined, keyword: string): number | undefined =>
    option === undefined ? readTime(settings.choice(keyword) ?? "") : parseDuration(option);
  const configuredCount = Number(settings.choice("serveralivecountmax"));
  return {
    name: destination.host,
    label: labelOf(destination.host, `${user}@${formatTarget({ host: hostName, port })}`, jumpTo),
    isDestination: jumpTo === undefined,
    settings,
    timeoutMs: time(options.connectTimeout, "connecttimeout") || DEFAULT_CONNECT_TIMEOUT_MS,
    keepaliveIntervalMs: time(options.keepaliveInterval, "serveraliveinterval") || DEFAULT_KEEPALIVE_INTERVAL_MS,
    keepaliveCount: options.keepaliveCount ?? (configuredCount || DEFAULT_KEEPALIVE_COUNT),
  };
}

/** The hops to a destination, in the order in which they are dialled. */
export async function resolveRoute(
  destination: Destination,
  options: SshOptions,
  signal: AbortSignal,
): Promise<[Hop, ...Hop[]]> {
  const timeoutMs = options.connectTimeout ? parseDuration(options.connectTimeout) : DEFAULT_CONNECT_TIMEOUT_MS;
  const route: Hop[] = [];
  let ahead: Destination[] = [{ ...destination, user: destination.user ?? options.user }];
  for (let next = ahead.pop(); next; next = ahead.pop()) {
    const current = next;
    const deadline = { clock: systemClock, signal, timeoutMs, what: `the Match exec commands of ${current.host}` };
    const settings = await withDeadline(deadline, (inner) => resolveSettings(current, options.configFile, inner));
    refuseUnsupported(settings);
    route.unshift(toHop(settings, options, route.length > 0 ? destination.host : undefined));
    // Only the first host of a ProxyJump list is reached by its own ProxyJump.
    if (ahead.length === 0) ahead = jumpsOf(settings);
    if (route.length > MOST_HOPS) {
      const message = `ProxyJump leads in a circle through ${current.host}. Give that host "ProxyJump none".`;
      throw configError([{ path: settings.get("proxyjump")?.where ?? "", message }]);
    }
  }
  return route as [Hop, ...Hop[]];
}
