import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { DroverError, messageOf, type Problem, ValidationError } from "../../../base/errors.js";
import { isPlainObject } from "../../../base/json.js";
import type { OpenStackOptions } from "../options.js";
import { type CloudEntry, expandHome, readCloudEntry, type Surroundings } from "./clouds-file.js";
import { type Login, readLogin, type Settings } from "./login.js";

export type Service = "compute" | "network" | "image" | "volume";

/** All that it takes to talk to a cloud. */
export interface CloudConfig {
  login: Login;
  region: string | undefined;
  interface: string;
  overrides: Record<Service, string | undefined>;
  tls: { ca: string | undefined; cert: string | undefined; key: string | undefined; insecure: boolean };
}

interface Source {
  subject: string;
  settings: Settings;
  /** How the user would spell a key there. */
  spell(key: string): string;
}

export const thisMachine = (): Surroundings => ({
  env: process.env,
  cwd: process.cwd(),
  home: homedir(),
  systemFolder: "/etc/openstack",
});

function flatten(values: Record<string, unknown>): Settings {
  const entries = Object.entries({ ...values, ...(isPlainObject(values.auth) && values.auth) });
  return Object.fromEntries(
    entries.flatMap(([key, value]) => (typeof value === "string" ? [[key.replaceAll("-", "_"), value]] : [])),
  );
}

/** As the Python SDK does, for an address such as `https://{region_name}.example.com`. */
function fillInRegion(settings: Settings, region: string | undefined): Settings {
  const fill = (key: string, value: string | undefined): string | undefined =>
    region === undefined || /password|secret|token/.test(key)
      ? value
      : value?.replaceAll("{region_name}", () => region);
  const filled = Object.entries(settings).map(([key, value]) => [key, fill(key, value)]);
  return { ...Object.fromEntries(filled), region_name: region };
}

function fromEntry({ name, file, values }: CloudEntry, chosenRegion: string | undefined, spare: Settings): Source {
  const regions = (Array.isArray(values.regions) ? values.regions : []).map((region: unknown) =>
    isPlainObject(region) ? region : { name: region },
  );
  const own = flatten(values);
  const region = chosenRegion ?? spare.region_name ?? own.region_name ?? flatten(regions[0] ?? {}).name;
  const local = regions.find((candidate) => candidate.name === region)?.values;
  const hasSecret = own.token ?? own.application_credential_secret;
  return {
    subject: `The cloud "${name}" in ${file}`,
    settings: fillInRegion(
      { password: hasSecret ? undefined : spare.password, ...own, ...(isPlainObject(local) && flatten(local)) },
      region,
    ),
    spell: (key) => (/^(auth_url|user|pass|token|project|application)/.test(key) ? `auth.${key}` : key),
  };
}

async function findSource(options: OpenStackOptions, around: Surroundings): Promise<Source> {
  if (options.auth) {
    return { subject: "The OpenStack configuration", settings: { ...options.auth }, spell: (key) => key };
  }
  const variables: Settings = Object.fromEntries(
    Object.entries(around.env).flatMap(([key, value]) =>
      key.startsWith("OS_") && value ? [[key.slice(3).toLowerCase(), value]] : [],
    ),
  );
  const cloud = options.cloud ?? variables.cloud;
  if (!cloud && !options.cloudsFile && variables.auth_url) {
    return { subject: "The OpenStack environment", settings: variables, spell: (key) => `OS_${key.toUpperCase()}` };
  }
  const entry = await readCloudEntry({ cloud, cloudsFile: options.cloudsFile }, around);
  // Variables fill in only for a cloud that a variable chose: otherwise they may be another cloud's.
  if (entry) return fromEntry(entry, options.region, entry.name === variables.cloud ? variables : {});
  const where = `the working directory, ~/.config/openstack or ${around.systemFolder}`;
  const message = `There is no clouds.yaml in ${where}. Give cloudsFile or auth, or set the OS_* variables.`;
  throw new DroverError("invalid-input", message);
}

/** Reads the cloud that the options name, with every fault at once. */
export async function loadCloud(options: OpenStackOptions, around: Surroundings): Promise<CloudConfig> {
  const { subject, settings, spell } = await findSource(options, around);
  const { login, problems } = readLogin(settings);
  const refuse = (path: string, message: string): undefined => void problems.push({ path, message });

  const flag = (key: string): boolean | undefined => {
    const value = settings[key];
    if (value === undefined) return undefined;
    if (/^(true|yes|on|1)$/i.test(value)) return true;
    return /^(false|no|off|0)$/i.test(value) ? false : refuse(key, "Expected true or false.");
  };
  const pem = async (key: string, value = settings[key]): Promise<string | undefined> => {
    if (value === undefined || value.includes("-----BEGIN ")) return value;
    try {
      const text = await readFile(resolve(around.cwd, expandHome(value, around.home)), "utf8");
      return text.includes("-----BEGIN ") ? text : refuse(key, `${value} is not a PEM file.`);
    } catch (error) {
      return refuse(key, `Cannot read it (${messageOf(error)}).`);
    }
  };
  const override = (...services: string[]): string | undefined => {
    const key = services.map((service) => `${service}_endpoint_override`).find((name) => settings[name]);
    if (key === undefined) return undefined;
    return URL.canParse(settings[key] ?? "") ? settings[key] : refuse(key, "Expected a URL.");
  };

  const kind = (options.interface ?? settings.interface ?? settings.endpoint_type ?? "public").toLowerCase();
  if (!/^(public|internal|admin)(url)?$/.test(kind)) refuse("interface", "Expected public, internal or admin.");
  const cert = await pem("cert");
  const config: CloudConfig = {
    login,
    region: options.region ?? settings.region_name,
    interface: kind.replace(/url$/, ""),
    overrides: {
      compute: override("compute"),
      network: override("network"),
      image: override("image"),
      volume: override("block_storage", "volumev3", "volume"),
    },
    tls: {
      ca: await (options.ca ? pem("ca", options.ca) : pem("cacert")),
      cert,
      key: (await pem("key")) ?? cert,
      insecure: options.ca === undefined && (flag("verify") === false || flag("insecure") === true),
    },
  };
  if (problems.length === 0) return config;
  const spelt = problems.map(({ path, message }): Problem => ({ path: path === "ca" ? path : spell(path), message }));
  throw new ValidationError(subject, spelt);
}
