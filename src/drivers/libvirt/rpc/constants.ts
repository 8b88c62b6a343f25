// Values of libvirt's public enums, under shorter names.

export const STATE = { running: 1, blocked: 2, paused: 3, stopping: 4, stopped: 5, crashed: 6, asleep: 7 } as const;
export const PAUSED = { migration: 2, save: 3, dump: 4, snapshot: 9, crashed: 10, starting: 11, postCopy: 12 } as const;
export const STOPPED = { migrated: 4 } as const;

export const LIST_DOMAINS = { transient: 8, managedSave: 256, autostart: 1024 } as const;
/** The flag for active pools, networks and interfaces. */
export const LIST_ACTIVE = 2;
export const STATS = { state: 1, block: 32 } as const;
export const STATS_OF = { inactive: 2, noWait: 2 ** 29 } as const;

export const AFFECT = { live: 1, config: 2 } as const;
export const XML = { secure: 1, inactive: 2, migratable: 8 } as const;
export const DEFINE_VALIDATE = 1;
export const METADATA = { description: 0, title: 1, element: 2 } as const;
export const UNDEFINE = { managedSave: 1, snapshots: 2, nvram: 4, keepNvram: 8, checkpoints: 16, keepTpm: 64 } as const;
export const SHUTDOWN = { any: 0, powerButton: 1 } as const;
export const ADDRESS_SOURCE = { lease: 0, agent: 1 } as const;
export const RESIZE_IN_BYTES = 1;
export const AUTH = { none: 0, polkit: 2 } as const;
export const SNAPSHOT_METADATA_ONLY = 2;
export const SNAPSHOT_REDEFINE = 1;
export const REVERT_PAUSED = 2;
export const CPU_INCOMPATIBLE = 0;
export const NO_JOB = 0;

export const MIGRATE = {
  live: 1,
  persist: 8,
  undefineSource: 16,
  paused: 32,
  copyDisks: 64,
  changeProtection: 256,
  unsafe: 512,
  abortOnError: 4096,
  autoConverge: 8192,
  tls: 65536,
} as const;
