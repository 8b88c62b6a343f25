import { copyFile, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type Cluster, type ClusterOptions, createCluster, type Fleet, memoryStore, type Vm } from "drover";
import { type LibvirtOptions, libvirt } from "drover/libvirt";
import { afterEach, expect, onTestFinished, vi } from "vitest";
import type { VmSpec } from "../../../src/model/fleet.js";
import { type GuestHealth, Lab } from "../../lab/libvirt/index.js";

export const lab = new Lab();
export const HOSTS = lab.hosts.map(({ name }) => name);
export const SMALL = { image: "base.qcow2", cpus: 1, memory: "256MiB", networks: [{ network: "br0", pool: "lan" }] };
export const HEALTHY = { health: { http: { port: 80 } }, healthInterval: "500ms" };
/** For tests that do not wait for their guests to boot. */
export const ABRUPT = { shutdown: { timeout: "1ms", force: true } };

/** On a loaded machine a host can seem silent for longer than the default allows. */
export const DRIVER = { ...lab.driverOptions, timeout: "1m" };

const clusters: Cluster[] = [];

/** Closes the file's clusters and empties the lab after each test. */
export function cleanUpAfterEach(): void {
  afterEach(async () => {
    await Promise.all(clusters.splice(0).map((cluster) => cluster.close()));
    await lab.reset();
  });
}

export function openCluster(driver: Partial<LibvirtOptions> = {}, options: Partial<ClusterOptions> = {}): Cluster {
  const drivers = [libvirt({ ...DRIVER, ...driver })];
  const cluster = createCluster({ drivers, store: memoryStore(), pools: { lan: lab.pool() }, ...options });
  clusters.push(cluster);
  return cluster;
}

/** A fleet of one VM, called `db` unless the spec says otherwise. */
export const single = (spec: Partial<VmSpec> = {}, rollout?: Fleet["rollout"]): Fleet => ({
  name: "shop",
  defaults: SMALL,
  vms: [{ name: "db", ...spec }],
  rollout,
});

/** Applies a fleet, checks that nothing is left to plan, and gives its first VM. */
export async function applyOne(cluster: Cluster, fleet: Fleet, allowDataLoss = false): Promise<Vm & { host: string }> {
  const { vms } = await cluster.apply(fleet, { allowDataLoss });
  await expectNoChanges(cluster, fleet);
  return vms[0] as Vm & { host: string };
}

export async function expectNoChanges(cluster: Cluster, fleet: Fleet): Promise<void> {
  expect(await cluster.plan(fleet)).toMatchObject({ steps: [], blocked: [] });
}

export const eventually = <T>(look: () => Promise<T>): Promise<T> =>
  vi.waitFor(look, { timeout: 180_000, interval: 300 });

export const answerOf = (address: string | null): Promise<GuestHealth> =>
  eventually(async () => (await lab.health(address)) ?? Promise.reject(new Error(`${address} does not answer`)));

/** The guest's disks by serial number, after writing `SERIAL=WORD` to one if that is given. */
export function disksOf(
  address: string | null,
  write = "",
): Promise<Record<string, { sizeMiB: number; word: string }>> {
  return eventually(async () => JSON.parse((await lab.get(address, `/cgi-bin/disks?${write}`, 30_000)) ?? ""));
}

/** Every definition in the lab as `host/name`. */
export async function allDomains(): Promise<string[]> {
  return (
    await Promise.all(HOSTS.map(async (host) => (await lab.domains(host)).map((name) => `${host}/${name}`)))
  ).flat();
}

/** Every file but the base image as `host/name`, or `shared/name`. */
export async function allVolumes(): Promise<string[]> {
  const lists = [...HOSTS, "shared"].map(async (place) =>
    (await lab.volumes(place, place)).filter((name) => name !== "base.qcow2").map((name) => `${place}/${name}`),
  );
  return (await Promise.all(lists)).flat();
}

