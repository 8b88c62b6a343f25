import type { dynamic } from "@pulumi/pulumi";
import { DroverError, isDroverError, messageOf } from "../../base/errors.js";
import { printable } from "../../base/text.js";
import { allocationResource } from "../resource/allocation.js";
import { describePlan } from "../resource/describe.js";
import { fleetResource, UnfinishedError } from "../resource/fleet.js";
import type { Lifecycle, ResourceContext, ResourceDiff, ResourceState } from "../resource/lifecycle.js";
import type { Surroundings } from "./provider.js";

type Properties = Record<string, unknown> & Surroundings;
type AnyLifecycle = Lifecycle<Properties, Properties & ResourceState>;
type Saved = Properties & ResourceState;

const LIFECYCLES: Record<string, unknown> = { fleet: fleetResource, allocation: allocationResource };

/** Pulumi's own properties start with `__`, and an output that is not known yet may arrive as `null`. */
const inputsOf = (properties: Properties): Properties =>
  Object.fromEntries(Object.entries(properties).filter(([name, value]) => !name.startsWith("__") && value != null));

// The engine shows what a provider prints. A dynamic provider has no other way to speak in a preview.
const show = (text: string): void => void process.stdout.write(`${text}\n`);

function adapt(lifecycle: AnyLifecycle, config: dynamic.Config | undefined): dynamic.ResourceProvider {
  const warnings: string[] = [];
  const contextOf = ({ __stack }: Properties): ResourceContext => ({
    stack: __stack,
    config: (key) => config?.get(key),
    warn(message) {
      warnings.push(message);
      show(`Drover warns: ${message.split("\n").map(printable).join("\n")}`);
    },
  });

  async function preview(state: Saved | undefined, news: Properties): Promise<ResourceDiff> {
    const diff = await lifecycle.diff(state, inputsOf(news), contextOf(news));
    const steps = diff.plan?.steps ?? [];
    if (diff.plan && steps[0])
      show(`Drover's plan for the fleet "${printable(steps[0].fleet)}":\n${describePlan(diff.plan)}`);
    return diff;
  }

  /** The engine asks for no diff of a new resource, so its check has to plan. */
  async function previewCreate(news: Properties): Promise<void> {
    await preview(undefined, news).catch((error: unknown) => {
      const isFinal = (["data-loss", "protected", "not-owned"] as const).some((code) => isDroverError(error, code));
      if (isFinal || !news.__waits) throw error;
      contextOf(news).warn?.(`This will fail unless a resource that it depends on puts it right. ${messageOf(error)}`);
    });
  }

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
    async check(olds: Properties, news: Properties) {
      const problems = lifecycle.check(inputsOf(news));
      if (problems.length === 0 && Object.keys(inputsOf(olds ?? {})).length === 0) await previewCreate(news);
      return { inputs: news, failures: problems.map(({ path, message }) => ({ property: path, reason: message })) };
    },
    async diff(_id: string, state: Saved, news: Properties) {
      const { changes, replaces } = await preview(state, news);
      return { changes, replaces };
    },
    async create(news: Properties) {
      const outs = await write(news, (inputs) => lifecycle.create(inputs, contextOf(news)));
      return { id: outs.owner, outs };
    },
    async read(id: string, state: Saved) {
      const props = await lifecycle.read(state, contextOf(state));
      return props ? { id, props } : { id: "" };
    },
    async update(_id: string, state: Saved, news: Properties) {
      return { outs: await write(news, (inputs) => lifecycle.update(state, inputs, contextOf(news))) };
    },
    delete: (_id: string, state: Saved) => lifecycle.delete(state, contextOf(state)),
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
