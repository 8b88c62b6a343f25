import { describe, expect, it } from "vitest";
import { faultsOf, load } from "./reading.js";

const TEXT = `name: shop
groups:
  - name: web
    count: 12
    vm:
      image: debian-12
      cpus: 2
      memory: 4GiB
      autostart: true
      description: Café
      networks: [{ network: br0, vlan: 20 }]
    rollout:
      minAvailable: 2
      health: { http: { port: 80, status: [200] } }
`;

const FLEET = {
  name: "shop",
  groups: [
    {
      name: "web",
      count: 12,
      vm: {
        image: "debian-12",
        cpus: 2,
        memory: "4GiB",
        autostart: true,
        description: "Café",
        networks: [{ network: "br0", vlan: 20 }],
      },
      rollout: { minAvailable: 2, health: { http: { port: 80, status: [200] } } },
    },
  ],
};

const json = JSON.stringify(FLEET, null, "\t");
const utf16 = (text: string): Buffer => Buffer.from(text, "utf16le");

describe("a file as people save it", () => {
  it.each<[string, string | Buffer]>([
    ["plain", TEXT],
    ["with a byte-order mark", `\uFEFF${TEXT}`],
    ["in UTF-16LE with CRLF", utf16(`\uFEFF${TEXT.replaceAll("\n", "\r\n")}`)],
    ["in UTF-16BE", utf16(`\uFEFF${TEXT}`).swap16()],
    ["in UTF-16LE without a mark", utf16(TEXT)],
    ["in UTF-16BE without a mark", utf16(TEXT).swap16()],
    ["with CR alone", TEXT.replaceAll("\n", "\r")],
    ["without a last newline", TEXT.trimEnd()],
    ["among empty documents", `---\n---\n# nothing\n---\n${TEXT}---\n...\n`],
    ["joined to another with cat", `\uFEFF# first\n\uFEFF---\n${TEXT}`],
    ["with comments", TEXT.replaceAll("\n", "  # why\n# more\n")],
    ["declared as YAML 1.1", `%YAML 1.1\n---\n${TEXT}`],
    ["with quoted numbers", TEXT.replace(/(?<=: |\[)(\d+)(?=[\n, \]])/g, '"$1"')],
    ["with 2.0 for 2", TEXT.replace("cpus: 2", "cpus: 2.0")],
    ["with yes for true", TEXT.replace("true", "yes")],
    ["with a quoted True", TEXT.replace("true", '"True"')],
    ["with an anchor", `x-size: &size { cpus: 2, memory: 1GiB }\n${TEXT.replace("cpus: 2", "<<: *size")}`],
    ["as JSON indented with tabs", json],
  ])("gives the same fleet %s", async (_, content) => {
    expect(await load(content)).toEqual(FLEET);
  });

  it("reads JSON with comments, a trailing comma and $schema", async () => {
    const text = json.replace("{", '// Shop\n{ "$schema": "file://x/*y", /* a\nb */').replace(/\n}$/, ",\n}");
    expect(await load({ "fleet.json": text })).toEqual(FLEET);
  });

  it.each(["4G", "4 GiB", "4Gi", "4096MiB"])("accepts the size %s", async (size) => {
    expect((await load(TEXT.replace("4GiB", size))).groups?.[0]?.vm?.memory).toBe(size);
  });

  it("keeps text that looks like a number or a flag exactly as it is written", async () => {
    const text = "name: 007\nimage: 22.10\ntags: [2024, 1e3, no, 0x1F]\nplacement: { labels: { ssd: true, rack: 01 } }";
    expect((await load(text, { name: "shop" })).vms).toEqual([
      {
        name: "007",
        image: "22.10",
        tags: ["2024", "1e3", "no", "0x1F"],
        placement: { labels: { ssd: "true", rack: "01" } },
      },
    ]);
  });

  it("leaves alone what is inside quoted and block text", async () => {
    const text = 'name: db\ndescription: "Note:\u00a0a"\ncloudInit:\n  userData: |\n    ```\n    a:\u00a0b\n';
    expect((await load(text, { name: "shop" })).vms).toEqual([
      { name: "db", description: "Note:\u00a0a", cloudInit: { userData: "```\na:\u00a0b\n" } },
    ]);
  });

  it("lets a thousand VMs share one anchor", async () => {
    const vms = Array.from({ length: 1000 }, (_, n) => `  - { <<: *vm, name: vm-${n} }\n`).join("");
    const fleet = await load(`name: shop\nx-vm: &vm { image: debian, tags: [a, b] }\nvms:\n${vms}`);
    expect(fleet.vms?.[999]).toEqual({ name: "vm-999", image: "debian", tags: ["a", "b"] });
  });

  it("keeps __proto__ as a field, which is then unknown", async () => {
    expect(await faultsOf(`${TEXT}__proto__: { polluted: 1 }`)).toEqual([
      expect.stringContaining("fleet.yaml:15 __proto__: Unknown field."),
    ]);
  });
});