/** Checks that the lab holds these VMs, each defined once, and besides `others` only the volumes that they use. */
export async function expectOnly(vms: readonly Vm[], others: string[] = []): Promise<void> {
  const used = [...others];
  const defined: string[] = [];
  const volumes = await allVolumes();
  for (const host of HOSTS) {
    for (const id of (await lab.virsh(host, ["list", "--all", "--persistent", "--uuid"]))
      .split(/\s+/)
      .filter(Boolean)) {
      defined.push(`${host}/${id}`);
      const files = (await lab.virsh(host, ["domblklist", id])).matchAll(/libvirt\/(images|shared)\/(\S+)/g);
      used.push(...[...files].map(([, folder, name]) => `${folder === "shared" ? folder : host}/${name}`));
      // A log exists only once the guest has been started.
      const log = /<log file='[^']*\/(images|shared)\/([^']+)'/.exec(await lab.virsh(host, ["dumpxml", id]));
      used.push(...volumes.filter((name) => log && name === `${log[1] === "shared" ? log[1] : host}/${log[2]}`));
    }
  }
  expect(defined.sort()).toEqual(vms.map(({ host, id }) => `${host}/${id}`).sort());
  expect(await allDomains()).toHaveLength(vms.length);
  expect(volumes.sort()).toEqual(used.sort());
}

/** Copies the base image to a second name on every host. */
export async function addImage(name: string): Promise<string[]> {
  await Promise.all(lab.hosts.map(({ folder }) => copyFile(lab.imageFile, join(folder, "lib", "images", name))));
  return HOSTS.map((host) => `${host}/${name}`);
}

export function migrateByHand(from: string, to: string, id: string, flags: string): Promise<string> {
  return lab.shell(from, `virsh migrate --live --unsafe ${flags} ${id} qemu+ssh://${to}/system`);
}

export const otherHost = (...taken: (string | null)[]): string => HOSTS.find((host) => !taken.includes(host))!;

export async function temporaryFolder(): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), "drover-libvirt-"));
  onTestFinished(() => rm(folder, { recursive: true, force: true }));
  return folder;
}

/** A fleet of one VM on host1 that is never started. */
export const stopped = (spec: Partial<VmSpec> = {}): Fleet =>
  single({ state: "stopped", placement: { host: "host1" }, ...spec });

export const withXml = (devices: string): Partial<VmSpec> => ({
  driverOptions: { libvirt: { xml: `<domain><devices>${devices}</devices></domain>` } },
});

/** The file behind one of a domain's disks. */
export async function fileOf(host: string, domain: string, target = "vda"): Promise<string> {
  return new RegExp(`${target}\\s+(\\S+)`).exec(await lab.virsh(host, ["domblklist", domain]))?.[1] ?? "";
}

/** One file of a domain's seed, read as its guest would. */
export async function seedFile(host: string, domain: string, name: string): Promise<string> {
  const raw = `qemu-img convert -U -f qcow2 -O raw ${await fileOf(host, domain, "vdz")} /run/seed.iso`;
  return lab.shell(host, `${raw} && isoinfo -J -i /run/seed.iso -x /${name}`);
}

/** Writes a mark of its own into a disk that is not in use, which {@link isStamped} looks for. */
export const stamp = (host: string, file: string): Promise<string> =>
  lab.shell(host, `qemu-io -f qcow2 -c 'write -P 0x5a 512k 512' ${file}`);

export const isStamped = async (host: string, file: string): Promise<boolean> =>
  (await lab.shell(host, `qemu-io -f qcow2 -r -U -c 'read -v 512k 16' ${file}`)).includes("5a 5a 5a 5a");

/** Defines a domain called `db` with virsh alone, around a copy of the base image. */
export async function defineByHand(
  host: string,
  { machine = "pc", folder = "images", devices = "", cpu = "", isUefi = false } = {},
): Promise<string> {
  const file = `/var/lib/libvirt/${folder}/db.qcow2`;
  await lab.shell(
    host,
    `cp /var/lib/libvirt/images/base.qcow2 ${file} && virsh -q 'pool-refresh default; pool-refresh shared'`,
  );
  const disk = `<disk type='file'><driver name='qemu' type='qcow2'/><source file='${file}'/><target dev='vda'/></disk>`;
  const firmware = isUefi ? " firmware='efi'" : "";
  const os = `<os${firmware}><type arch='x86_64' machine='${machine}'>hvm</type></os><features><acpi/></features>`;
  const xml = `<domain type='qemu'><name>db</name><memory unit='MiB'>128</memory>${os}${cpu}<devices>${disk}${devices}</devices></domain>`;
  await lab.virsh(host, ["define", "/dev/stdin"], xml);
  return file;
}

export const adopted = (spec: Partial<VmSpec> = {}): Fleet => ({
  name: "shop",
  vms: [{ name: "db", adopt: true, ...spec }],
});

/** Repeats a command that makes a LUKS image. qemu-img times its key derivation, and fails if that fits in one clock tick. */
export const untilCalibrated = (command: string): string =>
  `(for try in $(seq 20); do ${command} && exit; done; exit 1)`;
