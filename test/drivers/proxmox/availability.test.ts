import { readFileSync } from "node:fs";
import { inspect } from "node:util";
import { proxmox } from "drover/proxmox";
import { describe, expect, it } from "vitest";
import { inProcess } from "../../ssh/support/in-process.js";
import { useKit } from "../../ssh/support/kit.js";
import { group, lab, one, pathsOf, STATEFUL } from "./support.js";

const kit = useKit(inProcess);
const clonesIn = (requests: { path: string }[]) => requests.filter(({ path }) => path.endsWith("/clone"));

describe("a node that is down", () => {
  it("makes its VMs unknown, not absent, while work on the other nodes goes on", async () => {
    const { pve, cluster, reach } = await lab();
    const { networks } = STATEFUL;
    const lost = (await reach(group(3, { networks }))).find(({ host }) => host === "pve3")!;
    pve.setNodeUp("pve3", false);

    expect(await cluster.hosts()).toMatchObject([
      { state: "up" },
      { state: "up" },
      { name: "pve3", state: "unreachable" },
    ]);
    expect((await cluster.vms()).find(({ key }) => key === lost.key)).toMatchObject({ id: lost.id, state: "unknown" });
    const larger = group(4, { networks, tags: ["new"] });
    await expect(cluster.apply(larger)).rejects.toMatchObject({ code: "blocked" });
    expect(
      pve
        .truth()
        .map(({ node, config }) => [node === "pve3", config.tags])
        .sort(),
    ).toEqual([...Array(3).fill([false, "new"]), [true, undefined]]);

    pve.setNodeUp("pve3", true);
    const vms = await reach(larger);
    expect(vms).toContainEqual({ ...lost, tags: ["new"] });
    expect(new Set(vms.map(({ address }) => address)).size).toBe(4);
  });

  it("blocks only the new VMs if it holds the template", async () => {
    const { pve, cluster, reach } = await lab();
    const { vms = [], ...fleet } = one({ placement: { host: "pve2" } });
    await reach({ ...fleet, vms });
    pve.setNodeUp("pve1", false);
    const plan = await cluster.plan({
      ...fleet,
      vms: [
        { ...vms[0]!, cpus: 4 },
        { name: "new", image: "debian-12" },
      ],
    });
    expect(plan).toMatchObject({ steps: [{ key: "db", action: "update" }], blocked: [{ key: "new" }] });
  });

  it("blocks a runner without a store from making its VMs again", async () => {
    const { pve, open, reach } = await lab();
    await reach(one({ placement: { host: "pve3" } }));
    pve.setNodeUp("pve3", false);
    expect(await open().plan(one())).toMatchObject({ steps: [], blocked: [{ key: "db" }] });
  });

  it("is also one that the cluster counts as online but cannot reach", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one({ placement: { host: "pve2" } }));
    pve.intercept(({ params }) => (params.node === "pve2" ? "595" : undefined));
    expect(await cluster.plan(one())).toMatchObject({ steps: [], blocked: [{ key: "db" }] });
  });
});

describe("quorum", () => {
  it("is sought on another endpoint, and without it nothing is believed", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one({ placement: { host: "pve2" } }));
    pve.cluster.node("pve1").inquorate = true;
    await reach(one({ cpus: 4 }));
    pve.cluster.node("pve3").inquorate = true;
    pve.setNodeUp("pve1", false);
    pve.destroy("db");
    expect(await cluster.plan(one())).toMatchObject({
      steps: [],
      blocked: [{ key: "db", reason: expect.stringMatching(/quorum/) }],
    });
  });

  it("is not asked of a standalone node", async () => {
    const { reach } = await lab({ nodes: 1, version: "8.4" });
    expect(await reach(one())).toMatchObject([{ host: "pve1", state: "running" }]);
  });
});

describe("a listing", () => {
  it("that is out of date loses no VM that moves or goes while it is read", async () => {
    const { pve, open, reach } = await lab();
    await reach(one());
    const stop = pve.intercept(({ path }) => {
      if (!path.endsWith("/4000/pending")) return;
      pve.move("db", pve.guest("db").node === "pve2" ? "pve3" : "pve2");
      stop();
    });
    expect(await open().plan(one())).toMatchObject({ steps: [], blocked: [] });
  });

  it("that is empty for want of privileges is an error, and a VM that it hides is unknown", async () => {
    const { pve, open, store, reach } = await lab();
    await reach(one());
    const blind = pve.addToken("blind@pve!t", { "/": ["Sys.Audit"] });
    await expect(open({ token: blind }).plan(one())).rejects.toMatchObject({ code: "permission-denied" });
    const partly = pve.addToken("partly@pve!t", { "/": ["Sys.Audit", "Datastore.Audit"], "/vms/9000": ["*"] });
    expect(await open({ token: partly }, { store }).plan(one())).toMatchObject({ steps: [], blocked: [{ key: "db" }] });
  });
});

