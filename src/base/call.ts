/** What every operation takes. */
export interface CallOptions {
  signal?: AbortSignal | undefined;
}

/** What every operation that writes takes. */
export interface WriteOptions extends CallOptions {
  /** Why it is done, for the history. */
  note?: string | undefined;
}

/** What every callback is given. */
export interface HookContext {
  /** Fires when the operation is aborted or stops waiting for this call. */
  signal: AbortSignal;
}
