import { existsSync, readFileSync } from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { run } from "../install.js";
import { installLab, labFile } from "./install.js";

/** One hypervisor. It has the pools `default` (its own) and `shared`, each with `base.qcow2`, and the bridge `br0`. */
export interface LabHost {
  /** Also its alias in `sshConfig`, which logs in as root. `operator` is in the libvirt group; `visitor` is not. */
  name: string;
  address: string;
  uri: string;
  /** Holds its `sshd_config`, `host_key`, `log/` and `lib/images/`. */
  folder: string;
}

/** What the sample guest answers on port 80. */
export interface GuestHealth {
  hostname: string;
  cpus: number;
  memoryKiB: number;
  uptime: number;
  /** How often this root disk has booted. */
  boots: number;
  bootId: string;
  firmware: "bios" | "uefi";
}

/** The lab that the libvirt suite runs. Whoever starts it holds the lock that `scripts/test-real.sh` takes. */
export const LAB_FOLDER = join(tmpdir(), "drover-lab-libvirt");

const script = (...args: string[]): Promise<unknown> => run("bash", [labFile("lab.sh"), ...args]);

/** A running lab. */
export class Lab {
  readonly hosts: LabHost[];
  readonly sshConfig: string;
  readonly key: string;
  readonly knownHosts: string;
  /** The sample guest's image, as a file on this machine. */
  readonly imageFile: string;
  /** The first three octets of the subnet. Guests may use .100 to .254. */
  readonly net: string;

  constructor(readonly folder = LAB_FOLDER) {
    const [, id, count] = /ID=(\d+)\nN=(\d+)/.exec(readFileSync(join(folder, "state"), "utf8")) ?? [];
    this.net = `10.213.${id}`;
    this.hosts = Array.from({ length: Number(count) }, (_, index) => {
      const name = `host${index + 1}`;
      const address = `${this.net}.${11 + index}`;
      return { name, address, uri: `qemu+ssh://${name}/system`, folder: join(folder, "hosts", name) };
    });
    this.sshConfig = join(folder, "ssh_config");
    this.key = join(folder, "id_ed25519");
    this.knownHosts = join(folder, "known_hosts");
    this.imageFile = join(folder, "shared", "base.qcow2");
  }

  /** Options for `libvirt()`. The shared pool is a local folder, which libvirt does not trust in a migration. */
  get driverOptions(): { hosts: string[]; ssh: { configFile: string }; migration: { unsafe: boolean } } {
    return {
      hosts: this.hosts.map(({ uri }) => uri),
      ssh: { configFile: this.sshConfig },
      migration: { unsafe: true },
    };
  }

  /** An address pool of the subnet, between two last octets. */
  pool(first = 100, last = 199): { cidr: string; range: [string, string] } {
    return { cidr: `${this.net}.0/24`, range: [`${this.net}.${first}`, `${this.net}.${last}`] };
  }

  /** Runs a shell command on a host as root, and gives its output. */
  async shell(host: string, command: string, input = ""): Promise<string> {
    const running = run("ssh", ["-F", this.sshConfig, host, command], { maxBuffer: 2 ** 26 });
    running.child.stdin?.on("error", () => {}).end(input);
    return (await running).stdout.trim();
  }

  /** Runs virsh on a host without SSH, so that it also works while the host is cut off. */
  async virsh(host: string, args: string[], input = ""): Promise<string> {
    const [pid = ""] = readFileSync(join(this.folder, "hosts", host, "pid"), "utf8").split(" ");
    // Node gives a child a socket for its input, which /dev/stdin cannot open.
    const command = ["sh", "-c", 'cat | virsh -q "$@"', "virsh", ...args];
    const running = run("nsenter", ["--target", pid, "--mount", "--net", "--uts", "--pid", ...command], {
      env: { PATH: "/usr/sbin:/usr/bin:/sbin:/bin", LANG: "C.UTF-8" },
      maxBuffer: 2 ** 26,
    });
    running.child.stdin?.on("error", () => {}).end(input);
    return (await running).stdout.trim();
  }

