import * as z from "zod/mini";
import { DroverError } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";

const replySchema = z.object({ return: z.optional(z.unknown()), error: z.optional(z.object({ desc: z.string() })) });

/** A command as QEMU and its guest agent both take it. */
export const encodeCommand = (execute: string, given?: object): string => JSON.stringify({ execute, arguments: given });

/** What a command returned. A guest can answer anything, so the shape is checked. */
export function decodeReply<T>(command: string, text: string | undefined, schema: z.ZodMiniType<T>): T {
  let reply: z.infer<typeof replySchema>;
  try {
    reply = replySchema.parse(JSON.parse(text ?? ""));
    if (!reply.error) return schema.parse(reply.return);
  } catch (cause) {
    throw new DroverError("protocol", `The answer to ${command} is not what QEMU documents.`, { cause });
  }
  throw new DroverError("platform", `QEMU refused ${command}: ${printable(reply.error.desc)}.`);
}
