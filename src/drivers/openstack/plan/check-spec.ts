import * as z from "zod/mini";
import type { Problem } from "../../../base/errors.js";
import { check, fields } from "../../../base/schema.js";
import type { DesiredVm } from "../../../model/desired.js";
import { renderUserData } from "../../shared/cloud-config.js";
import { canStoreDescription } from "../description.js";
import { isLabel, PREFIX } from "../labels.js";
import { collectInto, OPTIONS_PATH, type Refuse, type VmOptions } from "./resolved.js";

// Nova takes 65,535 characters of base64.
const LONGEST_USER_DATA = 49_149;
// It allows 50 tags and 128 metadata items, and Drover's own count too.
export const MOST_TAGS = 49;
const MOST_METADATA = 100;

const text = z.string().check(z.minLength(1));

const optionsSchema: z.ZodMiniType<VmOptions> = fields({
  keyPair: z.optional(text),
  securityGroups: z.optional(z.array(text)),
  floatingIp: z.optional(
    z.union([fields({ network: text }), fields({ address: text }), z.literal(false)], {
      error: "Expected { network }, { address } or false.",
    }),
  ),
  bootFromVolume: z.optional(z.boolean()),
  configDrive: z.optional(z.boolean()),
  serverGroup: z.optional(text),
  metadata: z.optional(z.record(z.string(), z.string())),
});

function checkText(path: string, value: string | undefined, longest: number, refuse: Refuse): void {
  if (value === undefined) return;
  if (value.length > longest) refuse(path, `Nova's limit is ${longest} characters.`);
  if (/[\u{10000}-\u{10ffff}]/u.test(value)) refuse(path, "Nova's database cannot hold emoji. Leave them out.");
}

function checkWords({ name, description, tags = [] }: DesiredVm, { metadata = {} }: VmOptions, refuse: Refuse): void {
  checkText("name", name, 255, refuse);
  if (name !== name.trim()) refuse("name", "Nova takes no name that starts or ends with a space.");
  checkText("description", description, 255, refuse);
  if (!canStoreDescription(description ?? "")) refuse("description", "Nova takes only printable text and line breaks.");

  if (tags.length > MOST_TAGS) refuse("tags", `The limit is ${MOST_TAGS} tags.`);
  if (new Set(tags.map((tag) => tag.toLowerCase())).size < tags.length) {
    refuse("tags", "Nova takes tags that differ only in case for the same. Keep one of them.");
  }
  for (const tag of tags) {
    checkText("tags", tag, 60, refuse);
    if (/[/,]/.test(tag) || isLabel(tag)) refuse("tags", `A tag cannot hold "/" or ",", or start with "${PREFIX}".`);
  }

  const path = `${OPTIONS_PATH}.metadata`;
  if (Object.keys(metadata).length > MOST_METADATA) refuse(path, `The limit is ${MOST_METADATA} items.`);
  for (const [key, value] of Object.entries(metadata)) {
    checkText(`${path}.${key}`, value, 255, refuse);
    if (/^[\w:. -]{1,255}$/.test(key) && !isLabel(key)) continue;
    refuse(`${path}.${key}`, `A key has letters, digits, spaces and "-_:.", and does not start with "${PREFIX}".`);
  }
}

function checkDisks({ disks = [], rootDiskMiB, storage }: DesiredVm, options: VmOptions, refuse: Refuse): void {
  const checkSize = (path: string, mib: number): void => {
    if (mib % 1024 !== 0) refuse(path, `Volumes come in whole GiB. Write "${Math.ceil(mib / 1024)}GiB".`);
  };
  for (const [index, { sizeMiB }] of disks.entries()) checkSize(`disks[${index}].size`, sizeMiB);
  if (options.bootFromVolume && rootDiskMiB === undefined) refuse("rootDisk", "bootFromVolume needs this size.");
  else if (options.bootFromVolume) checkSize("rootDisk", rootDiskMiB ?? 0);
  else if (storage !== undefined && disks.length === 0) {
    refuse("storage", "This is a volume type, and the VM has no volume. Set bootFromVolume, or leave it out.");
  }
}

function checkUnsupported(vm: DesiredVm, options: VmOptions, refuse: Refuse): void {
  const { placement, group } = vm;
  const spreads = group !== undefined && group.spread !== "none";
  const rules: [path: string, isDeclared: unknown, advice: string][] = [
    ["clone", vm.clone, "The cloud decides how an image is copied. Leave this out."],
    ["cpuModel", vm.cpuModel, "The cloud decides the CPU model. Choose a flavor instead."],
    ["firmware", vm.firmware, "The image decides the firmware, by its property hw_firmware_type."],
    ["autostart", vm.autostart, "The cloud decides whether servers start with their host. Leave this out."],
    ["placement.labels", Object.keys(placement.labels ?? {}).length, "Nova picks the host. Use placement.zone."],
    ["spreadOver", group?.spreadOver, "A server group spreads over hosts only. Give each member a placement.zone."],
    [
      "placement.together",
      placement.together && (spreads || options.serverGroup),
      'A server can be in only one server group. Set spread: "none" and no serverGroup, or leave this out.',
    ],
  ];
  for (const [path, isDeclared, advice] of rules) if (isDeclared) refuse(path, advice);
  for (const [index, { vlan }] of (vm.networks ?? []).entries()) {
    if (vlan !== undefined) refuse(`networks[${index}].vlan`, "The Neutron network decides the VLAN. Leave this out.");
  }
}

/** Everything that is wrong with a spec on any OpenStack cloud, and its escape hatch if that is sound. */
export function checkSpec(vm: DesiredVm): { options: VmOptions; problems: Problem[] } {
  const { value: options = {}, problems } = check(optionsSchema, vm.driverOptions.openstack ?? {}, OPTIONS_PATH);
  const refuse = collectInto(problems);
  checkWords(vm, options, refuse);
  checkDisks(vm, options, refuse);
  checkUnsupported(vm, options, refuse);
  const bytes = Buffer.byteLength(renderUserData(vm.cloudInit) ?? "");
  if (bytes > LONGEST_USER_DATA) {
    refuse("cloudInit", `The user data comes to ${bytes} bytes, and Nova's limit is ${LONGEST_USER_DATA}.`);
  }
  return { options, problems };
}