  /** The names of a host's domains, running or not. */
  async domains(host: string): Promise<string[]> {
    return (await this.virsh(host, ["list", "--all", "--name"])).split("\n").filter(Boolean).sort();
  }

  /** The files of a pool's folder. */
  async volumes(host: string, pool = "default"): Promise<string[]> {
    const path = pool === "shared" ? join(this.folder, "shared") : join(this.folder, "hosts", host, "lib", "images");
    return (await readdir(path)).sort();
  }

  /** Starts a guest that Drover did not make, at `<net>.<octet>`. */
  async boot(host: string, name: string, octet: number, pool = "default"): Promise<string> {
    await script("boot", this.folder, host, name, String(octet), pool);
    return `${this.net}.${octet}`;
  }

  /** Drops a host's management packets without a reset. Its guests stay reachable. */
  async cut(host: string): Promise<void> {
    await script("cut", this.folder, host);
  }

  async heal(host: string): Promise<void> {
    await script("heal", this.folder, host);
  }

  /** Ends a host's daemons and guests at once. */
  async powerOff(host: string): Promise<void> {
    await script("off", this.folder, host);
  }

  /** Starts a host that is off, and heals one that is cut off. */
  async powerOn(host: string): Promise<void> {
    await script("on", this.folder, host);
  }

  /** Asks a guest how it is, or gives `undefined` if it does not answer. */
  async health(address: string | null | undefined, timeoutMs = 5000): Promise<GuestHealth | undefined> {
    const text = await this.get(address, "/", timeoutMs);
    return text === undefined ? undefined : (JSON.parse(text) as GuestHealth);
  }

  /** Fetches from a guest: a seed file such as `/user-data`, or `/cgi-bin/disks`. */
  async get(address: string | null | undefined, path: string, timeoutMs = 5000): Promise<string | undefined> {
    if (!address?.startsWith(`${this.net}.`)) throw new Error(`${address} is not in the lab.`);
    try {
      const response = await fetch(`http://${address}${path}`, { signal: AbortSignal.timeout(timeoutMs) });
      return response.ok ? await response.text() : undefined;
    } catch {
      return undefined;
    }
  }

  /** Brings every host back, and removes every domain, and every volume but `base.qcow2`. */
  async reset(): Promise<void> {
    const clear = async ({ name }: LabHost): Promise<void> => {
      await this.powerOn(name);
      const uuids = (await this.virsh(name, ["list", "--all", "--uuid"])).split(/\s+/).filter(Boolean);
      const commands = uuids
        .map((uuid) => `destroy ${uuid}; undefine ${uuid} --nvram --managed-save --snapshots-metadata; `)
        .join("");
      // A batch has the status of its last command, so a domain that is already stopped is no failure.
      await this.virsh(name, [`${commands}version`]);
      for (const file of await this.volumes(name)) {
        if (file !== "base.qcow2") await rm(join(this.folder, "hosts", name, "lib", "images", file));
      }
    };
    await Promise.all(this.hosts.map(clear));
    for (const file of await this.volumes("host1", "shared")) {
      if (file !== "base.qcow2") await rm(join(this.folder, "shared", file));
    }
    await Promise.all(this.hosts.map(({ name }) => this.virsh(name, ["pool-refresh default; pool-refresh shared"])));
  }

  stop(): Promise<void> {
    return stopLab(this.folder);
  }
}

async function stopLab(folder: string): Promise<void> {
  if (existsSync(folder)) await script("down", folder);
}

/** Installs what is missing and starts a lab, in place of any that a killed run left in `folder`. */
export async function startLab({ folder = LAB_FOLDER, hosts = 3 } = {}): Promise<Lab> {
  const image = await installLab();
  await stopLab(folder);
  await script("up", folder, image, String(hosts));
  return new Lab(folder);
}
