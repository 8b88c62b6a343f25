import { DroverError } from "../base/errors.js";
import { isPlainObject } from "../base/json.js";
import { printable } from "../base/text.js";

/** The format of everything that the first release can safely handle. */
export const FORMAT = 1;

/** `subject` starts the sentence, as in `The record "locks/shop"`. */
export function damaged(subject: string, reason: string): DroverError {
  const advice = "It was left as it is. Restore it from a backup, or delete it while no runner is at work.";
  return new DroverError("damaged-data", printable(`${subject} is damaged: ${reason}. ${advice}`));
}

/** The fields of stored data, once its `format` is known to be ours. */
export function openFormat(stored: unknown, subject: string, newest = FORMAT): Record<string, unknown> {
  if (!isPlainObject(stored)) throw damaged(subject, "it is not an object");
  const { format } = stored;
  if (typeof format !== "number" || !Number.isInteger(format) || format < FORMAT) {
    throw damaged(subject, 'its "format" is not a version number');
  }
  if (format <= newest) return stored;
  const message = `${subject} has format ${format}, and this version of Drover reads up to ${newest}. Upgrade Drover.`;
  throw new DroverError("newer-format", printable(message));
}
