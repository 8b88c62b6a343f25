// Holds the stand-in to the behaviour of Proxmox's source, with plain requests and no driver.
import { request } from "node:https";
import { text } from "node:stream/consumers";
import { describe, expect, it, onTestFinished } from "vitest";
import { defineClock, systemClock } from "../../../src/base/clock.js";
import { hasOfficialSchema, type StandInOptions, startProxmox } from "./index.js";

interface Answer {
  status: number;
  reason: string;
  connection: string | undefined;
  // biome-ignore lint/suspicious/noExplicitAny: each test knows the form of its own answer
  body: any;
}

async function open(options: StandInOptions = {}) {
  let skippedMs = 0;
  const clock = defineClock(() => Date.now() + skippedMs, systemClock.setTimer);
  const pve = await startProxmox({ clock, taskMs: 0, lagMs: 3_600_000, ...options });
  onTestFinished(() => pve.stop());
  const { endpoints, ca, token } = pve.options;

  function call(
    line: string,
    form = "",
    given: Record<string, string> = { authorization: `PVEAPIToken=${token}` },
  ): Promise<Answer> {
    const [method, path] = line.split(" ");
    const length = given["transfer-encoding"] ? {} : { "content-length": form.length };
    const headers = { ...given, ...length, "content-type": "application/x-www-form-urlencoded" };
    return new Promise((resolve, reject) => {
      request(`${endpoints[0]}/api2/json${path}`, { method, ca, headers }, (response) => {
        const {
          statusCode: status = 0,
          statusMessage: reason = "",
          headers: { connection },
        } = response;
        text(response).then((body) => resolve({ status, reason, connection, body: body && JSON.parse(body) }), reject);
      })
        .on("error", reject)
        .end(form);
    });
  }
  const data = async (line: string, form?: string) => (await call(line, form)).body.data;

  /** The exit status of the task that a request starts. */
  async function outcome(line: string, form?: string): Promise<string> {
    const upid: string = await data(line, form);
    await pve.idle();
    return (await data(`GET /nodes/${upid.split(":")[1]}/tasks/${upid}/status`)).exitstatus;
  }
  return { pve, call, data, outcome, skip: (ms: number) => (skippedMs += ms) };
}

const CLONE = "POST /nodes/pve1/qemu/9000/clone";
const VM = "/nodes/pve1/qemu/100";

