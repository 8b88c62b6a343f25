// A driver for "Box", a made-up hypervisor cluster whose VMs have one disk and no configurable network.
import {
  assertOwned,
  compareVm,
  type Difference,
  type Driver,
  type DriverContext,
  DroverError,
  decodeMark,
  diffVm,
  encodeMark,
  type Found,
  type Wanted,
} from "drover/driver";

export interface Box {
  id: string;
  node: string;
  name: string;
  /** Writing it makes the disk anew. */
  image: string;
  cpus: number;
  memoryMiB: number;
  running: boolean;
  description: string;
  tags: string[];
  /** Free text for tools. The mark goes here. */
  notes: string;
}

/** The platform's client. Each write is atomic, and has taken effect when it resolves. */
export interface BoxApi {
  nodes(signal: AbortSignal): Promise<{ name: string; cpus: number; memoryMiB: number }[]>;
  images(signal: AbortSignal): Promise<string[]>;
  list(signal: AbortSignal): Promise<Box[]>;
  /** Rejects if the id is in use. */
  create(box: Box, signal: AbortSignal): Promise<Box>;
  /** The image and the size can change only while the box is stopped. */
  update(id: string, changes: Partial<Box>, signal: AbortSignal): Promise<Box>;
  delete(id: string, signal: AbortSignal): Promise<void>;
}

const UNSUPPORTED = [
  ...["flavor", "storage", "clone", "cpuModel", "firmware", "autostart"],
  ...["rootDiskMiB", "disks", "networks", "cloudInit"],
];

const needsRestart = ({ kind }: Difference): boolean => ["image", "cpus", "memory"].includes(kind);

function toFound(box: Box): Found<Box> {
  const { id, name, cpus, memoryMiB, description, tags, notes } = box;
  return {
    ...{ id, name, cpus, memoryMiB, description, tags },
    ...(notes ? decodeMark(notes) : {}),
    host: box.node,
    state: box.running ? "running" : "stopped",
    phase: "settled",
    hostDiskMiB: 0,
    disks: [],
    nics: [],
    detail: box,
  };
}

export function boxDriver(api: BoxApi): Driver<Box, undefined> {
  async function write<T>(context: DriverContext, send: (signal: AbortSignal) => Promise<T>): Promise<T> {
    context.beforeWrite();
    // This client does not say whether a failed write arrived, so Drover must look before it tries again.
    return send(context.signal).catch((cause) => {
      throw new DroverError("platform", `Box did not confirm a write: ${cause}`, { cause, outcomeUnknown: true });
    });
  }

  /** Since it was observed, the VM may have been deleted, or have changed hands. */
  async function assertStillOurs(have: Found<Box>, { signal }: DriverContext): Promise<void> {
    const box = (await api.list(signal)).find(({ id }) => id === have.id);
    if (!box) throw new DroverError("not-found", `${have.name} is gone. Apply again.`, { retryable: true });
    assertOwned(have, toFound(box));
  }

  async function update(have: Found<Box>, changes: Partial<Box>, context: DriverContext): Promise<Found<Box>> {
    await assertStillOurs(have, context);
    return toFound(await write(context, (signal) => api.update(have.id, changes, signal)));
  }

  // Cut off after any of these writes, the VM differs from `want` in a way that the next call sees and finishes.
  async function converge(have: Found<Box> | undefined, want: Wanted, context: DriverContext): Promise<Found<Box>> {
    const { vm, cpus, memoryMiB, mark } = want;
    const { name, image = "", description = have?.description ?? "", tags = have?.tags ?? [] } = vm;
    const running = vm.state === "running";
    const labels = { name, description, tags, notes: encodeMark(mark) };
    if (!have) {
      const box = { id: want.id ?? mark.uid, node: want.host ?? "", image, cpus, memoryMiB, running, ...labels };
      return toFound(await write(context, (signal) => api.create(box, signal)));
    }
    const differences = compareVm(have, want);
    if (!differences.some(needsRestart)) return update(have, { ...labels, running }, context);
    const newDisk = differences.some(({ kind }) => kind === "image") ? { image } : {};
    const stopped = await update(have, { running: false }, context);
    const changed = await update(stopped, { ...labels, ...newDisk, cpus, memoryMiB }, context);
    return running ? update(changed, { running }, context) : changed;
  }

  return {
    type: "box",
    name: "box",
    traits: { placement: "drover", uniqueIds: true, concurrency: 4 },

    async observe({ signal }) {
      const [nodes, boxes] = await Promise.all([api.nodes(signal), api.list(signal)]);
      const hosts = nodes.map((node) => ({ ...node, labels: {}, diskMiB: null }));
      return { hosts, found: boxes.map(toFound), silent: [] };
    },

    async lookup(refs, { signal }) {
      const isWanted = ({ id, mark }: Found): boolean => refs.some((ref) => ref.id === id || ref.uid === mark?.uid);
      return { found: (await api.list(signal)).map(toFound).filter(isWanted), silent: [] };
    },

    async resolve({ vm, have }, { once, signal }) {
      const refused = Object.entries(vm)
        .filter(([field, value]) => UNSUPPORTED.includes(field) && value !== undefined)
        .map(([field]) => ({ path: field.replace("MiB", ""), message: "Box has no such setting. Remove it." }));
      const images = await once("images", () => api.images(signal));
      const needsImage = !have || (vm.image !== undefined && vm.image !== have.detail.image);
      if (needsImage && !images.includes(vm.image ?? "")) {
        refused.push({ path: "image", message: `Choose from: ${images.join(", ")}.` });
      }
      if (refused.length > 0) return { refused };
      const [cpus, memoryMiB] = [vm.cpus ?? have?.cpus ?? 1, vm.memoryMiB ?? have?.memoryMiB ?? 512];
      return { cpus, memoryMiB, hostDiskMiB: 0, resolved: undefined };
    },

    diff: (have, want) => diffVm(have, want, (difference) => (needsRestart(difference) ? "restart" : "none")),

    // With its id fixed before the create, a VM cannot be made twice.
    proposeIds: async (uids) => [...uids],
    converge,
    writeMark: (have, mark, context) => update(have, { notes: mark ? encodeMark(mark) : "" }, context),
    power: (have, state, context) => update(have, { running: state === "running" }, context),

    async remove(have, _keep, context) {
      await assertStillOurs(have, context);
      await write(context, (signal) => api.delete(have.id, signal));
    },

    async close() {},
  };
}
