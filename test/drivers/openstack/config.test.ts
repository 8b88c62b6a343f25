import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { inspect } from "node:util";
import { describe, expect, it, onTestFinished } from "vitest";
import type { ValidationError } from "../../../src/base/errors.js";
import { type CloudConfig, loadCloud } from "../../../src/drivers/openstack/config/cloud.js";
import { type OpenStackOptions, openstack } from "../../../src/drivers/openstack/index.js";

const entry = (name: string, password = "pässword", more = ""): string => `  ${name}:
    region_name: one
    auth:
      auth_url: https://${name}.example.com:5000/v3
      username: ops
      password: ${password}
      project_name: shop
      user_domain_name: Staff
${more}`;
const PLAIN = `clouds:\n${entry("prod")}`;

const VARIABLES = {
  OS_AUTH_URL: "https://env.example.com/v3",
  OS_USERNAME: "u",
  OS_PASSWORD: "p",
  OS_PROJECT_ID: "42",
};

/** Loads a cloud on a machine of its own, which has only these files and variables. */
function load(files: Record<string, string | Buffer>, options: OpenStackOptions = {}, env = {}): Promise<CloudConfig> {
  const root = mkdtempSync(join(tmpdir(), "drover-clouds-"));
  onTestFinished(() => rmSync(root, { recursive: true }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), content);
  }
  return loadCloud(options, { env, cwd: root, home: join(root, "home"), systemFolder: join(root, "etc") });
}

const hostOf = async (loading: Promise<CloudConfig>): Promise<string> => new URL((await loading).login.url).hostname;
const pathsOf = (error: unknown): string[] => (error as ValidationError).problems.map(({ path }) => path);

describe("finding a cloud", () => {
  const [here, home, system] = ["here", "home", "system"].map((name) => `clouds:\n${entry(name)}`) as [
    string,
    string,
    string,
  ];
  const elsewhere = { "home/.config/openstack/clouds.yml": home, "etc/clouds.yaml": system };

  it("reads the first file of the usual search, whose only entry is the default", async () => {
    expect(await hostOf(load({ "clouds.yaml": here, ...elsewhere }))).toBe("here.example.com");
    expect(await hostOf(load(elsewhere))).toBe("home.example.com");
    expect(await hostOf(load({ "etc/clouds.yaml": system }))).toBe("system.example.com");
    expect(await hostOf(load(elsewhere, {}, { OS_CLIENT_CONFIG_FILE: "etc/clouds.yaml" }))).toBe("system.example.com");
    expect(await hostOf(load({ "home/c.yaml": here }, { cloudsFile: "~/c.yaml" }))).toBe("here.example.com");
  });

  it("prefers a named cloud to the variables, and the variables to an unnamed one", async () => {
    const files = { "clouds.yaml": PLAIN + entry("test") };
    expect(await hostOf(load(files, {}, VARIABLES))).toBe("env.example.com");
    expect(await hostOf(load(files, {}, { ...VARIABLES, OS_CLOUD: "test" }))).toBe("test.example.com");
    expect(await hostOf(load(files, { cloud: "prod" }, { ...VARIABLES, OS_CLOUD: "test" }))).toBe("prod.example.com");
  });

  it("does not guess", async () => {
    const files = { "clouds.yaml": PLAIN + entry("test") };
    await expect(load(files)).rejects.toThrow("lists prod, test. Choose one");
    await expect(load(files, { cloud: "prd" })).rejects.toThrow('Did you mean "prod"?');
    await expect(load(files, { cloudsFile: "missing.yaml" })).rejects.toThrow("Cannot read");
    await expect(load({})).rejects.toThrow("There is no clouds.yaml");
  });

  it("takes the password from secure.yaml, or from OS_PASSWORD only if OS_CLOUD chose the cloud", async () => {
    const bare = { "a/clouds.yaml": `clouds:\n${entry("prod", "")}` };
    const secure = { ...bare, "a/secure.yaml": "clouds: { prod: { auth: { password: kept } } }" };
    const options = { cloudsFile: "a/clouds.yaml" };
    expect((await load(secure, options)).login.secret).toBe("kept");
    expect((await load(bare, options, { OS_CLOUD: "prod", OS_PASSWORD: "env" })).login.secret).toBe("env");
    expect(await load(bare, options, { OS_PASSWORD: "env" }).catch(pathsOf)).toEqual(["auth.password"]);
  });

  it("lays a profile under an entry, and a region's values over it", async () => {
    const config = await load(
      {
        "clouds-public.yaml":
          "public-clouds: { acme: { interface: internalURL, auth: { auth_url: 'https://a.example.com' } } }",
        "clouds.yaml": `clouds:
  prod:
    profile: acme
    auth: { application_credential_id: i, application_credential_secret: s }
    regions: [one, { name: two, values: { verify: False } }]`,
      },
      { region: "two" },
    );
    expect(config).toMatchObject({ interface: "internal", region: "two", tls: { insecure: true } });
    expect(config.login.url).toBe("https://a.example.com/v3");
  });
});

