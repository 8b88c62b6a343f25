import type { ApplyOptions, Fleet, GroupRollout, GroupSpec, VmSpec } from "drover";
import { type Lan, networksOf } from "./addresses.js";
import type { Round } from "./history.js";
import { declaredNameOf, KEPT_DISK, type Member, membersOf, surges, type Wish } from "./wish.js";

export const SECRET = "hunter2";
export const SNAPSHOT = "before";
export const INTERVAL_MS = 4000;

const SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBYBcN9YDkJlM/GMOUE4/hOZHejib/XvmL2mc4NfxJFd ops";
const BUDGETS = {
  none: {},
  half: { minAvailable: "50%" },
  "one down": { maxUnavailable: 1 },
  surge: { minAvailable: "100%" },
};

/** All but the wishes that goes into a declaration. */
export interface Setting {
  lan: Lan;
  /** The ids of the unmanaged VMs to adopt, by lineage. */
  adoptable: ReadonlyMap<string, string>;
  hooksFor(wish: Wish): GroupRollout;
}

/** The platform knows such an image by its checksum alone, so the checksum spells its name. Nothing is ever fetched. */
const imageSourceOf = (name: string) => ({
  url: "https://images.invalid/disk.qcow2",
  checksum: `sha256:${Buffer.from(name.padEnd(32)).toString("hex")}`,
});

export const imageNameOf = (image: string | null): string | null =>
  image?.startsWith("sha256:") ? Buffer.from(image.slice(7), "hex").toString().trim() : image;

const declaredImageOf = ({ image, byUrl }: Wish): string => (byUrl ? `url-${image.replaceAll("+", "x")}` : image);

export const userDataOf = ({ userData }: Wish): string => `#cloud-config\npassword: ${SECRET}-${userData}`;

function policyOf(wish: Wish): GroupRollout {
  return {
    ...BUDGETS[wish.budget],
    ...(surges(wish) && { surge: 1 }),
    ...(wish.serial !== "no" && { serial: wish.serial === "one" ? 1 : [1, "100%"] }),
    ...(wish.probed && { health: { tcp: { port: 80 } } }),
    healthInterval: `${INTERVAL_MS}ms`,
    healthTimeout: "20s",
    minReady: wish.minReady ? "4s" : "0s",
    onFailure: wish.revert ? "revert" : "stop",
    maxFailures: wish.tolerant ? 2 : 0,
  };
}

const formerNamesOf = (name: string, { renames }: Wish): string[] =>
  Array.from({ length: renames }, (_, index) => name.slice(0, -index - 1));

function overridesOf(member: Member, { lan, adoptable }: Setting): Omit<VmSpec, "name"> {
  const { lineage, wish, pin, stopped, handsOff, cpus } = member;
  const id = adoptable.get(lineage);
  const hasOwnNetworks = wish.addressing === "static" || wish.addressing === "declared MAC";
  return {
    ...(hasOwnNetworks && { networks: networksOf(member, lan) }),
    ...(id !== undefined && { adopt: { id } }),
    ...(pin && { placement: { host: pin } }),
    ...(stopped && { state: "stopped" }),
    ...(handsOff && { handsOff }),
    ...(cpus !== wish.cpus && { cpus }),
  };
}

function groupSpecOf(wish: Wish, first: Wish, setting: Setting): GroupSpec {
  const members = membersOf(wish);
  const name = declaredNameOf(wish);
  const listing = wish.counted
    ? {
        count: wish.count,
        formerly: formerNamesOf(name, wish),
        overrides: Object.fromEntries(members.map((member) => [member.key, overridesOf(member, setting)])),
      }
    : {
        members: members.map((it) => ({
          name: it.key,
          formerly: formerNamesOf(it.key, wish),
          ...overridesOf(it, setting),
        })),
      };
  return {
    name,
    ...listing,
    vm: {
      image: declaredImageOf(wish),
      cpus: wish.cpus,
      memory: `${wish.memoryGiB}GiB`,
      tags: [`t${wish.tag}`],
      networks: networksOf(members[0]!, setting.lan),
      // A key that is read from its file ends in a newline, which means nothing.
      cloudInit: { userData: userDataOf(wish), sshKeys: [wish.tag % 2 ? `${SSH_KEY}\n` : SSH_KEY] },
      disks: wish.disks.map((name) => ({ name, size: "1GiB", keep: name === KEPT_DISK })),
      ...(wish.protect && { protect: true }),
      ...(wish.failover && { storage: "shared", failover: true }),
    },
    ...(wish.apart && { spread: "require" }),
    ...(wish.after && wish !== first && { after: [declaredNameOf(first)] }),
    rollout: { ...policyOf(wish), ...setting.hooksFor(wish) },
  };
}

export function fleetOf(wishes: readonly Wish[], setting: Setting): Fleet {
  const first = wishes[0]!;
  const images = wishes.flatMap((wish) => (wish.byUrl ? [[declaredImageOf(wish), imageSourceOf(wish.image)]] : []));
  return {
    name: first.fleet,
    ...(images.length > 0 && { images: Object.fromEntries(images) }),
    groups: wishes.map((wish) => groupSpecOf(wish, first, setting)),
  };
}

/** The keys of each group's last member, and of the one after it. */
export const lastKeysOf = (wishes: readonly Wish[]): string[] =>
  wishes.flatMap((wish) =>
    membersOf({ ...wish, count: wish.count + 1 })
      .slice(-2)
      .map(({ key }) => key),
  );

export function allowDataLossOf(allow: Round["allow"], wishes: readonly Wish[]): ApplyOptions["allowDataLoss"] {
  if (allow === "root disks") return wishes.map((wish) => ({ group: declaredNameOf(wish), rootDisk: true }));
  if (allow === "logs") return wishes.flatMap(membersOf).map(({ key }) => ({ key, disks: ["logs"] }));
  return allow === "last members" ? lastKeysOf(wishes) : allow !== "nothing";
}
