import type { MethodDefinition } from "@grpc/grpc-js";
import protobuf from "protobufjs";

// The part of Terraform's plugin protocol 6 that this provider speaks. Only the field numbers have to match.
const { root } = protobuf.parse(`
  syntax = "proto3";
  message Empty {}
  message Value { bytes msgpack = 1; bytes json = 2; }
  message RawState { bytes json = 1; }
  message Step { string attribute = 1; }
  message Path { repeated Step steps = 1; }
  message Diagnostic { int32 severity = 1; string summary = 2; string detail = 3; }
  message Attribute {
    string name = 1; bytes type = 2; string description = 3;
    bool required = 4; bool optional = 5; bool computed = 6; bool sensitive = 7;
  }
  message Block { repeated Attribute attributes = 2; string description = 4; }
  message Schema { int64 version = 1; Block block = 2; }

  message Capabilities { bool plansDestroy = 1; }
  message Schemas {
    Schema provider = 1; map<string, Schema> resources = 2;
    Capabilities capabilities = 6; map<string, Schema> ephemerals = 8;
  }
  message Diagnostics { repeated Diagnostic diagnostics = 1; }
  message ProviderConfig { Value config = 1; }
  message Configure { Value config = 2; }
  message Config { string type = 1; Value config = 2; }
  message Upgrade { string type = 1; RawState raw = 3; }
  message Read { string type = 1; Value state = 2; }
  message State { Value state = 1; repeated Diagnostic diagnostics = 2; }
  message Change { string type = 1; Value prior = 2; Value next = 3; bytes memo = 5; }
  message Planned { Value state = 1; repeated Path replace = 2; bytes memo = 3; repeated Diagnostic diagnostics = 4; }
  message Applied { Value state = 1; repeated Diagnostic diagnostics = 3; }
  message Opened { repeated Diagnostic diagnostics = 1; Value result = 3; bytes handle = 4; }
  message Close { bytes handle = 2; }
`);

/** A value on the wire. */
export interface Value {
  msgpack?: Uint8Array;
  json?: Uint8Array;
}

/** The fields of all requests. Each method reads those that its message has. */
export interface Request {
  type: string;
  config: Value;
  state: Value;
  prior: Value;
  /** The proposed state when planning, and the planned state when applying. */
  next: Value;
  /** What the protocol calls private data: the plan hands it to the apply. */
  memo: Uint8Array;
  raw: { json: Uint8Array };
  handle: Uint8Array;
}

export interface Diagnostic {
  severity: typeof ERROR | typeof WARNING;
  summary: string;
  detail: string;
}

export const ERROR = 1;
export const WARNING = 2;

const MESSAGES = {
  GetProviderSchema: ["Empty", "Schemas"],
  ValidateProviderConfig: ["ProviderConfig", "State"],
  ConfigureProvider: ["Configure", "Diagnostics"],
  ValidateResourceConfig: ["Config", "Diagnostics"],
  UpgradeResourceState: ["Upgrade", "State"],
  ReadResource: ["Read", "State"],
  PlanResourceChange: ["Change", "Planned"],
  ApplyResourceChange: ["Change", "Applied"],
  ImportResourceState: ["Empty", "State"],
  ValidateEphemeralResourceConfig: ["Config", "Diagnostics"],
  OpenEphemeralResource: ["Config", "Opened"],
  CloseEphemeralResource: ["Close", "Diagnostics"],
  StopProvider: ["Empty", "Empty"],
} as const;

export type Method = keyof typeof MESSAGES;

function define(path: string, request: string, response: string): MethodDefinition<object, object> {
  const write = (name: string) => (message: object) => Buffer.from(root.lookupType(name).encode(message).finish());
  const read = (name: string) => (bytes: Buffer) => root.lookupType(name).decode(bytes);
  return {
    path,
    requestStream: false,
    responseStream: false,
    requestSerialize: write(request),
    requestDeserialize: read(request),
    responseSerialize: write(response),
    responseDeserialize: read(response),
  };
}

export const providerService = Object.fromEntries(
  Object.entries(MESSAGES).map(([name, [request, response]]) => [
    name,
    define(`/tfplugin6.Provider/${name}`, request, response),
  ]),
);

export const controllerService = { Shutdown: define("/plugin.GRPCController/Shutdown", "Empty", "Empty") };
