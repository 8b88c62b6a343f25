import { randomUUID } from "node:crypto";
import { DroverError, isDroverError } from "../../../base/errors.js";
import { renderUserData } from "../../shared/cloud-config.js";
import { idSchema, type Port, type Server, type Volume } from "../api/wire.js";
import type { Call } from "../connection.js";
import { encodeDescription } from "../description.js";
import { ATTEMPT, fleetPrefix, labelOf, markToMetadata } from "../labels.js";
import type { Want } from "../plan/resolved.js";
import { awaitFailedStep, awaitFault } from "../read/failure.js";
import { findUpload } from "../read/images.js";
import { outlast } from "../read/outlast.js";
import { isGone, isIdle, isStub, uidOf } from "../read/server-state.js";
import { markFor } from "./marking.js";
import { deletePort, providePorts } from "./ports.js";
import { deleteServer } from "./remove.js";
import { inTurn, sweepGroups } from "./server-groups.js";
import { deleteVolume, provideVolumes } from "./volumes.js";

// How long a request whose reply was lost is given to show up, before it may be sent again.
const LATE_ARRIVAL_MS = 10_000;

interface Build {
  want: Want;
  imageId: string;
  ports: Port[];
  volumes: Volume[];
  /** A server of this uid may exist, so its ports and volumes must stay. */
  mayExist: boolean;
}

export function encodeUserData({ vm }: Want): string | undefined {
  const text = renderUserData(vm.cloudInit);
  return text === undefined ? undefined : Buffer.from(text).toString("base64");
}

function serverBody({ want, imageId, ports, volumes }: Build, attempt: string): object {
  const { vm, resolved } = want;
  const { options } = resolved;
  const home = options.bootFromVolume
    ? { destination_type: "volume", volume_size: (vm.rootDiskMiB ?? 0) / 1024, volume_type: vm.storage }
    : { destination_type: "local" };
  const root = { boot_index: 0, source_type: "image", uuid: imageId, delete_on_termination: true, ...home };
  const data = volumes.map(({ id }) => ({
    boot_index: -1,
    source_type: "volume",
    destination_type: "volume",
    uuid: id,
  }));
  // The id in a recreated VM's mark is that of the server before.
  const mark = { ...markFor(want, ports), id: undefined };
  return {
    name: vm.name,
    description: encodeDescription(vm.description),
    flavorRef: resolved.flavor.id,
    imageRef: options.bootFromVolume ? undefined : imageId,
    block_device_mapping_v2: options.bootFromVolume || data.length > 0 ? [root, ...data] : undefined,
    networks: ports.length > 0 ? ports.map(({ id }) => ({ port: id })) : "none",
    availability_zone: vm.placement.zone,
    host: want.host ?? undefined,
    key_name: options.keyPair,
    config_drive: options.configDrive,
    user_data: encodeUserData(want),
    metadata: { ...options.metadata, ...markToMetadata(mark), [ATTEMPT]: attempt },
    tags: [...(vm.tags ?? []), labelOf(want.mark.uid)],
  };
}

const withUid = (servers: readonly Server[], uid: string): Server[] =>
  servers.filter((server) => uidOf(server) === uid && !isGone(server));

/** Sends the create once, and gives the server's id. After a lost reply it looks for the server instead. */
async function send(call: Call, build: Build, groupId: string | undefined): Promise<string> {
  const { uid } = build.want.mark;
  const attempt = randomUUID();
  const body = { server: serverBody(build, attempt), ...(groupId && { "os:scheduler_hints": { group: groupId } }) };
  call.attempts.set(attempt, uid);
  try {
    const reply = await call.api.send("compute", "POST", "/servers", body, { secret: encodeUserData(build.want) });
    build.mayExist = true;
    return reply.read("server", idSchema).id;
  } catch (error) {
    if (!isDroverError(error) || !error.outcomeUnknown) throw error;
    build.mayExist = true;
    const end = call.context.clock.now() + LATE_ARRIVAL_MS;
    const arrived = await call.servers
      .until(
        [{ uid }],
        call.context,
        (all) => withUid(all, uid)[0] ?? (call.context.clock.now() < end ? undefined : null),
      )
      .catch(() => null);
    if (!arrived) throw error;
    return arrived.id;
  }
}