describe("the Proxmox stand-in", () => {
  it.each([
    ["8.4", "permission denied - invalid PVE ticket"],
    ["9", "Authentication failed!"],
  ] as const)("as %s wants a CSRF token for writes, and lets tickets expire", async (version, reason) => {
    const { pve, call, data, skip } = await open({ version });
    pve.access.users.set("a@pve", { password: "pw", acl: { "/": ["*"] } });
    const { ticket, CSRFPreventionToken } = await data("POST /access/ticket", "username=a@pve&password=pw");
    const cookie = `PVEAuthCookie=${encodeURIComponent(ticket)}`;
    expect((await call(CLONE, "newid=100", { cookie })).status).toBe(401);
    expect((await call(CLONE, "newid=100", { cookie, CSRFPreventionToken })).status).toBe(200);
    skip(2 * 3_600_000 + 1);
    expect(await call("GET /version", "", { cookie })).toMatchObject({ status: 401, reason });
  });

  it("filters lists by privilege, but counts hidden guests and containers in nextid", async () => {
    const { pve, call } = await open({ nextId: { lower: 100, upper: 103 } });
    pve.addGuest({ vmid: 100, name: "a" });
    pve.addGuest({ vmid: 101, name: "b", type: "lxc" });
    const blind = { authorization: `PVEAPIToken=${pve.addToken("a@pve!t", {})}` };
    expect((await call("GET /cluster/resources?type=vm", "", blind)).body).toEqual({ data: [] });
    expect((await call(`GET ${VM}/config`, "", blind)).reason).toBe("Permission check failed (/vms/100, VM.Audit)");
    for (const _time of [1, 2]) expect((await call("GET /cluster/nextid", "", blind)).body).toEqual({ data: "102" });
    expect((await call("GET /cluster/nextid?vmid=101")).body.errors).toEqual({ vmid: "VM 101 already exists" });
  });

  it("refuses what pveproxy refuses, with the error in the reason phrase", async () => {
    const { pve, call } = await open({ version: "8.4" });
    expect((await call(`DELETE ${VM}`, "purge=1")).status).toBe(501);
    expect((await call(CLONE, "newid=100", { "transfer-encoding": "chunked" })).status).toBe(501);
    expect((await call("GET /nothing")).status).toBe(501);
    expect((await call(CLONE, "newid=100&name=a_b")).body.errors).toHaveProperty("name");
    expect(pve.violations).toHaveLength(4);
    const reason = "Configuration file 'nodes/pve1/qemu-server/100.conf' does not exist";
    expect(await call(`GET ${VM}/config`)).toEqual({ status: 500, reason, connection: "close", body: { data: null } });
  });

  it.each([`${CLONE} newid=100&full=true`, `${CLONE} newid=100&tags=a`, `PUT ${VM}/config scsi1=ceph:1,cahce=none`])(
    "holds %s to the official schema where that is present",
    async (line) => {
      const { call } = await open();
      expect((await call(line, line.split(" ")[2])).status === 400).toBe(hasOfficialSchema);
    },
  );

  it("claims a VMID before it answers a create, but inside the task of a clone", async () => {
    const { call, outcome } = await open();
    await call("POST /nodes/pve2/qemu", "vmid=100");
    expect((await call("POST /nodes/pve1/qemu", "vmid=100")).reason).toMatch(/VM 100 already exists on node 'pve2'/);
    expect(await outcome(CLONE, "newid=100")).toMatch(/failed: File exists/);
    expect(await outcome(CLONE, "newid=101")).toBe("OK");
    expect((await call(CLONE, "newid=101")).reason).toMatch(/config file already exists/);
  });

  it("shows a clone as an unmarked stub first, moves it and adds it to its pool last, and cleans up a failure", async () => {
    const { pve, outcome } = await open();
    pve.cluster.pools.add("p");
    pve.guest(9000).config.tags = "inherited";
    const seen: unknown[] = [];
    pve.cluster.tasks.onStage = (_task, stage) => {
      const { config, node, pool } = pve.cluster.guests.get(100) ?? {};
      seen.push([stage, config?.lock, config?.description, node, pool].join());
    };
    await outcome(CLONE, "newid=100&description=mine&target=pve2&pool=p");
    expect(seen).toEqual([
      "fork,,,,",
      "copy,clone,qmclone temporary file,pve1,",
      "copy,clone,mine,pve1,",
      "move,,mine,pve1,",
      "pool,,mine,pve2,",
    ]);
    expect(pve.guest(100)).toMatchObject({ pool: "p", config: { tags: "inherited" } });
    expect(pve.guest(100).config.net0).not.toBe(pve.guest(9000).config.net0);

    pve.cluster.clones.storagesInUse.add("ceph");
    expect(await outcome(CLONE, "newid=101")).toMatch(/^clone failed: cfs-lock/);
    expect([pve.cluster.guests.has(101), pve.orphans()]).toEqual([false, []]);
  });

  it("lists a new VM as unknown, and a dead node's VMs as running for five minutes", async () => {
    const { pve, call, data, skip } = await open();
    const row = async () =>
      (await data("GET /cluster/resources?type=vm")).find(({ vmid }: { vmid: number }) => vmid === 100);
    pve.addGuest({ vmid: 100, name: "a", node: "pve2" });
    expect(await row()).toEqual({ id: "qemu/100", type: "qemu", vmid: 100, node: "pve2", status: "unknown" });
    pve.setNodeUp("pve2", false);
    expect(await row()).toMatchObject({ name: "a", status: "running" });
    expect((await call("GET /nodes/pve2/qemu")).status).toBe(595);
    skip(301_000);
    expect((await row()).status).toBe("unknown");
  });

  it("keeps pending values apart, checks digests, rewrites values and only grows disks", async () => {
    const { pve, call, data, outcome } = await open();
    const { net0 } = pve.addGuest({ vmid: 100, name: "a" }).config;
    const { digest } = await data(`GET ${VM}/config`);
    await call(`PUT ${VM}/config`, `cores=4&tags=B,a&net0=virtio,bridge=vmbr1&digest=${digest}`);
    expect(await data(`GET ${VM}/config`)).toMatchObject({ cores: 4, tags: "a;b" });
    expect(await data(`GET ${VM}/pending`)).toContainEqual({ key: "cores", value: 1, pending: 4 });
    expect(pve.guest(100).config.net0?.slice(0, 24)).not.toBe(net0?.slice(0, 24));
    expect((await call(`PUT ${VM}/config`, `cores=2&digest=${digest}`)).reason).toMatch(/checksum mismatch/);
    expect((await call(`PUT ${VM}/config`, "sshkeys=ssh-ed25519+AAAA")).status).toBe(400);
    expect(await outcome(`PUT ${VM}/resize`, "disk=scsi0&size=1G")).toBe("shrinking disks is not supported");
    pve.guest(100).config.lock = "backup";
    expect((await call(`PUT ${VM}/config`, "cores=2")).reason).toBe("VM is locked (backup)");
  });

  it("refuses as Proxmox does, and ends an HA task that has no effect with OK", async () => {
    const { pve, call, outcome } = await open();
    const guest = pve.addGuest({ vmid: 100, name: "a" });
    expect((await call(`DELETE ${VM}`)).reason).toBe("VM 100 is running - destroy failed");
    expect(await outcome(`POST ${VM}/status/start`)).toBe("VM 100 already running");
    expect((await call(`POST ${VM}/migrate`, "target=pve2")).reason).toMatch(/without --online/);
    guest.ha = { delayMs: 0, ignores: true };
    expect([await outcome(`POST ${VM}/migrate`, "target=pve2&online=1"), guest.node]).toEqual(["OK", "pve1"]);
  });

  it("can lose the answer to a write that took effect, and lose quorum", async () => {
    const { pve, call } = await open();
    const { config } = pve.addGuest({ vmid: 100, name: "a" });
    const faults = ["596", "cut-off"];
    pve.intercept(() => faults.shift());
    expect([(await call(`PUT ${VM}/config`, "name=b")).status, config.name]).toEqual([596, "b"]);
    await expect(call(`PUT ${VM}/config`, "name=c")).rejects.toThrow();
    pve.cluster.node("pve1").inquorate = true;
    expect((await call(`GET ${VM}/config`)).body.data.name).toBe("c");
    expect((await call(CLONE, "newid=101")).reason).toBe("cluster not ready - no quorum?");
  });
});
