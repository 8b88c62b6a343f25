import { Socket } from "node:net";
import type { Duplex } from "node:stream";
import type { Client } from "ssh2";
import { DroverError } from "../../base/errors.js";
import { untilAborted } from "../../base/wait.js";
import type { Hop } from "../config/route.js";
import { clause, USE_OPENSSH, unreachable } from "../errors.js";
import { describeKey } from "../trust/keys.js";
import { expectedKeys, judgeKey, recordKey, type Trust } from "../trust/policy.js";
import { hostKeyError } from "../trust/refusal.js";
import { chooseAlgorithms } from "./algorithms.js";
import type { Login } from "./login.js";

interface Handshake {
  client: Client;
  socket: Duplex;
  hop: Hop;
  trust: Trust;
  login: Login;
}

type Ssh2Error = Error & { level?: string };

function explain(error: Ssh2Error, { hop, login }: Handshake): DroverError {
  if (error.level === "client-authentication") return login.failure();
  if (/too many authentication failures/i.test(error.message)) return login.failure(clause(error.message));
  if (/no matching/i.test(error.message)) {
    const remedy = /host key/i.test(error.message)
      ? 'A server that signs only with SHA-1 needs "HostKeyAlgorithms +ssh-rsa" in ssh_config.'
      : "Check Ciphers, MACs and KexAlgorithms in ssh_config.";
    const message = `${hop.label} shares no algorithm with ssh2 (${clause(error.message)}). ${remedy} ${USE_OPENSSH}`;
    return new DroverError("unsupported", message, { host: hop.name, cause: error });
  }
  return unreachable(hop, error.message, error);
}

/** Checks the server's key, and only then logs in. */
export async function shakeHands(handshake: Handshake, signal: AbortSignal): Promise<void> {
  const { client, socket, hop, trust, login } = handshake;
  let accepted: Buffer | undefined;
  let isNew = false;
  let recorded: Promise<void> | undefined;

  const ready = new Promise<void>((resolve, reject) => {
    const hostVerifier = (key: Buffer): boolean => {
      // Asked again at each change of session keys.
      if (accepted) return accepted.equals(key);
      const verdict = judgeKey(trust, key, socket instanceof Socket ? socket.remoteAddress : undefined);
      if (typeof verdict !== "string") {
        reject(hostKeyError(hop, describeKey(key), verdict));
        return false;
      }
      [accepted, isNew] = [Buffer.from(key), verdict === "new"];
      return true;
    };
    client.on("ready", resolve);
    client.on("close", () => reject(unreachable(hop, "it closed the connection")));
    // An agent that will not sign is not the end: ssh2 goes on to the next key.
    client.on("error", (error: Ssh2Error) => error.level === "agent" || reject(explain(error, handshake)));
    client.on("change password", () => reject(login.failure("the password has expired")));
    client.connect({
      sock: socket,
      username: hop.settings.user,
      algorithms: chooseAlgorithms(hop.settings, expectedKeys(trust)),
      hostVerifier,
      authHandler: (allowed, _partial, attempt) => {
        // By now the server has proved that the key is its own.
        recorded ??= isNew && accepted ? recordKey(trust, hop, accepted) : Promise.resolve();
        recorded.then(() => socket.destroyed || attempt(login.next(allowed) as never)).catch(reject);
      },
      strictVendor: false,
      readyTimeout: 0,
      keepaliveInterval: hop.keepaliveIntervalMs,
      // ssh2 would give up on a slow link whose replies queue behind data. The session listens for any byte instead.
      keepaliveCountMax: Number.POSITIVE_INFINITY,
    });
  });
  await untilAborted(ready, signal);
}