/** Waits for every server of the uid, and keeps one. Only the answers to this driver's own requests are deleted. */
async function awaitBuild(call: Call, { mark: { uid }, vm }: Want, id: string): Promise<Server> {
  await outlast(call, id, "BUILD");
  const built = await call.servers.until([{ uid, id }], call.context, (all) => {
    const servers = withUid(all, uid);
    return servers.every(isIdle) && !all.some((one) => one.id === id && isStub(one)) ? servers : undefined;
  });
  const isFresh = ({ metadata }: Server): boolean => call.attempts.get(metadata[ATTEMPT] ?? "") === uid;
  const rank = (server: Server): number => (isFresh(server) ? 1 + Number(server.status === "ERROR") : 0);
  const [kept, ...doubles] = built.sort((a, b) => rank(a) - rank(b));
  if (!kept) throw new DroverError("not-found", `${vm.name} was deleted while it was built.`, { vm: vm.key });
  if (!doubles.every(isFresh)) {
    const ids = built.map((server) => server.id).join(", ");
    throw new DroverError("conflict", `Several servers claim to be ${vm.name}: ${ids}. Delete all but one.`, {
      vm: vm.key,
    });
  }
  for (const double of doubles) await deleteServer(call, double);
  if (kept.status === "ERROR" && isFresh(kept)) return kept;
  for (const [attempt, owner] of call.attempts) if (owner === uid) call.attempts.delete(attempt);
  return kept;
}

async function build(call: Call, state: Build, groupId: string | undefined): Promise<Server> {
  const { vm } = state.want;
  const server = await awaitBuild(call, state.want, await send(call, state, groupId));
  if (server.status !== "ERROR" || !call.attempts.delete(server.metadata[ATTEMPT] ?? "")) return server;
  const [fault, { foundNoHost }] = await Promise.all([awaitFault(call, server), awaitFailedStep(call, server, "")]);
  // It holds no data, and would use up quota.
  await deleteServer(call, server);
  state.mayExist = false;
  const code = foundNoHost ? "no-capacity" : "platform";
  throw new DroverError(code, `Nova could not build ${vm.name}: ${fault}`, { vm: vm.key, cause: { message: fault } });
}

/** The server that the uid has, if any. It throws if a part of the cloud that could hold one does not answer. */
export async function findByUid(call: Call, want: Want): Promise<Server | undefined> {
  const [{ uid }, vm] = [want.mark, want.vm];
  const listed = await call.servers.look([{ uid }], call.context);
  const [first, second] = withUid(listed, uid);
  if (first) return second ? awaitBuild(call, want, first.id) : first;
  if (!listed.some(isStub)) return undefined;
  const message = `${vm.name} was not created, because a cell of Nova does not answer and it may be there.`;
  throw new DroverError("unreachable", message, { vm: vm.key, retryable: true });
}

/** Makes a server around the uid's ports and volumes. If that provably fails, what was made for it goes too. */
export async function createServer(call: Call, want: Want): Promise<Server> {
  const { networks, group } = want.resolved;
  const { imageSource } = want.vm;
  const imageId = imageSource ? (await findUpload(call.api, imageSource.checksum))?.id : want.resolved.imageId;
  if (imageId === undefined || networks === undefined) {
    throw new DroverError("conflict", `${want.vm.name} or its image has been deleted since the plan. Plan again.`, {
      vm: want.vm.key,
    });
  }
  const state: Build = { want, imageId, ports: [], volumes: [], mayExist: false };
  const undo: (() => Promise<void>)[] = [() => sweepGroups(call, fleetPrefix(want.vm.fleet))];
  try {
    state.ports = await providePorts(call, want, (port) => undo.push(() => deletePort(call.api, port)));
    state.volumes = await provideVolumes(call, want, [], (volume) => undo.push(() => deleteVolume(call, volume)));
    return await inTurn(call, group, (groupId) => build(call, state, groupId));
  } catch (error) {
    const isFinal = isDroverError(error) && !error.outcomeUnknown && !error.retryable && !state.mayExist;
    // What cannot be undone now is still found by its uid, and the first error is the one to report.
    if (isFinal) for (const step of undo) await step().catch(() => undefined);
    throw error;
  }
}
