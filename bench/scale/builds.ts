import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

const RELEASE = "9c7bc69";

/** Builds the first release from this repository's history, once a machine. */
function buildRelease(): string {
  const folder = join(tmpdir(), `drover-release-${RELEASE}`);
  const dist = join(folder, "dist");
  // The build writes this file last.
  if (existsSync(join(dist, "THIRD-PARTY-NOTICES.txt"))) return dist;
  mkdirSync(folder, { recursive: true });
  const archive = execFileSync("git", ["archive", RELEASE], { maxBuffer: 2 ** 28 });
  execFileSync("tar", ["-x", "-C", folder], { input: archive });
  execFileSync("npm", ["ci"], { cwd: folder, stdio: "ignore" });
  return dist;
}

/** The `dist` folders of this checkout and of the first release. */
export function buildBoth(): { ours: string; release: string } {
  execFileSync("npm", ["run", "build"], { stdio: "ignore" });
  return { ours: resolve("dist"), release: buildRelease() };
}
