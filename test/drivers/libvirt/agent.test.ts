import { libvirt } from "drover/libvirt";
import { expect, onTestFinished, test, vi } from "vitest";
import { FAULT } from "../../../src/drivers/libvirt/rpc/errors.js";
import { context, FakeDaemon, markedDomain, refuse } from "./fake-daemon.js";

const DEVICES = `<disk type='file'><driver type='qcow2'/><source file='/disks/db' index='2'/><target dev='vda'/></disk>
  <channel><target name='org.qemu.guest_agent.0' state='connected'/></channel>`;
const REQUEST = { command: ["true"], maxOutputBytes: 10 };
const silence = () => refuse(FAULT.agentSilent, "Guest agent is not responding");

/** A running guest. `answers` go over those of a well agent and QEMU, and `sent` lists what reached either. */
async function guestWith(answers: Record<string, () => unknown>) {
  const daemon = await FakeDaemon.start();
  daemon.domains.push(markedDomain({ devices: DEVICES }));
  const sent: string[] = [];
  const usual: typeof answers = {
    "guest-info": () => ({ supported_commands: [{ name: "guest-exec", enabled: true }] }),
    "guest-exec": () => ({ pid: 7 }),
    "guest-fsfreeze-status": () =>
      sent.findLast((it) => /-(freeze|thaw)$/.test(it))?.endsWith("-freeze") ? "frozen" : "thawed",
    "guest-fsfreeze-freeze": () => 1,
    "guest-fsfreeze-thaw": () => 1,
    "query-named-block-nodes": () => [],
    transaction: () => ({}),
  };
  const answer = async (_: unknown, text: string) => {
    const { execute } = JSON.parse(text);
    sent.push(execute);
    return JSON.stringify({ return: await (answers[execute] ?? usual[execute]!)() });
  };
  let snapshot: string | undefined;
  Object.assign(daemon.handlers, {
    askAgent: answer,
    tellQemu: answer,
    listSnapshots: (domain) => (snapshot ? [{ name: "one", domain }] : []),
    snapshotXml: () => snapshot!,
    createSnapshot(domain, xml) {
      snapshot = xml;
      return { name: "one", domain };
    },
    deleteSnapshot() {
      snapshot = undefined;
    },
  } satisfies FakeDaemon["handlers"]);
  const driver = libvirt({ hosts: [daemon.host("hv1")] });
  onTestFinished(() => driver.close?.());
  const [have] = (await driver.observe(context)).found;
  const { exec, snapshots } = driver.capabilities!;
  return { have: have!, exec: exec!, snapshots: snapshots!, sent };
}

test.each([
  ["forbids guest-exec", () => ({ supported_commands: [{ name: "guest-exec", enabled: false }] })],
  ["is silent", silence],
  ["answers nonsense", () => 12],
])("an agent that %s starts nothing, so SSH may be tried", async (_, info) => {
  const { have, exec, sent } = await guestWith({ "guest-info": info });
  await expect(exec.run(have, REQUEST, context)).rejects.toMatchObject({ code: "unsupported" });
  expect(sent).toEqual(["guest-info"]);
});

test("a start that gets no answer is sent once, and allows neither a retry nor SSH", async () => {
  const { have, exec, sent } = await guestWith({ "guest-exec": silence });
  const error = { code: "platform", retryable: false, outcomeUnknown: true };
  await expect(exec.run(have, REQUEST, context)).rejects.toMatchObject(error);
  expect(sent).toEqual(["guest-info", "guest-exec"]);
});

test("a look at the program that gets no answer is repeated", async () => {
  const status = vi.fn<() => unknown>(() => ({ exited: true, exitcode: 2 })).mockImplementationOnce(silence);
  const { have, exec } = await guestWith({ "guest-exec-status": status });
  expect(await exec.run(have, REQUEST, context)).toMatchObject({ exitCode: 2 });
});

test("a freeze that fails is undone, and the snapshot says that it is only crash-consistent", async () => {
  const { have, snapshots, sent } = await guestWith({ "guest-fsfreeze-freeze": silence });
  const warn = vi.fn();
  expect(await snapshots.take(have, "one", { ...context, warn })).toMatchObject({ consistency: "crash" });
  expect(sent.slice(-2)).toEqual(["guest-fsfreeze-thaw", "transaction"]);
  expect(warn).toHaveBeenCalledWith(expect.stringContaining("not responding"));
});

test("a snapshot that fails thaws the guest, and is not listed", async () => {
  const { have, snapshots, sent } = await guestWith({ transaction: () => refuse(FAULT.internal, "No space left") });
  await expect(snapshots.take(have, "one", context)).rejects.toThrow(/No space left/);
  expect(sent).toContain("guest-fsfreeze-thaw");
  expect(await snapshots.list(have, context)).toEqual([]);
});

test("an abort during the freeze thaws the guest, and lists no snapshot", async () => {
  const abort = new AbortController();
  const freeze = () => {
    abort.abort();
    return 1;
  };
  const { have, snapshots, sent } = await guestWith({ "guest-fsfreeze-freeze": freeze });
  await expect(snapshots.take(have, "one", { ...context, signal: abort.signal })).rejects.toThrow();
  await vi.waitFor(() => expect(sent).toContain("guest-fsfreeze-thaw"), 30_000);
  expect(sent).not.toContain("transaction");
  expect(await snapshots.list(have, context)).toEqual([]);
});

test("someone else's freeze is left alone", async () => {
  const { have, snapshots, sent } = await guestWith({ "guest-fsfreeze-status": () => "frozen" });
  expect(await snapshots.take(have, "one", context)).toMatchObject({ consistency: "crash" });
  expect(sent).not.toContain("guest-fsfreeze-thaw");
});
