import { randomUUID } from "node:crypto";
import { UNKNOWN } from "drover/resource";
import { type Diagnostic, ERROR, type Method, type Request, type Value, WARNING } from "./messages.js";
import { type Block, type Context, PartialUpdate, type Provider, type Resource, type Terms } from "./provider.js";
import { fulfil, NOTHING, readBlock, type Values, withComputed } from "./values.js";

/** Fills in `reply`. What it holds when the handler throws is sent with the error. */
type Handler = (request: Request, reply: Record<string, unknown>, context: Context) => void | Promise<void>;

function toSchema({ description, attributes }: Block): object {
  const list = Object.entries(attributes).map(([name, { type, is, ...rest }]) => ({
    name,
    type: Buffer.from(JSON.stringify(type)),
    [is]: true,
    ...rest,
  }));
  return { block: { description, attributes: list } };
}

const toSchemas = (blocks: Record<string, Block>): object =>
  Object.fromEntries(Object.entries(blocks).map(([name, block]) => [name, toSchema(block)]));

function toDiagnostic(severity: Diagnostic["severity"], message: string): Diagnostic {
  const [summary = "", ...detail] = message.split("\n");
  return { severity, summary, detail: detail.join("\n") };
}

function named<T>(types: Record<string, T>, name: string): T {
  const found = types[name];
  if (!found) throw new Error(`This provider has no resource of type ${name}.`);
  return found;
}

const read = (value: Value, block: Block): Values => readBlock(value, block.attributes) ?? {};

function mapComputed({ attributes }: Block, valueFor: (name: string) => unknown): Values {
  const names = Object.keys(attributes).filter((name) => attributes[name]?.is === "computed");
  return Object.fromEntries(names.map((name) => [name, valueFor(name)]));
}

/** What one call hands on to the next for the same resource. */
interface Memo {
  prior?: Values | null;
  change?: Terms;
  deletion?: Terms;
}

const memoOf = ({ memo }: Request): Memo => (memo.length > 0 ? JSON.parse(Buffer.from(memo).toString()) : {});

async function planChange(resource: Resource, ...[request, reply, context]: Parameters<Handler>): Promise<void> {
  const prior = readBlock(request.prior, resource.attributes);
  const config = readBlock(request.next, resource.attributes);
  // To plan a replacement, Terraform asks a second time with no prior state and with the first call's memo.
  const replaced = prior ? null : memoOf(request).prior;
  const deleted = config ? replaced : prior;
  const memo: Memo = { prior };
  reply.state = request.next;
  if (deleted) memo.deletion = await resource.planDelete?.(deleted, context);
  if (config && replaced && resource.planDelete) {
    // What the create does cannot be planned before the delete has run.
    reply.state = withComputed(
      request.next,
      mapComputed(resource, () => UNKNOWN),
    );
  } else if (config) {
    const { computed, replace = [], terms } = await resource.plan(prior, config, context);
    reply.state = withComputed(request.next, computed);
    reply.replace = replace.map((attribute) => ({ steps: [{ attribute }] }));
    memo.change = terms;
  }
  reply.memo = Buffer.from(JSON.stringify(memo));
}

async function applyChange(resource: Resource, ...[request, reply, context]: Parameters<Handler>): Promise<void> {
  const prior = readBlock(request.prior, resource.attributes);
  const planned = readBlock(request.next, resource.attributes);
  const { change, deletion } = memoOf(request);
  // A failed create returns no state: Terraform would taint it, and the next apply would destroy what was built.
  reply.state = request.prior;
  if (!planned) {
    if (prior) await resource.delete(prior, { ...context, ...deletion });
    reply.state = NOTHING;
    return;
  }
  try {
    const bound = { ...context, ...change };
    const computed = await (prior ? resource.update(prior, planned, bound) : resource.create(planned, bound));
    reply.state = withComputed(
      request.next,
      mapComputed(resource, (name) => fulfil(planned[name], computed[name])),
    );
  } catch (error) {
    if (error instanceof PartialUpdate)
      reply.state = withComputed(
        request.next,
        mapComputed(resource, (name) => error.computed[name] ?? null),
      );
    throw error;
  }
}

/** Answers Terraform's calls for `provider`. It never rejects: errors and warnings go back as diagnostics. */
export function createHandlers(provider: Provider): (method: Method, request: Request) => Promise<object> {
  const { resources, ephemerals } = provider;
  const stop = new AbortController();
  const closers = new Map<string, () => Promise<void>>();
  let settings: Values = {};

  const handlers: Record<Method, Handler> = {
    GetProviderSchema(_, reply) {
      reply.provider = toSchema(provider);
      reply.capabilities = { plansDestroy: true };
      reply.resources = toSchemas(resources);
      reply.ephemerals = toSchemas(ephemerals);
    },
    // A configuration that only opens tunnels needs no cluster, so the resources check the one that they use.
    ValidateProviderConfig() {},
    ConfigureProvider({ config }) {
      settings = read(config, provider);
    },
    ValidateResourceConfig({ type, config }) {
      const resource = named(resources, type);
      resource.validate(read(config, resource));
    },
    UpgradeResourceState({ raw }, reply) {
      reply.state = { json: raw.json };
    },
    async ReadResource({ type, state }, reply, context) {
      const resource = named(resources, type);
      reply.state = state;
      const computed = await resource.read(read(state, resource), context);
      reply.state = computed ? withComputed(state, computed) : NOTHING;
    },
    PlanResourceChange: (request, reply, context) =>
      planChange(named(resources, request.type), request, reply, context),
    ApplyResourceChange: (request, reply, context) =>
      applyChange(named(resources, request.type), request, reply, context),
    ImportResourceState() {
      throw new Error("Nothing needs importing.\nApply the resource: it takes over what exists under its name or key.");
    },
    // Opening a tunnel checks its options, once they are all known.
    ValidateEphemeralResourceConfig() {},
    async OpenEphemeralResource({ type, config }, reply, context) {
      const ephemeral = named(ephemerals, type);
      const { computed, close } = await ephemeral.open(read(config, ephemeral), context);
      const handle = randomUUID();
      closers.set(handle, close);
      reply.result = withComputed(config, computed);
      reply.handle = Buffer.from(handle);
    },
    async CloseEphemeralResource(request) {
      const handle = Buffer.from(request.handle).toString();
      await closers.get(handle)?.();
      closers.delete(handle);
    },
    StopProvider() {
      stop.abort();
    },
  };

  return async (method, request) => {
    const diagnostics: Diagnostic[] = [];
    const reply = { diagnostics };
    const warn = (message: string): void => void diagnostics.push(toDiagnostic(WARNING, message));
    try {
      await handlers[method](request, reply, {
        ...provider.contextFor(settings),
        provider: settings,
        signal: stop.signal,
        warn,
      });
    } catch (error) {
      diagnostics.push(toDiagnostic(ERROR, error instanceof Error ? error.message : String(error)));
    }
    return reply;
  };
}
