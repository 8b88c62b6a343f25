import { cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseDocument } from "yaml";
import { installPackages, run } from "../../lab/install.js";
import { serveImage } from "../../support/image-server.js";
import { output, pack, QUIET_NPM } from "../package/installs.js";
import {
  allDomains,
  allVolumes,
  answerOf,
  cleanUpAfterEach,
  DRIVER,
  expectOnly,
  HOSTS,
  lab,
  temporaryFolder,
} from "./harness.js";
import { watch } from "./watch.js";

cleanUpAfterEach();

/** Someone who follows the tutorial in an empty folder, with the lab's names and sizes in place of the page's. */
async function openTutorial(replacements: [string, string][]) {
  const home = await temporaryFolder();
  const folder = join(home, "project");
  mkdirSync(folder);
  await pack(join(home, "drover.tgz"));
  cpSync(join(home, "drover.tgz"), join(folder, "drover.tgz"));
  cpSync(lab.sshConfig, join(home, ".ssh/config"));
  // Without it, npm would look for a project in the folders above.
  writeFileSync(join(folder, "package.json"), "{}");
  const page = replacements.reduce(
    (text, [from, to]) => text.replaceAll(from, to),
    readFileSync("docs/tutorial.md", "utf8"),
  );
  const sections = page.split(/^## \d\. /m).slice(1);

  function edit(language: string, text: string): void {
    const file = join(folder, /^# (\S+)/.exec(text)![1]!);
    const [from, to] = [/^-(.*)/m, /^\+(.*)/m].map((sign) => sign.exec(text)?.[1]);
    writeFileSync(file, language === "diff" ? readFileSync(file, "utf8").replace(from!, to!) : text);
  }

  function allowForLoad(file: string): void {
    const config = parseDocument(readFileSync(file, "utf8"));
    config.setIn(["cluster", "drivers", 0, "timeout"], DRIVER.timeout);
    writeFileSync(file, String(config));
  }

  /** Runs a line on a terminal, with a yes typed ahead. */
  async function type(line: string): Promise<string> {
    const env = { ...QUIET_NPM, npm_config_prefer_offline: "true", npm_config_ignore_scripts: "true", NO_COLOR: "1" };
    if (line.startsWith("npm ")) return output(folder, "bash", ["-c", line], env);
    const own = { HOME: home, XDG_CACHE_HOME: "", npm_config_offline: "true", LINE: line };
    if (!line.includes(" init ")) allowForLoad(join(folder, "drover.yaml"));
    return output(folder, "bash", ["-c", 'script -qec "$LINE" /dev/null <<<yes'], { ...env, ...own });
  }

  /** Does all that the next section says, and gives what was printed. */
  async function next(): Promise<string> {
    let printed = "";
    for (const [, language, text] of sections.shift()!.matchAll(/^```(\w+)\n(.*?)^```/gms)) {
      if (language !== "sh") edit(language!, text!);
      else for (const line of text!.trim().split("\n")) printed += await type(line);
    }
    return printed;
  }
  return { next, sections };
}

const running = async (host: string) => (await lab.virsh(host, ["list", "--name"])).split("\n").filter(Boolean).sort();

test("the tutorial leads from the tarball to a rolling change, with the command alone", async () => {
  await installPackages(["xz-utils"]);
  const packed = await run("xz", ["-0", "--stdout", lab.imageFile], { encoding: "buffer", maxBuffer: 2 ** 27 });
  const server = await serveImage(packed.stdout);
  const estate = [await lab.boot("host1", "mail", 210), await lab.boot("host2", "wiki", 211)];
  const tutorial = await openTutorial([
    ["hv", "host"],
    ["192.0.2", lab.net],
    ["https://images.example.com/linux.qcow2.xz", server.url],
    ["sha256:DIGEST", server.checksum],
    ["YOUR_PUBLIC_KEY", readFileSync(`${lab.key}.pub`, "utf8").trim()],
    ["1GiB", "256MiB"],
    ["2GiB", "320MiB"],
    ["port: 22", "port: 80"],
    // The gate holds for long enough that the poller has seen each guest come back too.
    ["rollout:", "rollout:\n      minReady: 3s"],
  ]);
  const bootIds = (addresses: string[]) => Promise.all(addresses.map(async (it) => (await answerOf(it)).bootId));
  const estateBoots = await bootIds(estate);

  await tutorial.next();
  expect(await tutorial.next()).toMatch(/Found 2 VMs.*Plan: 2 to adopt\..*Type yes.*2 of 2 steps done/s);
  expect(await lab.virsh("host2", ["dumpxml", "wiki"])).toContain("estate");

  const status = await tutorial.next();
  expect(server.ranges).toHaveLength(1);
  for (const host of HOSTS) expect((await running(host)).filter((name) => name.startsWith("web-"))).toHaveLength(1);
  const web = [...status.matchAll(/^web-\d +shop +host\d +running +yes +(\S+)/gm)].map(([, address]) => address!);
  expect(await Promise.all(web.map(async (it) => (await answerOf(it)).hostname))).toEqual(["web-1", "web-2", "web-3"]);

  const stopWatching = watch(web);
  let counts: number[] = [];
  const rollout = await tutorial.next().finally(async () => {
    counts = await stopWatching();
  });
  expect(rollout).toMatch(/RESTART.*at least 2 of 3 stay available/s);
  expect(Math.min(...counts)).toBe(2);
  for (const [host, name] of (await allDomains()).map((it) => it.split("/")).filter(([, it]) => it!.startsWith("web-")))
    expect(await lab.virsh(host!, ["dominfo", name!])).toMatch(/Max memory: +327680 KiB/);

  const webBoots = await bootIds(web);
  expect(await tutorial.next()).toMatch(/2 of 2 steps done.*Fleet estate\s+No changes.\s+Fleet shop\s+No changes\./s);
  expect(await lab.domains("host2")).toEqual([]);
  expect((await Promise.all(HOSTS.map(running))).flat().sort()).toEqual(["mail", "web-1", "web-2", "web-3", "wiki"]);
  expect(await bootIds(web)).toEqual(webBoots);

  expect(await tutorial.next()).toContain("more memory for the sale");
  const left = (await allDomains()).map((it) => it.split("/"));
  expect(left.map(([, name]) => name).sort()).toEqual(["mail", "wiki"]);
  const vms = await Promise.all(
    left.map(async ([host, name]) => ({ host, id: await lab.virsh(host!, ["domuuid", name!]) })),
  );
  // Images stay until they are pruned, and an adopted VM that moves leaves the disks that it came with.
  await expectOnly(
    vms,
    (await allVolumes()).filter((name) => /\/drover-image-|^host2\/wiki/.test(name)),
  );
  expect(await bootIds(estate)).toEqual(estateBoots);
  expect(tutorial.sections).toEqual([]);
}, 900_000);
