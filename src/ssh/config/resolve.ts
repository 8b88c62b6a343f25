import { stat } from "node:fs/promises";
import type { Destination } from "../destination.js";
import { USE_OPENSSH } from "../errors.js";
import { expandHome, readNamedFile, readText, systemSshFile, userSshFile } from "../files.js";
import type { SshOptions } from "../options.js";
import { matchesList } from "../patterns.js";
import { configError, type Directive, readDirectives } from "./directives.js";
import { expandInclude } from "./include.js";
import { KEYWORDS } from "./keywords.js";
import { matches, readCriteria } from "./match.js";
import { Settings } from "./settings.js";

const DEEPEST_INCLUDE = 16;

/** These files can run commands, so one that a stranger could have written is refused, as `ssh` refuses it. */
async function readOwnFile(path: string): Promise<string> {
  const text = await readText(path);
  if (!text || !process.getuid) return text ?? "";
  const { uid, gid, mode } = await stat(path);
  // Debian's ssh lets the user's own group write.
  const othersWrite = gid === process.getgid?.() ? 0o002 : 0o022;
  if ((mode & othersWrite) === 0 && (uid === 0 || uid === process.getuid())) return text;
  throw configError([{ path, message: "Other users can change this file. Make it your own, with mode 600." }]);
}

class Reader {
  wantsFinalPass = false;

  constructor(
    readonly settings: Settings,
    readonly signal: AbortSignal,
  ) {}

  async readAll(configFile: SshOptions["configFile"]): Promise<void> {
    if (configFile === false) return;
    if (configFile !== undefined) {
      const path = expandHome(configFile);
      return this.#read(await readNamedFile(path, "configFile"), path, userSshFile(""));
    }
    const [own, system] = [userSshFile("config"), systemSshFile("ssh_config")];
    await this.#read(await readOwnFile(own), own, userSshFile(""));
    await this.#read((await readText(system)) ?? "", system, systemSshFile(""));
  }

  /** A file included from a block that does not apply sets nothing, yet its `Match final` asks for a second reading. */
  async #read(text: string, file: string, base: string, depth = 0, applies = true): Promise<void> {
    const { settings } = this;
    let active = applies;
    for (const directive of readDirectives(text, file)) {
      if (directive.keyword === "host") {
        active =
          applies && matchesList(settings.isFinal ? settings.hostName : settings.destination.host, directive.words);
      } else if (directive.keyword === "match") {
        this.wantsFinalPass ||= readCriteria(directive).some(({ name }) => name === "final");
        active = applies && (await matches(directive, settings, this.signal));
      } else if (directive.keyword === "include") {
        await this.#include(directive, base, depth + 1, active);
      } else if (!KEYWORDS.has(directive.keyword)) {
        this.#refuseUnknown(directive);
      } else if (active) {
        settings.add(directive);
      }
    }
  }

  /** As in `ssh`, this holds for every block: the line may be a misspelt Host. */
  #refuseUnknown({ keyword, where }: Directive): void {
    if (matchesList(keyword, this.settings.choice("ignoreunknown")?.split(",") ?? [])) return;
    const message = `The keyword ${keyword} is not known. Correct it, or list it under IgnoreUnknown. If only your ssh knows it: ${USE_OPENSSH}`;
    throw configError([{ path: where, message }]);
  }

  async #include(directive: Directive, base: string, depth: number, applies: boolean): Promise<void> {
    if (depth > DEEPEST_INCLUDE) {
      throw configError([{ path: directive.where, message: "Include is nested too deeply. Look for a loop." }]);
    }
    for (const pattern of directive.words) {
      for (const path of await expandInclude(this.settings.expandPath(pattern, directive), base)) {
        await this.#read(await readOwnFile(path), path, base, depth, applies);
      }
    }
  }
}

/** Reads `ssh_config` for one destination, by the rules of OpenSSH. */
export async function resolveSettings(
  destination: Destination,
  configFile: SshOptions["configFile"],
  signal: AbortSignal,
): Promise<Settings> {
  const settings = new Settings(destination);
  const reader = new Reader(settings, signal);
  await reader.readAll(configFile);
  settings.fixHostName();
  const canonicalizes = (settings.choice("canonicalizehostname") ?? "no") !== "no";
  if (reader.wantsFinalPass || canonicalizes) await reader.readAll(configFile);
  return settings;
}
