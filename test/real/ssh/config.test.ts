import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { CONFIG_CASES, type Resolved, resolveWithDrover, writeCase } from "../../ssh/support/config-cases.js";
import { inProcess } from "../../ssh/support/in-process.js";
import { useKit } from "../../ssh/support/kit.js";

const kit = useKit(inProcess);

function resolveWithSsh(destination: string, file: string): Resolved {
  const output = execFileSync("ssh", ["-G", "-T", "-F", file, `ssh://${destination}`]).toString();
  const values = (keyword: string): string | undefined =>
    [...output.matchAll(new RegExp(`^${keyword} (.*)$`, "gm"))]
      .map(([, value]) => value)
      .filter((value) => !value?.startsWith("~/.ssh/id_"))
      .join("|") || undefined;
  const keywords = "hostname port user identityfile identitiesonly proxyjump proxycommand hostkeyalias".split(" ");
  return Object.fromEntries(keywords.map((keyword) => [keyword, values(keyword)]));
}

const pattern = fc.constantFrom("*", "a", "b", "A", "?", "*.lan", "a.lan", "!a", "!*.lan", "real", "r*l");
const patterns = (separator: string) =>
  fc.array(pattern, { minLength: 1, maxLength: 3 }).map((all) => all.join(separator));
const criterion = fc.oneof(
  fc.tuple(fc.constantFrom("host", "!host", "originalhost", "Host"), patterns(",")).map((parts) => parts.join(" ")),
  fc.constantFrom(
    "user one",
    "!user two",
    "user t*,!two",
    "localuser *",
    "final",
    "canonical",
    'exec "test %h = real"',
  ),
);
const directive = fc.oneof(
  patterns(" ").map((list) => ["Host", list]),
  fc.array(criterion, { minLength: 1, maxLength: 2 }).map((list) => ["Match", list.join(" ")]),
  ...Object.entries({
    HostName: ["real", "%h.lan", "B"],
    Port: ["1", "2", '"3"'],
    User: ["one", "two", "'three' # note"],
    IdentityFile: ["/k/1", "/k/2", '"/k/3 4"'],
    IdentitiesOnly: ["yes", "No", "true"],
    ProxyJump: ["none", "gate", "u@gate:2,other # note"],
    ProxyCommand: ["none", "nc %h %p"],
  }).map(([keyword, values]) => fc.constantFrom(...values).map((value) => [keyword, value])),
);
const line = fc
  .tuple(directive, fc.boolean(), fc.constantFrom(" ", "=", " = ", "\t"), fc.constantFrom("\n", "\r\n", " \n\n# x\n\t"))
  .map(
    ([[keyword = "", value], shout, between, end]) =>
      `${shout ? keyword.toUpperCase() : keyword}${between}${value}${end}`,
  );
const lines = fc.array(line, { maxLength: 10, size: "max" }).map((all) => all.join(""));

describe("ssh_config, beside ssh -G,", () => {
  it.each(CONFIG_CASES)("$claim", async (example) => {
    const file = writeCase(kit, example);
    for (const destination of Object.keys(example.expected)) {
      expect(await resolveWithDrover(destination, file), destination).toEqual(resolveWithSsh(destination, file));
    }
  });

  it("resolves generated files alike", async () => {
    const destinations = fc.constantFrom("a", "A", "b", "a.lan", "one@a:5");
    await fc.assert(
      fc.asyncProperty(lines, lines, lines, destinations, async (before, included, after, destination) => {
        // Releases of OpenSSH disagree on whether `ProxyJump none` also rules out a later ProxyCommand.
        fc.pre(![/proxyjump\W+none/i, /proxycommand\W+nc/i].every((one) => one.test(before + included + after)));
        const file = writeCase(kit, { config: `${before}Include @/more\n${after}`, files: { more: included } });
        expect(await resolveWithDrover(destination, file)).toEqual(resolveWithSsh(destination, file));
      }),
      { numRuns: Number(process.env.DROVER_RUNS ?? 200), seed: 1 },
    );
  });
});
