import * as z from "zod/mini";
import type { CallOptions } from "../../base/call.js";
import type { Registry } from "../../identity/index.js";
import { recordSet } from "../../identity/records.js";
import type { Store } from "../../identity/store.js";
import type { Ownership } from "../../model/owners.js";

const owner = { owner: z.string(), stack: z.optional(z.string()) };
const schema: z.ZodMiniType<Ownership> = z.object({ ...owner, coOwners: z.optional(z.array(z.object(owner))) });

/** Who owns one allocation. `name` is also that of its lock. */
export interface OwnerBook {
  name: string;
  read(call: CallOptions): Promise<Ownership>;
  write(ownership: Ownership, call: CallOptions): Promise<void>;
}

/** The first release reads and writes only a remembered value that holds one token, so that is kept too. */
export function ownerBook(registry: Registry, store: Store, pool: string, key: string): OwnerBook {
  const id = `${encodeURIComponent(pool)}/${key}`;
  const name = `allocation-owner/${id}`;
  const records = recordSet(store, "resources/allocation-owners/", schema);
  return {
    name,
    read: async (call) => (await records.get(id, call)) ?? { owner: await registry.get<string>(name, call) },
    async write(ownership, call) {
      const { owner } = ownership;
      await records.update(id, () => (owner === undefined ? undefined : ownership), call);
      await registry.forget(name, call);
      if (owner !== undefined) await registry.once(name, () => owner, call);
    },
  };
}
