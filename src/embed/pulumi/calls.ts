import type { dynamic } from "@pulumi/pulumi";
import { DroverError, messageOf } from "../../base/errors.js";
import { allocationResource } from "../resource/allocation.js";
import { fleetResource, UnfinishedError } from "../resource/fleet.js";
import type { Lifecycle, ResourceContext, ResourceState } from "../resource/lifecycle.js";

type Properties = Record<string, unknown>;
type AnyLifecycle = Lifecycle<Properties, Properties & ResourceState>;
type Saved = Properties & ResourceState;

const LIFECYCLES: Record<string, unknown> = { fleet: fleetResource, allocation: allocationResource };

/** Pulumi's own properties start with `__`, and an output that is not known yet may arrive as `null`. */
const inputsOf = (properties: Properties): Properties =>
  Object.fromEntries(Object.entries(properties).filter(([name, value]) => !name.startsWith("__") && value != null));

function adapt(lifecycle: AnyLifecycle, config: dynamic.Config | undefined): dynamic.ResourceProvider {
  const warnings: string[] = [];
  const context: ResourceContext = { config: (key) => config?.get(key), warn: (message) => warnings.push(message) };

  async function write(news: Properties, work: (inputs: Properties) => Promise<Saved>): Promise<Saved> {
    try {
      return { ...(await work(inputsOf(news))), warnings };
    } catch (error) {
      // The host reads any error that has an `id` as a partial failure, whoever threw it.
      const failure = new Error(messageOf(error), { cause: error });
      if (!(error instanceof UnfinishedError)) throw failure;
      // The host adds `__provider` only to the state of a success, and without it the resource cannot be deleted.
      const properties = { ...error.state, warnings, __provider: news.__provider };
      throw Object.assign(failure, { id: error.state.owner, properties, reasons: [error.message] });
    }
  }

  return {
    async check(_olds: Properties, news: Properties) {
      const problems = lifecycle.check(inputsOf(news));
      return { inputs: news, failures: problems.map(({ path, message }) => ({ property: path, reason: message })) };
    },
    async diff(_id: string, state: Saved, news: Properties) {
      const { changes, replaces } = await lifecycle.diff(state, inputsOf(news), context);
      return { changes, replaces };
    },
    async create(news: Properties) {
      const outs = await write(news, (inputs) => lifecycle.create(inputs, context));
      return { id: outs.owner, outs };
    },
    async read(id: string, state: Saved) {
      const props = await lifecycle.read(state, context);
      return props ? { id, props } : { id: "" };
    },
    async update(_id: string, state: Saved, news: Properties) {
      return { outs: await write(news, (inputs) => lifecycle.update(state, inputs, context)) };
    },
    delete: (_id: string, state: Saved) => lifecycle.delete(state, context),
  };
}

/**
 * What the provider that is saved in Pulumi's state calls. It is not for programs, and since saved states name it, its
 * name and parameters never change.
 */
export async function handleProviderCall(
  kind: string,
  method: string,
  args: unknown[],
  config?: dynamic.Config,
): Promise<unknown> {
  const lifecycle = LIFECYCLES[kind] as AnyLifecycle | undefined;
  const handler: unknown = lifecycle && Object(adapt(lifecycle, config))[method];
  if (typeof handler === "function") return handler(...args);
  throw new DroverError("newer-format", `The state asks for ${method} of a ${kind}, from a newer Drover. Upgrade it.`);
}
