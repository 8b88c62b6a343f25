const CODES = {
  bold: [1, 22],
  dim: [2, 22],
  red: [31, 39],
  green: [32, 39],
  yellow: [33, 39],
  cyan: [36, 39],
} as const;

export type Colour = keyof typeof CODES;
export type Paint = (colour: Colour, text: string) => string;

export const isTerminal = (stream: { isTTY?: boolean }): boolean =>
  stream.isTTY === true && process.env.TERM !== "dumb";

export const wantsColour = (stream: { isTTY?: boolean }): boolean => isTerminal(stream) && !process.env.NO_COLOR;

export function painter(isOn: boolean = wantsColour(process.stdout)): Paint {
  return (colour, text) => (isOn ? `\x1b[${CODES[colour][0]}m${text}\x1b[${CODES[colour][1]}m` : text);
}
