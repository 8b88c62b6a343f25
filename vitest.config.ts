import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import entries from "./scripts/entries.json" with { type: "json" };

const alias = Object.entries(entries).map(([name, file]) => ({
  find: new RegExp(name === "index" ? "^drover$" : `^drover/${name}$`),
  replacement: fileURLToPath(new URL(file, import.meta.url)),
}));

// scripts/test-real.sh names one folder of test/real; its setup.ts starts and stops that lab.
const suite = process.env.DROVER_SUITE;

export default defineConfig({
  resolve: { alias },
  test: suite
    ? {
        include: [`test/real/${suite}/**/*.test.ts`],
        globalSetup: [`test/real/${suite}/setup.ts`].filter((file) => existsSync(file)),
        fileParallelism: false,
        testTimeout: 300_000,
        hookTimeout: 300_000,
      }
    : {
        include: ["test/**/*.test.ts"],
        exclude: ["test/real/**", "**/node_modules/**"],
        maxWorkers: "100%",
        testTimeout: 180_000,
        hookTimeout: 60_000,
      },
});
