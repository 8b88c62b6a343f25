import { DroverError, type ErrorCode, type ErrorDetails } from "../base/errors.js";
import type { ImageSource } from "../model/image.js";

/** Names the URL without its login and query, which may be secret. */
export function imageFault(
  { name, url }: ImageSource,
  code: ErrorCode,
  fault: string,
  details?: ErrorDetails,
): DroverError {
  const { origin, pathname } = new URL(url);
  return new DroverError(code, `The image "${name}" from ${origin}${pathname} ${fault}`, details);
}

export const isWebPage = (start: Buffer): boolean =>
  /^\W*<(!doctype|html|head|body|\?xml)/i.test(start.toString("latin1"));
