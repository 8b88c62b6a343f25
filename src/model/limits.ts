/** The most that a fleet may hold. Each is far above real use, and is checked before any work is done. */
export const LIMITS = {
  imageMiB: 64 * 1024,
  vms: 100_000,
  nameLength: 255,
  cpus: 4096,
  disks: 64,
  networks: 32,
  listLength: 256,
  descriptionLength: 4096,
  userDataLength: 2 ** 20,
  optionDepth: 32,
  optionValues: 10_000,
} as const;
