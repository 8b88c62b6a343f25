import { DroverError } from "../base/errors.js";
import { isPlainObject } from "../base/json.js";
import { check, compiledOnceBusy } from "../base/schema.js";
import type { Mark, UnreadableMark } from "./mark.js";
import { KNOWN_FIELDS, markSchema } from "./mark-schema.js";

type Part = keyof typeof KNOWN_FIELDS;

const NEWEST_FORMAT = 2;
const LONGEST_MARK = 64 * 1024;

const words = (list: string): ReadonlySet<string> => new Set(list.split(" "));

/**
 * What the first release keeps, or may drop without harm. It drops every other field when it rewrites a mark, so
 * any other that is set makes the mark format 2, which that release refuses.
 */
const FORMAT_1_FIELDS: Record<Part, ReadonlySet<string>> = {
  mark: words(
    "fleet key uid generation id owner stack store group spare image nics disks digests rules pending heldOn notes",
  ),
  rules: words("pin labels together spread spreadOver floor probed protect stopped"),
  nic: words("mac address pool claim applied"),
  disk: words("name keep storage"),
  pending: words("action from to resume before size"),
  before: words("image nics digests"),
};
const FORMAT_1_ACTIONS = words("create update restart migrate revert delete");

const isKnown = (part: Part, field: string): boolean => Object.hasOwn(KNOWN_FIELDS[part], field);

function hasField(mark: Mark, test: (part: Part, field: string) => boolean): boolean {
  const has = (part: Part, object: object | undefined): boolean =>
    object !== undefined &&
    Object.keys(object).some((field) => test(part, field) && Reflect.get(object, field) !== undefined);
  const { rules, nics, disks, pending } = mark;
  return (
    has("mark", mark) ||
    has("rules", rules) ||
    has("pending", pending) ||
    has("before", pending?.before) ||
    disks.some((disk) => has("disk", disk)) ||
    [...nics, ...(pending?.before?.nics ?? [])].some((nic) => has("nic", nic))
  );
}

/** The oldest format that holds the mark safely. */
export function formatOfMark(mark: Mark): number {
  const isNewer =
    "drover" in mark ||
    (mark.pending !== undefined && !FORMAT_1_ACTIONS.has(mark.pending.action)) ||
    hasField(mark, (part, field) => !FORMAT_1_FIELDS[part].has(field) && isKnown(part, field));
  return isNewer ? NEWEST_FORMAT : 1;
}

/** A mark that was built anew, with the fields of `previous` that a later release wrote and this one does not know. */
export function withUnknownFields(mark: Mark, previous: Mark | undefined): Mark {
  if (!previous || !hasField(previous, (part, field) => !isKnown(part, field))) return mark;
  const carry = <T extends object>(part: Part, next: T, earlier: object | undefined): T => ({
    ...next,
    ...Object.fromEntries(Object.entries(earlier ?? {}).filter(([field]) => !isKnown(part, field))),
  });
  const namesake = (name: string): object | undefined => previous.disks.find((disk) => disk.name === name);
  return {
    ...carry("mark", mark, previous),
    rules: carry("rules", mark.rules, previous.rules),
    nics: mark.nics.map((nic, index) => carry("nic", nic, previous.nics[index])),
    disks: mark.disks.map((disk) => carry("disk", disk, namesake(disk.name))),
  };
}

/** One line of printable ASCII JSON without `<`, `>` or `&`, which any platform's text field can hold. */
export function encodeMark(mark: Mark): string {
  return JSON.stringify({ drover: formatOfMark(mark), ...mark }).replace(
    /[^ -~]|[<>&]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** Reads what {@link encodeMark} wrote, as the fields of a `Found`. It never throws. */
export function decodeMark(encoded: string): { mark: Mark } | { unreadableMark: UnreadableMark } {
  const data = encoded.length <= LONGEST_MARK ? parseJson(encoded) : undefined;
  const unreadable = (code: "damaged-data" | "newer-format", message: string): { unreadableMark: UnreadableMark } => ({
    unreadableMark: {
      error: new DroverError(code, message),
      ...(typeof data?.fleet === "string" && { fleet: data.fleet }),
      ...(typeof data?.key === "string" && { key: data.key }),
    },
  });
  const damaged = (what: string): { unreadableMark: UnreadableMark } =>
    unreadable("damaged-data", `Its mark is damaged (${what}). Repair the mark, or remove it and adopt the VM.`);
  const newer = (what: string): { unreadableMark: UnreadableMark } =>
    unreadable("newer-format", `Its mark ${what}, from a newer Drover. Upgrade Drover.`);

  if (!data) return damaged("it is not a JSON object");
  const { drover: format, ...fields } = data;
  if (typeof format === "number" && format > NEWEST_FORMAT) return newer(`has format ${format}`);
  if (format !== 1 && format !== NEWEST_FORMAT) return damaged("it has no format version");
  const { value: mark, problems } = check(compiledOnceBusy(markSchema), fields);
  if (!mark) {
    const isNewAction = format === NEWEST_FORMAT && problems.every(({ path }) => path === "pending.action");
    return isNewAction ? newer("shows an unknown kind of unfinished work") : damaged(`see ${problems[0]?.path}`);
  }
  // Fields that cannot be judged here keep the format that they came in.
  const keepsFormat = format === NEWEST_FORMAT && hasField(mark, (part, field) => !isKnown(part, field));
  return { mark: keepsFormat ? Object.assign(mark, { drover: format }) : mark };
}

function parseJson(encoded: string): Record<string, unknown> | undefined {
  try {
    const data: unknown = JSON.parse(encoded);
    return isPlainObject(data) ? data : undefined;
  } catch {
    return undefined;
  }
}
