// Keeps the layers of docs/architecture.md: each imports only those below it, and no files form a cycle.
import { readdirSync, readFileSync } from "node:fs";
import { posix } from "node:path";
import ts from "typescript";
import entries from "../entries.json" with { type: "json" };

interface Import {
  target: string;
  kind: "value" | "type" | "on demand";
}

const CONTRACT = /^drivers\/[^/]+$/;
const PLATFORM = /^drivers\/(libvirt|proxmox|openstack)\//;
const HEAVY_STORE = /^identity\/stores\/(s3|postgres)\//;
const BUDGET = /^rollout\/(budget|policy|policy-schema)\.ts$/;

/** What each layer may import, beside itself and `base`. `lazily` allows only types and `import()`. */
const LAYERS: Record<string, { always?: RegExp[]; lazily?: RegExp[] }> = {
  base: {},
  model: { always: [BUDGET] },
  placement: {},
  rollout: {},
  identity: {},
  ssh: {},
  images: { always: [/^model\//], lazily: [CONTRACT] },
  drivers: { always: [/^(model|ssh)\//] },
  plan: { always: [/^(model|placement)\//, BUDGET, CONTRACT], lazily: [/^identity\/pools\/types\.ts$/] },
  cluster: { always: [/^(model|placement|rollout|identity|plan)\//, CONTRACT], lazily: [/^(ssh|images)\//] },
  report: { always: [/^(model|plan)\//], lazily: [/^cluster\//] },
  embed: {
    always: [/^(model|plan|cluster|identity|rollout|placement)\//, CONTRACT],
    lazily: [PLATFORM, HEAVY_STORE, /^(ssh|testing)\//],
  },
  testing: { always: [/^(model|identity|cluster)\//, CONTRACT], lazily: [/^plan\//] },
};
const NOT_IN_ROOT =
  /^(ssh2|undici|yaml|pg|fast-xml-parser|proxmox-api|@|node:(https?|tls)$|ssh\/|testing\/|drivers\/\w+\/)/;

function importsOf(file: string): Import[] {
  const found: Import[] = [];
  const add = (specifier: ts.Node | undefined, kind: Import["kind"]): void => {
    if (!specifier || !ts.isStringLiteral(specifier)) return;
    const { text } = specifier;
    found.push({
      target: text.startsWith(".") ? posix.join(posix.dirname(file), text).replace(/\.js$/, ".ts") : text,
      kind,
    });
  };
  const visit = (node: ts.Node): void => {
    if (ts.isImportDeclaration(node)) add(node.moduleSpecifier, node.importClause?.isTypeOnly ? "type" : "value");
    else if (ts.isExportDeclaration(node)) add(node.moduleSpecifier, node.isTypeOnly ? "type" : "value");
    else if (ts.isCallExpression(node) && node.expression.kind === ts.SyntaxKind.ImportKeyword)
      add(node.arguments[0], "on demand");
    ts.forEachChild(node, visit);
  };
  visit(ts.createSourceFile(file, readFileSync(`src/${file}`, "utf8"), ts.ScriptTarget.Latest));
  return found;
}

const files = readdirSync("src", { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
const graph = new Map(files.map((file) => [file, importsOf(file)]));
const layerOf = (file: string): string => file.split("/")[0] ?? "";
const faults: string[] = [];

function isAllowed(file: string, { target, kind }: Import): boolean {
  if (layerOf(file) === "cli" || layerOf(target) === "cli") return layerOf(file) === layerOf(target);
  if (PLATFORM.test(target) && layerOf(file) === "drivers")
    return PLATFORM.exec(file)?.[1] === PLATFORM.exec(target)?.[1];
  if (file === "index.ts" || [layerOf(file), "base"].includes(layerOf(target))) return true;
  const { always = [], lazily = [] } = LAYERS[layerOf(file)] ?? {};
  if (HEAVY_STORE.test(target) && kind === "value") return false;
  return [...always, ...(kind === "value" ? [] : lazily)].some((pattern) => pattern.test(target));
}

for (const [file, imports] of graph) {
  for (const it of imports)
    if (graph.has(it.target) && !isAllowed(file, it)) faults.push(`${file} may not import ${it.target}`);
}

// The command is a client like any other: it names the public entries, and the library knows nothing of it.
const PUBLIC = Object.keys(entries).map((name) => (name === "index" ? "drover" : `drover/${name}`));
for (const [file, imports] of graph) {
  for (const { target } of imports.filter((it) => /^(commander|drover)(\/|$)/.test(it.target))) {
    if (layerOf(file) !== "cli" || !["commander", ...PUBLIC].includes(target))
      faults.push(`${file} may not import ${target}`);
  }
}

const licensed = files.filter((file) => graph.get(file)?.some(({ target }) => target === "proxmox-api"));
if (licensed.length > 1)
  faults.push(`proxmox-api is GPL, so only one file may import it, not ${licensed.join(" and ")}`);

const finished = new Set<string>();
function findCycles(file: string, path: string[]): void {
  if (path.includes(file)) faults.push(`a cycle: ${[...path.slice(path.indexOf(file)), file].join(" → ")}`);
  if (path.includes(file) || finished.has(file)) return;
  for (const { target } of graph.get(file) ?? []) findCycles(target, [...path, file]);
  finished.add(file);
}
for (const file of files) findCycles(file, []);

const loaded = new Set(["index.ts"]);
for (const file of loaded) {
  for (const { target } of graph.get(file)?.filter(({ kind }) => kind === "value") ?? []) {
    if (NOT_IN_ROOT.test(target) || HEAVY_STORE.test(target))
      faults.push(`the root entry loads ${target}, through ${file}`);
    else loaded.add(target);
  }
}

console.log(faults.length > 0 ? faults.join("\n") : `The imports of ${files.length} files keep to their layers.`);
process.exitCode = faults.length > 0 ? 1 : 0;