describe("the request for a token", () => {
  it("scopes a password to the project, in the user's domain unless it has its own", async () => {
    const domain = { name: "Staff" };
    expect((await load({ "clouds.yaml": PLAIN })).login.auth).toEqual({
      identity: { methods: ["password"], password: { user: { name: "ops", password: "pässword", domain } } },
      scope: { project: { name: "shop", domain } },
    });
  });

  it("gives an application credential no scope", async () => {
    const credential = { OS_APPLICATION_CREDENTIAL_ID: "i", OS_APPLICATION_CREDENTIAL_SECRET: "s" };
    const { login } = await load({}, {}, { ...VARIABLES, ...credential, OS_AUTH_TYPE: "v3applicationcredential" });
    expect(login.auth).toEqual({
      identity: { methods: ["application_credential"], application_credential: { id: "i", secret: "s" } },
    });
  });

  it("is refused with every fault, spelt as the user would", async () => {
    const env = { OS_AUTH_URL: "keystone:5000", OS_CACERT: "none.pem", OS_INTERFACE: "pubic", OS_INSECURE: "maybe" };
    expect(((await load({}, {}, env).catch(pathsOf)) as string[]).sort()).toEqual(
      ["AUTH_URL", "CACERT", "INSECURE", "INTERFACE", "PASSWORD", "PROJECT_NAME", "USERNAME"].map((key) => `OS_${key}`),
    );
    await expect(load({}, {}, { ...VARIABLES, OS_AUTH_TYPE: "v3oidcpassword" })).rejects.toThrow("OS_AUTH_TYPE: Only");
  });
});

describe("clouds.yaml as editors save it", () => {
  it.each<[string, string | Buffer]>([
    ["with Windows line ends", PLAIN.replaceAll("\n", "\r\n")],
    ["with old Mac line ends", PLAIN.replaceAll("\n", "\r")],
    ["with a byte order mark", `\ufeff${PLAIN}`],
    ["as UTF-16", Buffer.from(`\ufeff${PLAIN}`, "utf16le")],
    ["as big-endian UTF-16", Buffer.from(`\ufeff${PLAIN}`, "utf16le").swap16()],
    ["between document markers", `---\n${PLAIN}---\n`],
    ["with a merge key", `x: &base\n${entry("prod")}clouds:\n  <<: *base\n`],
  ])("is read %s", async (_, content) => {
    expect(await load({ "clouds.yaml": content })).toEqual(await load({ "clouds.yaml": PLAIN }));
  });

  it.each(["007", "1e3", "0x10", "no", "1_000", "2024-01-02"])("keeps the password %s as typed", async (password) => {
    expect((await load({ "clouds.yaml": `clouds:\n${entry("prod", password)}` })).login.secret).toBe(password);
  });

  it.each<[string, string | Buffer, string]>([
    ["in a legacy encoding", Buffer.from(PLAIN.replace("word", "hunter2"), "latin1"), "not UTF-8"],
    ["with an open quote", `clouds:\n${entry("prod", '"hunter2')}`, "not valid YAML at line"],
    ["with a password that reads as a tag", `clouds:\n${entry("prod", "!hunter2")}`, "at line 7"],
    ["with a password that reads as an alias", `clouds:\n${entry("prod", "*hunter2")}`, "quote values"],
    ["with a repeated cloud", `${PLAIN}${entry("prod", "hunter2")}`, "duplicate key"],
    ["with tabs", PLAIN.replace("    region", "\tregion"), "tab as indent"],
    ["with a no-break space after a key", PLAIN.replace("name: one", "name:\u00a0one"), "not valid YAML at line 3"],
    ["inside a Markdown fence", `\`\`\`yaml\n${PLAIN}\`\`\`\n`, "not valid YAML at line 1"],
    ["with a stray character in a value", `${PLAIN}    interface: internal.\n`, "interface: Expected public"],
    ["with two documents", `${PLAIN}---\n${PLAIN}`, "several YAML documents"],
    ["when it is empty", "", "lists no cloud"],
  ])("is refused %s, without its secret", async (_, content, message) => {
    const error = await load({ "clouds.yaml": content }).catch((thrown: unknown) => thrown);
    expect(error).toMatchObject({ code: "invalid-input", message: expect.stringContaining(message) });
    expect(inspect(error)).not.toContain("hunter2");
  });
});

it("checks its options at once, all together", () => {
  const options = { clod: "prod", concurrency: 0, pollInterval: "0s", auth: { auth_url: "https://a.example.com" } };
  let paths: string[] = [];
  try {
    openstack(options);
  } catch (error) {
    paths = pathsOf(error).sort();
  }
  expect(paths).toEqual(["auth.password", "auth.project_name", "auth.username", "clod", "concurrency", "pollInterval"]);
  expect(() => openstack({ ssh: {} })).toThrow("no effect without via");
});

describe("a Keystone for each region", () => {
  const login = 'username: ops, password: "{region_name}", project_name: shop';
  const file = `clouds:
  listed:
    auth: &login { ${login} }
    regions:
      - { name: North 1, values: { auth: { auth_url: "https://north.example.com" } } }
      - { name: south, values: { auth: { auth_url: "https://south.example.com" } } }
  patterned:
    auth: { <<: *login, auth_url: "https://{region_name}.example.com" }
`;

  it.each(["listed", "patterned"])("is the chosen region's when it is %s", async (cloud) => {
    const { login } = await load({ "clouds.yaml": file }, { cloud, region: "south" });
    expect([login.url, login.secret]).toEqual(["https://south.example.com/v3", "{region_name}"]);
  });

  it("needs a region to fill in", async () => {
    expect(await load({ "clouds.yaml": file }, { cloud: "patterned" }).catch(pathsOf)).toEqual(["region_name"]);
  });
});
