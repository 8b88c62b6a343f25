import { bundle } from "../support/bundle.js";

// Bundled, it runs much faster than through a loader, and later edits do not reach a run that is under way.
await import(await bundle(new URL("play.ts", import.meta.url)));
