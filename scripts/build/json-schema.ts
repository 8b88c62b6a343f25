import { readFileSync } from "node:fs";
import ts from "typescript";
import * as z from "zod/mini";
import { FLEET_FIELDS, GROUP_FIELDS, NESTED } from "../../src/embed/yaml/kinds.js";
import { fleetSchema, groupShape, vmSchema } from "../../src/model/fleet-schema.js";

interface Node {
  [keyword: string]: unknown;
  properties?: Record<string, Node>;
  anyOf?: Node[];
  items?: Node;
}

/** A field of a public interface: its doc comment, and the words of its type. */
interface Field {
  comment: string | undefined;
  types: string[];
}

const TYPE_FILES = ["../../src/model/fleet.ts", "../../src/model/probes.ts", "../../src/rollout/policy.ts"];
const UNITS: Record<string, Node> = {
  Size: { pattern: "^\\s*\\d+(\\.\\d+)?\\s*[KMGTPkmgtp]([Ii][Bb]?)?\\s*$", examples: ["512MiB", "4GiB"] },
  Duration: { pattern: "^\\s*(\\d+(\\.\\d+)?\\s*(ms|min|s|m|h|d)\\s*)+$", examples: ["90s", "5m"] },
};

const statements = TYPE_FILES.flatMap((file) => {
  const text = readFileSync(new URL(file, import.meta.url), "utf8");
  return [...ts.createSourceFile(file, text, ts.ScriptTarget.Latest, true).statements];
});
const interfaces = new Map(statements.filter(ts.isInterfaceDeclaration).map((it) => [it.name.text, it]));
const aliases = new Map(statements.filter(ts.isTypeAliasDeclaration).map((it) => [it.name.text, it.type]));

/** The names in a type, such as those in `Omit<VmSpec, "name">`, and in the aliases among them. */
const namesIn = (type: ts.Node | undefined): string[] =>
  [...(type?.getText().match(/\w+/g) ?? [])].flatMap((name) => [name, ...namesIn(aliases.get(name))]);

function fieldOf(typeName: string, name: string): Field | undefined {
  const declaration = interfaces.get(typeName);
  const member = declaration?.members.filter(ts.isPropertySignature).find((it) => it.name.getText() === name);
  if (!member)
    return namesIn(declaration?.heritageClauses?.[0])
      .map((parent) => fieldOf(parent, name))
      .find(Boolean);
  const comment = ts.getTextOfJSDocComment(ts.getJSDocCommentsAndTags(member).find(ts.isJSDoc)?.comment);
  return { comment, types: namesIn(member.type) };
}

// A function has no JSON form, and comes out as a schema that allows anything.
const isFunction = (node: Node): boolean => Object.keys(node).length === 0;

/** Gives editors the doc comments of the interfaces in `types`, and drops the fields that a file cannot hold. */
function annotate(node: Node, types: string[]): Node {
  if (node.anyOf)
    return { ...node, anyOf: node.anyOf.filter((it) => !isFunction(it)).map((it) => annotate(it, types)) };
  if (node.items) return { ...node, items: annotate(node.items, types) };
  if ([node.type].flat().includes("string")) return Object.assign({}, node, ...types.map((type) => UNITS[type]));
  if (!node.properties) return node;
  const properties = Object.entries(node.properties)
    .filter(([, property]) => !isFunction(property))
    .map(([name, property]) => {
      const field = types.map((type) => fieldOf(type, name)).find(Boolean);
      return [name, { description: field?.comment, ...annotate(property, field?.types ?? []) }];
    });
  return { ...node, properties: Object.fromEntries(properties) };
}

const path = { type: "string", minLength: 1 };
const base = {
  description: "The files that this is merged over, relative to this file.",
  anyOf: [path, { type: "array", items: path }],
};

/** Lets a document, and the groups and VMs inside it, name base files. */
function withBases(node: Node, kind: string): Node {
  if (node.items) return { ...node, items: withBases(node.items, kind) };
  const nested = Object.entries(NESTED[kind] ?? {}).map(([field, inner]) => [
    field,
    withBases(node.properties?.[field] ?? {}, inner),
  ]);
  return { ...node, properties: { ...node.properties, ...Object.fromEntries(nested), base } };
}

// Nothing is required of one document, since its name may come from a base file or from loadFleet's options.
function documentSchema(schema: z.ZodMiniType, typeName: string, kind: string): Node {
  const generated = z.toJSONSchema(schema, { target: "draft-7", io: "input", unrepresentable: "any" });
  const { properties } = withBases(annotate(generated as Node, [typeName]), kind);
  return {
    type: "object",
    properties: { ...properties, $schema: { type: "string" } },
    patternProperties: { "^x-": { description: "Ignored, so that it can hold anchors." } },
    additionalProperties: false,
  };
}

/** The schema of one document of a fleet file: a fleet, a group, a VM, or a list of groups and VMs. */
export function fleetJsonSchema(): Node {
  const choose = (fields: string[], kind: string, otherwise: Node): Node => ({
    if: { type: "object", anyOf: fields.map((field) => ({ required: [field] })) },
    // biome-ignore lint/suspicious/noThenProperty: a keyword of JSON Schema
    then: { $ref: `#/definitions/${kind}` },
    else: otherwise,
  });
  const vm = { $ref: "#/definitions/vm" };
  const list = { type: "array", items: choose(GROUP_FIELDS, "group", vm) };
  return {
    $schema: "http://json-schema.org/draft-07/schema#",
    title: "Drover fleet file",
    definitions: {
      fleet: documentSchema(fleetSchema, "Fleet", "fleet"),
      group: documentSchema(z.strictObject(groupShape), "GroupSpec", "group"),
      vm: documentSchema(vmSchema, "VmSpec", "vm"),
    },
    ...choose(GROUP_FIELDS, "group", choose(FLEET_FIELDS, "fleet", { anyOf: [vm, list] })),
  };
}
