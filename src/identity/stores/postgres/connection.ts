import { DroverError } from "../../../base/errors.js";
import type { PostgresStoreOptions } from "./options.js";

const CERTIFICATE_FILES = ["sslrootcert", "sslcert", "sslkey"];

/** A parameter of the URL, or else its `PG*` variable. */
const settingOf = (parameters: URLSearchParams, name: string): string | undefined =>
  parameters.get(name) ?? (process.env[`PG${name.toUpperCase()}`] || undefined);

/** `pg` passes these settings of psql over, and would reach another database, or reach it less safely. */
function refuseUnsupported(parameters: URLSearchParams, authority: string, database: string): void {
  const setting = (name: string): string | undefined => settingOf(parameters, name);
  const host = parameters.get("host") || authority || process.env.PGHOST;
  const faults: [applies: unknown, what: string, remedy: string][] = [
    [host?.includes(","), "a list of hosts", "Give one host that always leads to the primary, such as a pooler."],
    [
      parameters.has("service") || (!host && setting("service")),
      "a service file",
      "Give the service's settings in the URL.",
    ],
    [!host && setting("hostaddr"), "hostaddr", "Give the address as the host."],
    [(parameters.get("dbname") ?? database) !== database, "dbname", "Give the database as the URL's path."],
    [parameters.has("sslcrl"), "sslcrl", "Give the list as crl in the ssl setting."],
    [setting("gssencmode") === "require", "gssencmode=require", "Use TLS, with sslmode=verify-full."],
  ];
  const [, what, remedy] = faults.find(([applies]) => applies) ?? [];
  if (what) throw new DroverError("unsupported", `Unlike psql, the PostgreSQL store cannot use ${what}. ${remedy}`);
}

/** Brings in the variables for certificates, which `pg` does not read. */
function completeTls(parameters: URLSearchParams): void {
  const mode = settingOf(parameters, "sslmode");
  if (mode && mode !== "disable" && !parameters.has("ssl")) {
    for (const name of CERTIFICATE_FILES) {
      const file = settingOf(parameters, name);
      if (file) parameters.set(name, file);
    }
    if (CERTIFICATE_FILES.some((name) => parameters.has(name))) parameters.set("sslmode", mode);
  }
  const trustsSystem = parameters.get("sslrootcert") === "system";
  if (trustsSystem) parameters.delete("sslrootcert");
  // `pg` takes these modes for verify-full anyway, but prints a warning, and may check less in a later version.
  const isAlias = /^(prefer|require|verify-ca)$/.test(parameters.get("sslmode") ?? "");
  if (trustsSystem || (isAlias && parameters.get("uselibpqcompat") !== "true"))
    parameters.set("sslmode", "verify-full");
}

/** The settings for `pg`. It lets a URL override every field beside it, so the fields go into the URL. */
export function connectionOf(options: PostgresStoreOptions): PostgresStoreOptions & { enableChannelBinding: boolean } {
  const { connectionString = "postgres://", host, port, database, user, password, ssl } = options;
  const [, server = "", path = "", query] = /^(\w+:\/\/[^/?]*)([^?]*)\??(.*)$/s.exec(connectionString) ?? [];
  const parameters = new URLSearchParams(query);
  for (const [name, value] of Object.entries({ host, port, user, password })) {
    if (value !== undefined) parameters.set(name, String(value));
  }
  if (database) parameters.delete("dbname");
  if (ssl === undefined) completeTls(parameters);
  else for (const name of [...parameters.keys()]) if (name.startsWith("ssl")) parameters.delete(name);
  refuseUnsupported(parameters, server.replace(/^\w+:\/\/(.*@)?/s, ""), path.slice(1));

  const enableChannelBinding = settingOf(parameters, "channel_binding") === "require";
  if (options.connectionString === undefined && !parameters.has("sslmode")) {
    return { host, port, database, user, password, ssl, enableChannelBinding };
  }
  const search = String(parameters).replaceAll("+", "%20");
  const url = `${server}${database ? `/${encodeURI(database)}` : path}${search && `?${search}`}`;
  return { connectionString: url, ssl, enableChannelBinding };
}
