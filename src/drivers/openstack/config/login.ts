import type { Problem } from "../../../base/errors.js";

/** One cloud's settings, with `auth` flattened in and every key in lower snake case. */
export type Settings = Readonly<Record<string, string | undefined>>;

/** What Keystone is asked. */
export interface Login {
  /** Ends in `/v3`. */
  url: string;
  /** The `auth` object of the request. */
  auth: Record<string, unknown>;
  secret: string;
}

const METHODS = ["password", "applicationcredential", "token"];

function methodOf(settings: Settings): string {
  const declared = settings.auth_type?.toLowerCase().replace(/^v3|_/g, "");
  // The usual clients default to a password, so many files say so beside another kind of secret.
  if (declared && (declared !== "password" || settings.password)) return declared;
  if (settings.password) return "password";
  if (settings.application_credential_secret) return "applicationcredential";
  return settings.token ? "token" : "password";
}

function domainOf(settings: Settings, whose: "user" | "project"): { id: string } | { name: string } {
  for (const key of [`${whose}_domain`, "domain", "default_domain"]) {
    const [id, name] = [settings[`${key}_id`], settings[`${key}_name`]];
    if (id) return { id };
    if (name) return { name };
  }
  if (settings.default_domain) return { id: settings.default_domain };
  const hasUserDomain = settings.user_domain_id ?? settings.user_domain_name;
  return whose === "project" && hasUserDomain ? domainOf(settings, "user") : { id: "default" };
}

function identityUrl(text: string): string | undefined {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) return undefined;
  return `${url.origin}${url.pathname.replace(/(\/v2\.0|\/v3(\/auth\/tokens)?)?\/*$/, "")}/v3`;
}

/** The login that the settings describe. It is usable only if there are no problems, whose paths are keys. */
export function readLogin(settings: Settings): { login: Login; problems: Problem[] } {
  const problems: Problem[] = [];
  const need = (key: string, value = settings[key], message = "This is required."): string => {
    if (!value) problems.push({ path: key, message });
    return value ?? "";
  };
  const user = (): object =>
    settings.user_id ? { id: settings.user_id } : { name: need("username"), domain: domainOf(settings, "user") };
  const scope = (): object => {
    const id = settings.project_id ?? settings.tenant_id;
    if (id) return { project: { id } };
    const name = need("project_name", settings.project_name ?? settings.tenant_name, "Give this or project_id.");
    return { project: { name, domain: domainOf(settings, "project") } };
  };

  const address = need("auth_url");
  const url = identityUrl(address) ?? "";
  if (address.includes("{region_name}")) need("region_name", "", "auth_url depends on the region, so name one.");
  else if (address)
    need("auth_url", url, 'Expected a URL such as "https://cloud.example.com:5000/v3", with no user in it.');

  const method = methodOf(settings);
  if (!METHODS.includes(method)) {
    const message = "Only passwords, tokens and application credentials are supported. Use an application credential.";
    return { login: { url, auth: {}, secret: "" }, problems: [...problems, { path: "auth_type", message }] };
  }
  if (method === "applicationcredential") {
    const { application_credential_id: id, application_credential_name: name } = settings;
    const which = name && !id ? { name, user: user() } : { id: need("application_credential_id") };
    const secret = need("application_credential_secret");
    // It carries its own project, and Keystone refuses a scope beside it.
    const identity = { methods: ["application_credential"], application_credential: { ...which, secret } };
    return { login: { url, auth: { identity }, secret }, problems };
  }
  const secret = need(method);
  const proof = method === "token" ? { id: secret } : { user: { ...user(), password: secret } };
  const auth = { identity: { methods: [method], [method]: proof }, scope: scope() };
  return { login: { url, auth, secret }, problems };
}