describe("endpoints", () => {
  it("take over during a task, and the write is not sent twice", async () => {
    const { pve, open, reach } = await lab({ taskMs: 1000 });
    const { endpoints } = pve.options;
    const fingerprints = Object.fromEntries(endpoints.map((endpoint, index) => [endpoint, pve.fingerprints[index]!]));
    pve.intercept(({ path }) => void (path.includes("qmclone") && pve.setEndpointUp("pve1", false)));
    await reach(one(), false, open({ ca: undefined, fingerprints }));
    expect(clonesIn(pve.requests)).toMatchObject([{ endpoint: "pve1" }]);
    expect(pve.requests.findLast(({ path }) => path.includes("qmclone"))?.endpoint).toBe("pve2");
  });

  it("take over from one that accepts a request and never answers", async () => {
    const { pve, open } = await lab();
    pve.intercept(({ endpoint }) => (endpoint === "pve1" ? "hang" : undefined));
    const cluster = open({ requestTimeout: "1s" });
    await expect.poll(() => cluster.hosts(), { timeout: 50_000 }).toMatchObject(Array(3).fill({ state: "up" }));
  });

  it("are not asked to clone again after the answer to a clone was lost", async () => {
    const { pve, reach } = await lab({ taskMs: 1000 });
    pve.intercept(({ path }) => (path.endsWith("/clone") ? "drop-after" : undefined));
    await reach(one());
    expect(clonesIn(pve.requests)).toHaveLength(1);
  });

  it("are reached through a bastion, and checked against their real name", async () => {
    const { pve, open, reach } = await lab({ certificateNames: ["pve.internal"] });
    const { via, ssh, server } = await kit.bastion();
    const named = (name: string) => ({ via, ssh, endpoints: [pve.options.endpoints[0]!.replace("127.0.0.1", name)] });
    await expect(open(named("other.internal")).hosts()).rejects.toMatchObject({ code: "tls" });
    expect(pve.requests).toEqual([]);
    expect(await reach(one(), false, open(named("pve.internal")))).toMatchObject([{ state: "running" }]);
    expect(JSON.stringify(server.forwards)).toContain("pve.internal");
  });

  it("get no token if a pin is wrong or the CA is unknown", async () => {
    const { pve, open } = await lab();
    await expect(open({ ca: undefined, fingerprints: [pve.fingerprints[1]!] }).hosts()).rejects.toMatchObject({
      code: "tls",
    });
    await expect(open({ ca: undefined }).hosts()).rejects.toThrow(pve.fingerprints[0]);
    expect(pve.requests).toEqual([]);
  });
});

describe("credentials", () => {
  it.each(["8.4", "9"] as const)(
    "log in once with a password, and again when the ticket expires on %s",
    async (version) => {
      const { pve, open, reach } = await lab({ version });
      pve.access.users.set("ops@pve", { password: "p&ss word", acl: { "/": ["*"] } });
      const cluster = open({ token: undefined, username: "ops@pve", password: "p&ss word" });
      const stop = pve.intercept(({ path }) => {
        if (!path.endsWith("/clone")) return;
        pve.access.tickets.clear();
        stop();
      });
      await reach(group(2), false, cluster);
      expect(pve.requests.filter(({ path }) => path === "/access/ticket")).toHaveLength(2);
      expect(pve.truth()).toHaveLength(2);
    },
  );

  it.each(["8.4", "9"] as const)("with the privileges that the manual lists are enough on %s", async (version) => {
    const { pve, open, reach } = await lab({ version });
    const listed = /--privs "(.*)"/.exec(readFileSync("docs/proxmox.md", "utf8"))![1]!;
    const privileges = (version === "9" ? listed : listed.replace("VM.GuestAgent.Audit", "VM.Monitor")).split(",");
    const cluster = open({ token: pve.addToken("least@pve!t", { "/": privileges }) });
    const spec = { ...STATEFUL, networks: [{ network: "vmbr1" }], storage: "local-lvm", placement: { host: "pve2" } };
    expect(await reach(one(spec), false, cluster)).toMatchObject([{ address: expect.any(String) }]);
    await reach(one({ ...spec, image: "debian-13", firmware: "uefi" }), true, cluster);
    await cluster.destroy("shop");
    await cluster.destroy("shop", { deleteKeptDisks: true });
    expect(pve.truth()).toEqual([]);
  });

  it("that are wrong are an error, and show neither in it nor in the driver", async () => {
    const { open, newDriver } = await lab();
    for (const wrong of [{ token: "a@pve!b=s3cret" }, { token: undefined, username: "a@pve", password: "s3cret" }]) {
      const error = await open(wrong)
        .plan(one())
        .catch((thrown) => thrown);
      expect(error.code).toBe("auth-failed");
      expect(inspect([error, newDriver(wrong)], { depth: null, showHidden: true })).not.toContain("s3cret");
    }
  });

  it("and every other option are checked at once", () => {
    const options = {
      endpoints: ["http://pve.example"],
      token: "s3cret",
      password: "x",
      ca: "/etc/ca.pem",
      vmids: [200, 100],
      nmae: "a",
    };
    const error = (() => {
      try {
        return proxmox(options as never) as never;
      } catch (thrown) {
        return thrown as Error & Parameters<typeof pathsOf>[0];
      }
    })();
    expect(pathsOf(error)).toEqual(["ca", "endpoints[0]", "nmae", "token", "token", "vmids"]);
    expect(error.message).not.toContain("s3cret");
  });
});
