import { DroverError } from "../../../base/errors.js";
import type { Mark, UnreadableMark } from "../../../model/mark.js";
import { decodeMark, encodeMark } from "../../../model/mark-format.js";

/** A VM's description, taken apart. */
export interface Description {
  /** The user's own text. */
  text: string;
  mark?: Mark;
  unreadableMark?: UnreadableMark;
}

const LONGEST_DESCRIPTION = 8192;
/** Room for what a change under way adds to the mark. */
const NOTES_ALLOWANCE = 1500;

/** How long a mark may be beside this text. */
export const roomForMark = (text: string): number => LONGEST_DESCRIPTION - NOTES_ALLOWANCE - text.length;

// The web interface shows the description as Markdown, which hides a comment. An encoded mark has no ">" in it.
export const MARK_OPENING = "<!-- drover:";
const MARK = /(?:\n\n)?<!-- drover:([^>\n]*>?)/g;

export function readDescription(description = ""): Description {
  const marks = [...description.matchAll(MARK)].map(([, body = ""]) => decodeMark(body.replace(/-->$/, "")));
  const text = description.replace(MARK, "").trimEnd();
  const [first] = marks;
  if (!first || marks.length === 1) return { text, ...first };
  const error = new DroverError("damaged-data", "Its description holds several marks. Remove all but its own.");
  const { fleet, key } = "mark" in first ? first.mark : first.unreadableMark;
  return { text, unreadableMark: { error, fleet, key } };
}

export function printDescription(text: string, mark: Mark | undefined): string {
  const description = [text.trimEnd(), mark && `${MARK_OPENING}${encodeMark(mark)} -->`].filter(Boolean).join("\n\n");
  if (description.length <= LONGEST_DESCRIPTION) return description;
  const message = `The description and Drover's mark together pass Proxmox's limit of ${LONGEST_DESCRIPTION} characters. Shorten the description.`;
  throw new DroverError("invalid-input", message, { vm: mark?.key });
}

export const scratchName = (uid: string): string => `scratch-${uid}`;

/** The description that identifies the copy of a template from which a VM takes its new root disk. */
export const scratchDescription = (uid: string, vmid: number): string =>
  `A scratch copy that Drover deletes once it has taken its disk (${uid}, VMID ${vmid}).`;
