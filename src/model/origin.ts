/** What a loader knows of a fleet or a configuration beyond its values. */
export interface Origin {
  /** The file and line that hold the value at a path of the fleet. */
  locate(path: string): string | undefined;
  warnings: string[];
}

// Kept beside the fleet, which must stay plain JSON.
const origins = new WeakMap<object, Origin>();

export function noteOrigin(fleet: object, origin: Origin): void {
  origins.set(fleet, origin);
}

export const originOf = (fleet: unknown): Origin | undefined => origins.get(Object(fleet));
