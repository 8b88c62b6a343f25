import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { beforeAll, describe, expect, it } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import manifest from "../../../package.json" with { type: "json" };
import entries from "../../../scripts/entries.json" with { type: "json" };
import { installFromCondaForge } from "../../lab/install.js";
import { FORMATS, fixture, installIn, output, TARBALL, WORK } from "./installs.js";
import { expectMainJobToRun } from "./main-job.js";

let folder: string;
const inDist = (name = ""): string => join(folder, "node_modules/drover/dist", name);
const tool = (name: string): string => resolve("node_modules/.bin", name);

beforeAll(async () => {
  folder = await installIn("from-tarball", [TARBALL]);
});

describe("the tarball, installed without any optional peer", () => {
  it.each(FORMATS)("runs its main job as .%s", (format) => expectMainJobToRun(folder, format));

  it("has the same exports in both formats, for every entry point that needs no peer", async () => {
    const names = Object.keys(entries).filter((name) => name !== "pulumi");
    const script = `for (const name of ${JSON.stringify(names)}) {
      const entry = name === "index" ? "drover" : "drover/" + name;
      import(entry).then((it) => console.log(JSON.stringify([Object.keys(it), Object.keys(require(entry)).sort()])));
    }`;
    const lines = (await output(folder, "node", ["-e", script])).trim().split("\n");
    expect(lines).toHaveLength(names.length);
    for (const [imported, required] of lines.map((line) => JSON.parse(line))) {
      expect(imported).not.toEqual([]);
      expect(required).toEqual(imported);
    }
  });

  it("loads no SSH, HTTP, XML or YAML library with the root entry", async () => {
    const loaded = await output(folder, "node", ["-p", 'require("drover"); Object.keys(require.cache).join("\\n")']);
    expect(loaded).toContain("dist/index.cjs");
    expect(loaded).not.toMatch(/node_modules\/(ssh2|undici|fast-xml-parser|yaml)\//);
  });

  it("carries the licence of each package in its bundle", () => {
    const notices = readFileSync(inDist("THIRD-PARTY-NOTICES.txt"), "utf8");
    for (const file of [
      "zod/LICENSE",
      "p-limit/license",
      "yocto-queue/license",
      "eventemitter3/LICENSE",
      "ipaddr.js/LICENSE",
      "commander/LICENSE",
    ]) {
      expect(notices).toContain(readFileSync(join("node_modules", file), "utf8").trim());
    }
  });

  it("installs none of the packages that it bundles", () => {
    const bundled = readFileSync(inDist("THIRD-PARTY-NOTICES.txt"), "utf8").matchAll(/^-{80}\n(\S+) /gm);
    const names = [...bundled].map(([, name]) => name!);
    expect(names).toContain("ipaddr.js");
    expect(readdirSync(join(folder, "node_modules")).filter((name) => names.includes(name))).toEqual([]);
  });

  it("runs its main job on the oldest Node that it allows, which every package that it installs allows too", async () => {
    const version = manifest.engines.node.replace(">=", "");
    const node = await installFromCondaForge(join(tmpdir(), `drover-node-${version}`), "node", [`nodejs=${version}`]);
    await expectMainJobToRun(folder, "mjs", node);
    const strictly = ["install", "--dry-run", "--offline", "--engine-strict"];
    await output(folder, "npm", strictly, { PATH: `${dirname(node)}:${process.env.PATH}` });
  });

  it("has declarations that import nothing that is bundled", () => {
    const declarations = readdirSync(inDist()).filter((name) => /\.d\.c?ts$/.test(name));
    expect(declarations).toContain("index.d.cts");
    for (const name of declarations)
      expect(readFileSync(inDist(name), "utf8"), name).not.toMatch(/['"](zod|p-limit|eventemitter3|ipaddr)/);
  });

  it.each([
    ["node16", "node16", ["types.mts", "types.cts"]],
    ["node10", "commonjs", ["types.ts"]],
  ])("type-checks under %s resolution, escape hatches included", async (resolution, module, files) => {
    for (const file of files) writeFileSync(join(folder, file), fixture("types.ts"));
    const types = ["--typeRoots", resolve("node_modules/@types"), "--types", "node"];
    const options = [
      "--noEmit",
      "--strict",
      "--target",
      "es2022",
      "--module",
      module,
      "--moduleResolution",
      resolution,
    ];
    expect(await output(folder, tool("tsc"), [...options, ...types, ...files])).toBe("");
  });

  it("has the command and the manual, and the command's schema line leads to the schema", async () => {
    expect(await output(folder, "npx", ["--no", "--", "drover", "--version"])).toBe(`${manifest.version}\n`);
    await output(folder, "npx", ["--no", "drover", "init", "--config", "ops/drover.yaml"]);
    const [, schema] = /\$schema=(.*)/.exec(readFileSync(join(folder, "ops/drover.yaml"), "utf8"))!;
    expect(resolve(folder, "ops", schema!)).toBe(inDist("config.schema.json"));
    expect(readdirSync(inDist("../docs"))).toEqual(readdirSync("docs"));
  });

  it("passes publint", async () => {
    expect(await output(WORK, tool("publint"), ["run", TARBALL, "--strict"])).not.toMatch(/Errors|Warnings/);
  });

  it("passes attw", async () => {
    const args = [
      TARBALL,
      "--no-definitely-typed",
      "--exclude-entrypoints",
      "fleet.schema.json",
      "config.schema.json",
      "--format",
      "json",
    ];
    expect(JSON.parse(await output(WORK, tool("attw"), args)).analysis.problems).toEqual([]);
  });
});

describe("the JSON Schemas, as Python's jsonschema reads them", () => {
  const SCRIPT = `import json, sys, jsonschema
schema = json.load(open(sys.argv[1]))
jsonschema.Draft7Validator.check_schema(schema)
print(json.dumps([jsonschema.Draft7Validator(schema).is_valid(it) for it in json.loads(sys.argv[2])]))`;

  async function verdicts(documents: unknown[], kind = "fleet"): Promise<boolean[]> {
    const schema = (await output(folder, "node", ["-p", `require.resolve("drover/${kind}.schema.json")`])).trim();
    return JSON.parse(await output(folder, "/usr/bin/python3", ["-c", SCRIPT, schema, JSON.stringify(documents)]));
  }

  it("accepts fleets, VMs and base files", async () => {
    const examples = ["bases/debian.yaml", "vms/database.yaml", "vms/web.yaml"].flatMap((file) =>
      parseAllDocuments(readFileSync(join("examples/pulumi-proxmox", file), "utf8")).map((it) => it.toJS()),
    );
    const rollout = { minAvailable: "50%", healthTimeout: "1h30m", health: { tcp: { port: 22 } } };
    const fleet = { name: "shop", "x-any": 1, groups: [{ name: "web", count: 2, vm: { memory: "4 Gi" }, rollout }] };
    const documents = [...examples, examples, fleet, { name: "db", tags: null }];
    expect(await verdicts(documents)).toEqual(documents.map(() => true));
  });

  it("refuses what loadFleet refuses", async () => {
    const documents = [
      { name: "db", memroy: "4GiB" },
      { name: "db", memory: "4GB" },
      { name: "shop", groups: [{ name: "web", count: -1 }] },
      { name: "shop", rollout: { before: "drain.sh" } },
      { name: "shop", rollout: { health: "curl" } },
    ];
    expect(await verdicts(documents)).toEqual(documents.map(() => false));
  });

  it("accepts each configuration that init writes or the manual shows, and refuses a misspelt option", async () => {
    const texts = ["command", "tutorial"].map(
      (page) => /```yaml\n(.*?)```/s.exec(readFileSync(`docs/${page}.md`, "utf8"))![1]!,
    );
    for (const driver of ["libvirt", "proxmox", "openstack"]) {
      await output(folder, "npx", ["--no", "drover", "init", "one", "--driver", driver, "--config", `${driver}.yaml`]);
      texts.push(readFileSync(join(folder, `${driver}.yaml`), "utf8"));
    }
    const faulty = ["endpoints:", "hosts:", "path:"].map((field, index) => texts[index]!.replace(field, `x${field}`));
    const documents = [...texts, ...faulty].map((text) => parse(text));
    expect(await verdicts(documents, "config")).toEqual([...texts.map(() => true), ...faulty.map(() => false)]);
  });

  it("describes fields with their doc comments", () => {
    const { fleet } = JSON.parse(readFileSync(inDist("fleet.schema.json"), "utf8")).definitions;
    const { minAvailable, health } = fleet.properties.groups.items.properties.rollout.properties;
    expect(minAvailable.description).toMatch(/available/);
    expect(JSON.stringify(health)).toMatch(/"cloudInit":\{"description"/);
  });
});