describe("a file that is ambiguous or wrong", () => {
  it.each<[string, string | Buffer, RegExp]>([
    ["a size without a unit", TEXT.replace("4GiB", "4096"), /:8 groups\[0\].vm.memory: .*no unit.*"4096MiB"/],
    ["a decimal unit", TEXT.replace("4GiB", "4GB"), /:8 groups\[0\].vm.memory: .*ambiguous/],
    ["a leading zero", TEXT.replace("vlan: 20", "vlan: 020"), /:11 groups\[0\].vm.networks\[0\].vlan: .*octal/],
    ["a misspelt field", TEXT.replace("memory", "memroy"), /:8 groups\[0\].vm.memroy: .*Did you mean "memory"/],
    ["a misspelt first field", TEXT.replace("groups", "group"), /:2 group: .*Did you mean "groups"/],
    ["a field given twice", TEXT.replace("autostart: true", "cpus: 4"), /:9 cpus: .*twice, first on line 7/],
    ["Latin-1", Buffer.from(TEXT, "latin1"), /:10 : This line is not UTF-8/],
    ["UTF-32", Buffer.from("fffe00006e000000", "hex"), /UTF-32/],
    ["half a UTF-16 character", utf16(`\uFEFF${TEXT}`).subarray(0, -1), /UTF-16/],
    ["tabs", TEXT.replace("      cpus", "\tcpus"), /:7 : Tabs .* Indent with spaces/],
    ["a code fence", `\`\`\`yaml\n${TEXT}\`\`\`\n`, /:1 : This is a Markdown code fence/],
    ["a no-break space after a field", TEXT.replace("cpus: ", "cpus:\u00a0"), /:7 : .*no-break space/],
    ["indenting with no-break spaces", TEXT.replace("      cpus", "\u00a0\u00a0cpus"), /:7 : .*no-break space/],
    ["typographic quotes", TEXT.replace("debian-12", "“debian-12”"), /:6 : These are typographic quotes/],
    ["a number that is none", TEXT.replace("12\n", ".nan\n"), /:4 groups\[0\].count: Expected a number/],
    ["a tag", TEXT.replace("debian-12", "!include image.yaml"), /:6 : .*Tags are not supported/],
    ["an unknown alias", TEXT.replace("debian-12", "*image"), /:6 : The alias \*image has no anchor/],
    ["an unfilled template", TEXT.replace("debian-12", "{{ image }}"), /:6 : .*template/],
    ["text alone", "hello\n", /:1 : Expected fields/],
    ["nothing but comments", "# all gone\n---\n", /no fleet or VM here/],
    ["two fleets", `${TEXT}---\n${TEXT}`, /:16 : This is a second fleet, after fleet.yaml:1/],
    ["a VM and no fleet's name", "name: db\nimage: debian", /:1 : .*loadFleet\(paths, \{ name \}\)/],
  ])("is refused for %s", async (_, content, fault) => {
    expect(await faultsOf(content)).toEqual([expect.stringMatching(fault)]);
  });

  it("gives every fault at once, and says where in its message", async () => {
    const text = TEXT.replace("cpus: 2", "cpus: two").replace("port: 80", "prot: 80");
    await expect(load(text)).rejects.toThrow(
      /2 problems:\n.*fleet.yaml:7: groups\[0\].vm.cpus: .*\n.*fleet.yaml:14: groups\[0\].rollout.health.http.prot: .*"port"/,
    );
  });

  it("points into the anchor that holds a fault", async () => {
    const text = `x-size: &size\n  cpus: many\n${TEXT.replace("cpus: 2", "<<: *size")}`;
    expect(await faultsOf(text)).toEqual([expect.stringContaining("fleet.yaml:2 groups[0].vm.cpus:")]);
  });

  it("does not quote a broken line, which may hold a secret", async () => {
    for (const line of ["userData: |hunter2\n  x", 'userData: "a" hunter2', "userData: pass: hunter2"]) {
      expect((await faultsOf(line)).join()).not.toContain("hunter2");
    }
  });
});

describe("a file that would never finish", () => {
  const levels = (line: (previous: string) => string): string =>
    Array.from({ length: 30 }, (_, n) => `x-${n + 1}: &a${n + 1} ${line(`*a${n}`)}\n`).join("");

  it.each<[string, string, RegExp]>([
    ["an alias bomb", `x-0: &a0 [x]\n${levels((it) => `[${it}, ${it}, ${it}]`)}`, /limit of 1000000 values/],
    ["a merge bomb", `x-0: &a0 {x: 1}\n${levels((it) => `{<<: [${it}, ${it}, ${it}]}`)}`, /limit of 1000000 values/],
    ["aliases nested too deep", `x-0: &a0 [x]\n${levels((it) => `[[[${it}]]]`)}`, /limit of 64 levels/],
    ["an alias of itself", "vms: &all [*all]", /inside its own anchor/],
    ["endless brackets", "[".repeat(1_000_000), /limit of 64 levels/],
    ["more than 8MiB", "#".repeat(8 * 2 ** 20 + 1), /limit of 8MiB/],
  ])("is refused for %s", async (_, content, fault) => {
    expect(await faultsOf(content)).toEqual([expect.stringMatching(fault)]);
  });
});
