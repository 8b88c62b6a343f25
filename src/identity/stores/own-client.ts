import * as z from "zod/mini";

/** The schema of a client that the user brings, beside which the fields in `replaced` would have no effect. */
export function ownClient<Client>(
  noun: string,
  method: string,
  options: object,
  replaced: readonly string[],
): z.ZodMiniOptional<z.ZodMiniType<Client>> {
  const isClient = (client: unknown): boolean => typeof Object(client)[method] === "function";
  const isAlone = (): boolean => replaced.every((field) => Reflect.get(options, field) === undefined);
  const error = `This brings its own settings. Leave out ${replaced.join(", ")}.`;
  return z.optional(z.custom<Client>(isClient, { error: `Expected ${noun}.` }).check(z.refine(isAlone, { error })));
}
