import * as z from "zod/mini";
import { fields } from "../../../base/schema.js";
import { poolSchema } from "../options.js";

/** A VM's `driverOptions.proxmox`. */
export interface ProxmoxVmOptions {
  /** Raw keys of the VM's configuration, as `qm set` takes them. Those that a field of the spec covers are refused. */
  config?: Record<string, string | number | boolean>;
  /** The resource pool, in place of the driver's. */
  pool?: string;
  /** Cloud-init files that are already on shared storage, such as `{ user: "nfs:snippets/web.yaml" }`. */
  snippets?: { user?: string; vendor?: string; network?: string; meta?: string };
}

declare global {
  namespace Drover {
    interface DriverOptions {
      proxmox?: ProxmoxVmOptions;
    }
  }
}

const RESERVED: [RegExp, string][] = [
  [/^(name|description|tags|memory)$/, "Use the spec's field of this name."],
  [/^(cores|vcpus|smp)$/, "Use `cpus`."],
  [/^onboot$/, "Use `autostart`."],
  [/^bios$/, "Use `firmware`."],
  [/^(net|ipconfig)\d+$/, "Use `networks`."],
  [/^(ciuser|sshkeys|nameserver|searchdomain)$/, "Use `cloudInit`."],
  [/^cicustom$/, "Use `snippets`, beside `config`."],
  [/^cdrom$/, 'Name the slot, as in ide0: "store:iso/file.iso,media=cdrom".'],
  [
    /^(lock|template|delete|revert|force|digest|skiplock|background_delay|node|vmid|unused\d+)$/,
    "Drover needs this key for itself.",
  ],
];

/** Why a raw key cannot be set, if it cannot. */
export function objectionTo(key: string, value: unknown): string | undefined {
  if (!/^[a-z][a-z0-9_-]*$/.test(key)) return "This is not the name of a configuration key.";
  if (/[\r\n]/.test(String(value))) return "A value must be one line.";
  if (/^(scsi|virtio|sata|ide)\d+$/.test(key) && !/media=cdrom|:cloudinit/.test(String(value))) return "Use `disks`.";
  return RESERVED.find(([pattern]) => pattern.test(key))?.[1];
}

const ROOT_ONLY =
  /^(affinity|hugepages|keephugepages|arch|hookscript|args|ivshmem|vmgenid|spice_enhancements|amd-sev|intel-tdx|parallel\d+)$/;

/** Why nobody but `root@pam`, and not even that user's tokens, may set a key to this value. */
export function needsRoot(key: string, value: string | null): string | undefined {
  const isHostDevice =
    /^(hostpci|usb|serial)\d+$/.test(key) && value !== null && !/mapping=|spice|^socket$/i.test(value);
  if (!isHostDevice && !ROOT_ONLY.test(key)) return undefined;
  const remedy = isHostDevice ? "Use a resource mapping" : "Set it on the template or by hand";
  return `Proxmox lets only root@pam, logged in with a password, set "${key}" so. ${remedy}.`;
}

const snippet = z.optional(
  z.string().check(z.regex(/^[a-z][\w.-]*:snippets\/[^,/\s]+$/i, { error: 'Expected "storage:snippets/file".' })),
);

export const vmOptionsSchema: z.ZodMiniType<ProxmoxVmOptions> = fields({
  config: z.optional(
    z.record(
      z.string(),
      z.union([z.string(), z.number(), z.boolean()], { error: "Expected text, a number, true or false." }),
    ),
  ),
  pool: z.optional(poolSchema),
  snippets: z.optional(fields({ user: snippet, vendor: snippet, network: snippet, meta: snippet })),
});
