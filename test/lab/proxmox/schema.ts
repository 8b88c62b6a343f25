import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { type Config, parseProperties, splitList } from "./syntax.js";

interface Rule {
  type?: string;
  optional?: number;
  minimum?: number;
  maximum?: number;
  maxLength?: number;
  enum?: string[];
  pattern?: string;
  format?: unknown;
  propertyString?: string;
  requires?: string;
  alias?: string;
  keyAlias?: string;
  default_key?: number;
}

type Rules = Record<string, Rule>;

interface Schema {
  indexedKeyMax: Record<string, number>;
  paths: Record<string, Record<string, { parameters?: { properties?: Rules } }>>;
  propertyStrings: Record<string, Rules>;
  changesFrom8: Record<string, { addedParameters?: string[]; absentIn8?: boolean }>;
}

// Proxmox's own description of its API. Its licence keeps it out of this repository.
const file = process.env.DROVER_PROXMOX_SCHEMA;
const schema: Schema | undefined = file ? JSON.parse(readFileSync(file, "utf8")) : undefined;

export const hasOfficialSchema = schema !== undefined;

const isCidr = (text: string, family: number): boolean => /\/\d+$/.test(text) && isIP(text.split("/")[0]!) === family;

function isIpConfig(text: string): boolean {
  const { ip, gw, ip6, gw6, ...rest } = parseProperties(text);
  const fits = (family: number, address?: string, gateway?: string): boolean =>
    address && isCidr(address, family)
      ? !gateway || isIP(gateway) === family
      : !gateway && [undefined, "dhcp", family === 6 ? "auto" : "dhcp"].includes(address);
  return Object.keys(rest).length === 0 && fits(4, ip, gw) && fits(6, ip6, gw6);
}

const LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?";

// The schema only names these checks, so they hold with or without it.
const FORMATS: [key: RegExp, holds: (value: string) => boolean, complaint: string][] = [
  [/^name$/, (value) => new RegExp(`^(${LABEL}\\.)*${LABEL}$`).test(value), "does not look like a valid DNS name"],
  [/^tags$/, (value) => splitList(value).every((tag) => /^\w[\w+.-]*$/.test(tag)), "invalid characters in tag"],
  [/^sshkeys$/, (value) => /^[-%a-zA-Z0-9_.!~*'()]*$/.test(value), "invalid urlencoded string"],
  [/^ipconfig\d+$/, isIpConfig, "invalid ipconfig"],
  [/^nameserver$/, (value) => splitList(value).every((address) => isIP(address)), "not a valid address"],
];

function faultOf(rule: Rule, value: string): string | undefined {
  if (rule.type === "boolean" && !/^[01]$/.test(value)) return `type check ('boolean') failed - got '${value}'`;
  if (rule.type === "integer" && !/^[+-]?\d+$/.test(value)) return `type check ('integer') failed - got '${value}'`;
  if (rule.type === "number" && Number.isNaN(Number(value))) return `type check ('number') failed - got '${value}'`;
  if (Number(value) < (rule.minimum ?? -Infinity)) return `value must have a minimum value of ${rule.minimum}`;
  if (Number(value) > (rule.maximum ?? Infinity)) return `value must have a maximum value of ${rule.maximum}`;
  if (value.length > (rule.maxLength ?? Infinity)) return `value may only be ${rule.maxLength} characters long`;
  if (rule.enum && !rule.enum.includes(value)) return `value '${value}' does not have a value in the enumeration`;
  if (rule.pattern && !new RegExp(`^(?:${rule.pattern.replaceAll("(?^:", "(?:")})$`).test(value)) {
    return "value does not match the regex pattern";
  }
  const inner = rule.propertyString ? schema?.propertyStrings[rule.propertyString] : undefined;
  const [fault] = inner ? Object.entries(faultsOf(inner, resolveAliases(inner, value))) : [];
  return fault && `invalid format - ${fault.join(": ")}`;
}

function resolveAliases(rules: Rules, text: string): Config {
  const defaultKey = Object.keys(rules).find((key) => rules[key]?.default_key);
  const values: Config = {};
  for (const [key, value] of Object.entries(parseProperties(text, defaultKey ?? ""))) {
    const { alias = key, keyAlias } = rules[key] ?? {};
    values[alias] = value;
    if (keyAlias) values[keyAlias] = key;
  }
  return values;
}

function ruleFor(rules: Rules, key: string): Rule | undefined {
  const [, stem = "", index] = /^([a-z]+)(\d+)$/.exec(key) ?? [];
  return rules[key] ?? (Number(index) <= (schema?.indexedKeyMax[stem] ?? -1) ? rules[`${stem}[n]`] : undefined);
}

const UNKNOWN = "property is not defined in schema and the schema does not allow additional properties";

function faultsOf(rules: Rules, values: Config): Config {
  const faults: Config = {};
  for (const [key, rule] of Object.entries(rules)) {
    if (!rule.optional && !rule.alias && !(key in values)) faults[key] = "property is missing and it is not optional";
  }
  for (const [key, value] of Object.entries(values)) {
    const rule = ruleFor(rules, key);
    const fault = rule ? faultOf(rule, value) : UNKNOWN;
    if (fault) faults[key] = fault;
    else if (rule?.requires && !(rule.requires in values)) faults[rule.requires] = `required by '${key}'`;
  }
  return faults;
}

/** Routes that the extract leaves out. The stand-in follows Proxmox's source for them. */
const BEYOND_THE_EXTRACT = /\/(snapshot|feature|agent\/(exec|fsfreeze)|network$|capabilities|replication)/;

/** The faults of a request by parameter, where `route` is like `GET /nodes/{node}/qemu`. */
export function validate(route: string, params: Config, isVersion8: boolean): Config {
  const faults: Config = {};
  for (const [key, value] of Object.entries(params)) {
    const format = FORMATS.find(([pattern]) => pattern.test(key));
    if (format && !format[1](value)) faults[key] = `invalid format - ${format[2]}`;
  }
  if (!schema || BEYOND_THE_EXTRACT.test(route)) return faults;
  const [method = "", path = ""] = route.split(" ");
  const endpoint = schema.paths[path]?.[method];
  const changes = isVersion8 ? schema.changesFrom8[route] : undefined;
  if (!endpoint || changes?.absentIn8) return { path: `${route} is not in the schema` };
  for (const key of changes?.addedParameters ?? []) if (key in params) faults[key] = UNKNOWN;
  return { ...faultsOf(endpoint.parameters?.properties ?? {}, params), ...faults };
}
