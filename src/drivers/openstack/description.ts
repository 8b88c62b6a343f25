// Nova takes no control character in a description, so a line break is stored as this sign.
const LINE_BREAK = "↵";

export const encodeDescription = (text: string | undefined): string | undefined =>
  text?.trimEnd().replaceAll("\n", LINE_BREAK);

export const decodeDescription = (text: string | null | undefined): string | undefined =>
  text?.replaceAll(LINE_BREAK, "\n");

/** Whether it would be read back as it was written. */
export const canStoreDescription = (text: string): boolean =>
  !text.includes(LINE_BREAK) && !/[\p{C}\p{Zl}\p{Zp}]/u.test(encodeDescription(text) ?? "");
