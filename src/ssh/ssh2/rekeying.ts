import type { Client } from "ssh2";
import { systemClock } from "../../base/clock.js";
import { readSize, readTime } from "../config/directives.js";
import type { Settings } from "../config/settings.js";

/** Keeps to `RekeyLimit` until `ended` fires. Gives the function that counts the bytes which pass, either way. */
export function rekeying(client: Client, settings: Settings, ended: AbortSignal): (bytes: number) => void {
  const [size = "", time = ""] = settings.get("rekeylimit")?.words ?? [];
  const [mostBytes, longestMs] = [readSize(size) || Number.POSITIVE_INFINITY, readTime(time)];
  let passed = 0;
  let cancel = (): void => {};

  function rekeyIn(ms: number): void {
    cancel();
    if (!ended.aborted) cancel = systemClock.setTimer(ms, rekey, { background: true });
  }

  function rekey(): void {
    // ssh2 has this call for servers, and does not pass it on to clients.
    const { _protocol: protocol, _sock: socket } = client as unknown as {
      _protocol: { rekey(): void };
      _sock: { writable: boolean; readable: boolean };
    };
    passed = 0;
    if (socket.writable && socket.readable) protocol.rekey();
    if (longestMs) rekeyIn(longestMs);
  }

  if (longestMs) rekeyIn(longestMs);
  ended.addEventListener("abort", () => cancel());
  return (bytes) => {
    if (passed < mostBytes && passed + bytes >= mostBytes) rekeyIn(0);
    passed += bytes;
  };
}
