import { pathToFileURL } from "node:url";
import { beforeAll, it } from "vitest";
import { copySources, FORMATS, installIn, output } from "./installs.js";
import { expectMainJobToRun } from "./main-job.js";

let folder: string;

beforeAll(async () => {
  const repository = copySources("repository");
  const git = (...args: string[]) =>
    output(repository, "git", ["-c", "user.name=Test", "-c", "user.email=test@example.com", ...args]);
  await git("init");
  await git("add", ".");
  await git("commit", "--message", "Sources");
  folder = await installIn("from-git", [`git+${pathToFileURL(repository)}`], { scripts: true });
}, 900_000);

it.each(FORMATS)("runs its main job as .%s when installed from a git URL", (format) =>
  expectMainJobToRun(folder, format),
);
