import { DroverError } from "../../base/errors.js";

/** Waits for the import of an optional peer, and says how to install it if it is not there. */
export async function loadPeer<T>(name: string, user: string, load: () => Promise<T>): Promise<T> {
  try {
    return await load();
  } catch (cause) {
    const message = `${user} needs the package ${name}, which could not be loaded. Run: npm install ${name}`;
    throw new DroverError("missing-dependency", message, { cause });
  }
}

export interface OnDemand<Client> {
  use<T>(work: (client: Client) => Promise<T>): Promise<T>;
  /** Lets calls under way finish. The next call opens another client. */
  close(): Promise<void>;
}

/** A client that is opened by its first use. */
export function onDemand<Client>(open: () => Promise<Client>, shut: (client: Client) => unknown): OnDemand<Client> {
  let current: { client: Promise<Client>; calls: Set<Promise<unknown>> } | undefined;
  return {
    use(work) {
      current ??= { client: open(), calls: new Set() };
      const { client, calls } = current;
      const call = client.then(work);
      calls.add(call);
      return call.finally(() => calls.delete(call));
    },
    async close() {
      const closing = current;
      current = undefined;
      if (!closing) return;
      await Promise.allSettled(closing.calls);
      await closing.client.then(shut, () => undefined);
    },
  };
}
