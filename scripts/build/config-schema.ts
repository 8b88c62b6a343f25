import ts from "typescript";
import { programOf } from "../checks/project.js";

const SHAPE_FILE = "scripts/build/config-shape.ts";

const secret = {
  type: "object",
  description: "Text that is read from the environment or from a file.",
  properties: { env: { type: "string" }, file: { type: "string" } },
  additionalProperties: false,
  minProperties: 1,
  maxProperties: 1,
};

/** The schema of `drover.yaml`. It comes from the public option types, so editors show their doc comments. */
export function configJsonSchema(): object {
  const program = programOf([SHAPE_FILE], new Map());
  const checker = program.getTypeChecker();

  function objectSchema(type: ts.Type): object {
    const fields = type.getProperties();
    const properties = fields.map((field) => {
      const description = ts.displayPartsToString(field.getDocumentationComment(checker)) || undefined;
      return [field.name, { description, ...schemaOf(checker.getTypeOfSymbol(field)) }];
    });
    const others = type.getStringIndexType();
    return {
      type: "object",
      properties: Object.fromEntries(properties),
      required: fields.filter(({ flags }) => !(flags & ts.SymbolFlags.Optional)).map(({ name }) => name),
      additionalProperties: others ? schemaOf(others) : false,
    };
  }

  function schemaOf(type: ts.Type): object {
    if (type.flags & ts.TypeFlags.Unknown) return {};
    if (type.flags & ts.TypeFlags.String) return { $ref: "#/definitions/text" };
    if (type.flags & ts.TypeFlags.Number) return { type: "number" };
    if (type.flags & ts.TypeFlags.BooleanLiteral) return { const: checker.typeToString(type) === "true" };
    if (type.isStringLiteral()) return { const: type.value };
    if (type.isUnion()) {
      const forms = type.types.filter(isJson).map(schemaOf);
      return forms.length === 1 ? { ...forms[0] } : { anyOf: forms };
    }
    const item = checker.isArrayLikeType(type) && type.getNumberIndexType();
    return item ? { type: "array", items: schemaOf(item) } : objectSchema(type);
  }

  const isFunction = (type: ts.Type): boolean => checker.getNonNullableType(type).getCallSignatures().length > 0;
  const isJson = (type: ts.Type): boolean =>
    !(type.flags & ts.TypeFlags.Undefined) &&
    !isFunction(type) &&
    !(
      type.flags & ts.TypeFlags.Object &&
      !checker.isArrayLikeType(type) &&
      type.getProperties().some((field) => isFunction(checker.getTypeOfSymbol(field)))
    );

  const shape = program.getSourceFile(SHAPE_FILE)?.statements.findLast(ts.isInterfaceDeclaration) as ts.Node;
  return {
    $schema: "http://json-schema.org/draft-07/schema#",
    title: "Drover configuration",
    definitions: { text: { anyOf: [{ type: "string" }, secret] } },
    ...schemaOf(checker.getTypeAtLocation(shape)),
    patternProperties: { "^x-": { description: "Ignored, so that it can hold anchors." } },
  };
}
