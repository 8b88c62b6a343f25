import type { Call } from "../connection.js";

// A cloud that ignored the filter would keep a server listed for ever.
const LONGEST_MS = 30_000;

/** Whether a server keeps this status for a whole boot or copy, and has it at no other time. */
export const isLasting = (status: string): boolean => ["BUILD", "RESIZE", "REBUILD"].includes(status);

/** Waits, by the cheapest listing, while a server has this status. It proves nothing: read the server afterwards. */
export async function outlast({ statuses, context }: Call, id: string, status: string): Promise<void> {
  const end = context.clock.now() + LONGEST_MS;
  await statuses.until([status], context, (listed) =>
    listed.has(`${status} ${id}`) && context.clock.now() < end ? undefined : true,
  );
}
