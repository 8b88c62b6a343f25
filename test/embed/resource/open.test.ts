import { existsSync } from "node:fs";
import { join } from "node:path";
import { type ClusterConfig, openCluster } from "drover/resource";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { resolveSecrets } from "../../../src/embed/resource/secrets.js";
import { startProxmox } from "../../lab/proxmox/index.js";
import { type Files, folderWith } from "../folder.js";
import { createWorld } from "./world.js";

function workIn(files: Files): string {
  const folder = folderWith(files);
  const cwd = vi.spyOn(process, "cwd").mockReturnValue(folder);
  onTestFinished(() => cwd.mockRestore());
  return folder;
}

describe("built-in drivers and stores", () => {
  it("are opened by type, with a secret that is read at each opening", async () => {
    const pve = await startProxmox();
    onTestFinished(() => pve.stop());
    const path = join(folderWith(), "store");
    const config = {
      drivers: [{ type: "proxmox", ...pve.options, token: { env: "TOKEN" } }],
      store: { type: "file", path },
      pools: { ids: { range: [1, 9] } },
    };
    await using cluster = await openCluster(config, { env: { TOKEN: pve.options.token } });
    expect((await cluster.hosts()).map(({ name }) => name)).toEqual(["pve1", "pve2", "pve3"]);
    expect([await cluster.registry.allocate("ids", "a"), existsSync(path)]).toEqual(["1", true]);
    await using stranger = await openCluster(config, { env: { TOKEN: "drover@pve!lab=wrong" } });
    await expect(stranger.hosts()).rejects.toMatchObject({ code: "auth-failed" });
  });

  it.each(["file", "s3", "postgres", "memory"])("report their own faults together, with a %s store", async (type) => {
    const drivers = ["libvirt", "proxmox", "openstack"].map((driver) => ({ type: driver, colour: "red" }));
    const error = await openCluster({ drivers, store: { type, colour: "red" } }).catch((caught) => caught);
    expect(error.problems.map(({ path }: { path: string }) => path)).toEqual(
      expect.arrayContaining(["drivers[0].colour", "drivers[1].colour", "drivers[2].colour", "store.colour"]),
    );
  });

  it("are suggested for a misspelt type", async () => {
    await expect(openCluster({ drivers: [{ type: "libvrt" }], store: { type: "fiel" } })).rejects.toThrow(
      /drivers\[0\].type: Unknown type. Did you mean "libvirt"\?\n.*store.type: .*"file"/,
    );
  });
});

describe("modules", () => {
  const IPAM = "({ prefix }) => ({ take: (key) => prefix + key, release() {} })";

  it.each([
    [{ module: "./ipam.mjs" }, { "ipam.mjs": `export default ${IPAM}` }],
    [{ module: "./ipam.cjs", export: "ipam" }, { "ipam.cjs": `Object.assign(exports, { ipam: ${IPAM} })` }],
    [{ module: "my-ipam" }, { "node_modules/my-ipam/index.js": `module.exports = ${IPAM}` }],
  ])("are found from the working directory: %o", async (plugin, files) => {
    workIn(files);
    const pools = { names: { ...plugin, prefix: { env: "PREFIX" } } };
    await using cluster = await openCluster({ ...createWorld().cluster, pools }, { env: { PREFIX: "vm-" } });
    expect(await cluster.registry.allocate("names", "db")).toBe("vm-db");
  });

  it("say what is missing", async () => {
    workIn({ "store.mjs": "export const myStore = () => ({})" });
    const open = (store: ClusterConfig["store"]) => openCluster({ ...createWorld().cluster, store });
    await expect(open({ module: "./absent.mjs" })).rejects.toMatchObject({ code: "missing-dependency" });
    await expect(open({ module: "./store.mjs" })).rejects.toThrow(/exports no function "default".*myStore/);
  });
});

describe("secrets", () => {
  it("come from the environment, files and the host, and a label called env is none", async () => {
    const windows = Buffer.from("\uFEFFtoken\r\n", "utf16le");
    const folder = folderWith({ token: "token\n", windows, key: "line\nline\n" });
    const files = ["token", "windows", "key"].map((name) => ({ file: join(folder, name) }));
    const config = { a: { env: "A" }, b: { config: "b" }, files, labels: { env: "prod" } };
    expect(await resolveSecrets(config, { env: { A: "one" }, config: (key) => `${key}!` }, [])).toEqual({
      a: "one",
      b: "b!",
      files: ["token", "token", "line\nline\n"],
      labels: { env: "prod" },
    });
  });

  const utf16 = (text: string): Buffer => Buffer.from(text, "utf16le");

  it.each([
    ["UTF-8 with a mark and CRLF", "\uFEFFtökën\r\n"],
    ["UTF-16BE", utf16("\uFEFFtökën\r\n").swap16()],
    ["UTF-16 without a mark", utf16("tökën")],
    ["the space that cmd's echo adds", "tökën \r\n"],
    ["blank lines around it", "\n tökën\n  \n"],
  ])("are read from a file with %s", async (_, token) => {
    expect(await resolveSecrets({ file: join(folderWith({ token }), "token") }, {}, [])).toBe("tökën");
  });

  it.each([
    ["Latin-1", Buffer.from("tökën", "latin1")],
    ["UTF-32", Buffer.from("fffe000074000000", "hex")],
  ])("are refused by the file's name if it is %s", async (_, token) => {
    const drivers = [{ type: "proxmox", token: { file: join(folderWith({ token }), "token") } }];
    await expect(openCluster({ drivers, store: { type: "memory" } })).rejects.toThrow(/token cannot be read.*as UTF-8/);
  });

  it("that are missing or empty are all named", async () => {
    const folder = folderWith({ empty: "\n" });
    const keys = [{ env: "UNSET" }, { env: "EMPTY" }, { file: join(folder, "gone") }, { file: join(folder, "empty") }];
    const config = { drivers: [{ type: "libvirt", ssh: { keys } }], store: { type: "memory" } };
    await expect(openCluster(config, { env: { EMPTY: "" } })).rejects.toThrow(
      /drivers\[0\].ssh.keys\[0\]: .*UNSET is not set.*\n.*EMPTY.*\n.*gone cannot be read.*\n.*empty is empty/,
    );
  });
});
