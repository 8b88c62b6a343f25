/** Gives numbers from 0 up to, but not including, 1. */
export type Random = () => number;

/** A 32-bit counter passed through MurmurHash3's finaliser: the same seed gives the same numbers everywhere. */
export function seededRandom(seed: number | string = 0): Random {
  let state = 0;
  for (const character of String(seed)) state = mix(state + character.charCodeAt(0));
  return () => {
    state = (state + 0x9e3779b9) | 0;
    return (mix(state) >>> 0) / 2 ** 32;
  };
}

function mix(value: number): number {
  const first = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const second = Math.imul(first ^ (first >>> 13), 0xc2b2ae35);
  return second ^ (second >>> 16);
}

export const pickFrom = <T>(items: readonly T[], random: Random): T | undefined =>
  items[Math.floor(random() * items.length)];
