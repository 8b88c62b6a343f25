import { DroverError } from "drover";
import { describe, expect, it } from "vitest";
import { failure, setUp, vmFleet, webFleet } from "../support/cluster.js";

const disk = (name: string, keep = false) => ({ name, size: "1GiB", keep });

describe("a narrow permission", () => {
  const db = (image: string, name: string) => vmFleet({ name: "db", image, disks: [disk(name)] });

  it("for the root disk allows a new image, and spares a data disk whose name was mistyped", async () => {
    const { cluster, writes } = setUp();
    const permission = { allowDataLoss: [{ key: "db", rootDisk: true }] };
    await cluster.apply(db("v1", "data"));
    expect((await cluster.apply(db("v2", "data"), permission)).steps[0].losses).toEqual([{ kind: "root-disk" }]);
    writes.length = 0;
    for (const call of [cluster.plan, cluster.apply]) {
      const error = await failure(call(db("v3", "dta"), permission));
      expect([error.code, writes]).toEqual(["data-loss", []]);
      expect(error.message).toContain(
        'loses disk data. If that is meant, add {"key":"db","rootDisk":true,"disks":["data"]}',
      );
    }
    await cluster.apply(db("v3", "dta"), {
      allowDataLoss: [...permission.allowDataLoss, { key: "db", disks: ["data"] }],
    });
  });

  it("for a group covers its members and no other VM", async () => {
    const { cluster } = setUp();
    const fleet = (image: string) => ({ ...webFleet({ count: 2, vm: { image } }), vms: [{ name: "web", image }] });
    await cluster.apply(fleet("v1"));
    const error = await failure(cluster.apply(fleet("v2"), { allowDataLoss: [{ group: "web", rootDisk: true }] }));
    expect(error.problems.map(({ path }) => path)).toEqual(["web"]);
  });

  it.each([[{ key: "db", rootDisk: false }], [{ key: "db", disks: [] }], [{ key: "db", snapshots: true }]])(
    "%j allows no new image",
    async (entry) => {
      const { cluster } = setUp();
      await cluster.apply(db("v1", "data"));
      expect((await failure(cluster.apply(db("v2", "data"), { allowDataLoss: [entry] }))).code).toBe("data-loss");
    },
  );

  it.each([[{ rootDisk: true }], [{ key: "db", group: "web" }], [{ key: "db", rootdisk: true }]])(
    "%j is refused",
    async (entry) => {
      const error = await failure(setUp().cluster.apply(vmFleet(), { allowDataLoss: [entry] }));
      expect([error.code, error.problems[0].path]).toEqual([
        "invalid-input",
        expect.stringContaining("allowDataLoss[0]"),
      ]);
    },
  );

  it("does not cover what a driver names only in words", async () => {
    const { lab, open } = setUp();
    const diff = (have, want) => ({ ...lab.diff(have, want), losses: undefined });
    const cluster = open({ drivers: [{ ...lab, diff }] });
    await cluster.apply(db("v1", "data"));
    const error = await failure(cluster.apply(db("v2", "data"), { allowDataLoss: [{ key: "db", rootDisk: true }] }));
    expect(error.message).toContain('add "db" to allowDataLoss');
  });
});

describe("a VM on a host that is gone", () => {
  it("is not built again while it is protected", async () => {
    const { cluster, lab, open, vm } = setUp({ uniqueIds: false });
    await cluster.apply(vmFleet({ name: "db", protect: true }));
    const { host } = vm("db");
    lab.setReachable(host, false);
    const after = open({ goneHosts: [host] });
    const error = await failure(after.apply(vmFleet({ name: "db", protect: true }), { allowDataLoss: true }));
    expect([error.code, lab.truth().length]).toEqual(["protected", 1]);
    expect((await after.apply(vmFleet({ name: "db" }), { allowDataLoss: true })).vms[0].host).not.toBe(host);
  });

  it("can be disowned, so that a protected one can leave the fleet", async () => {
    const { cluster, lab, open, vm } = setUp({ uniqueIds: false });
    await cluster.apply(vmFleet({ name: "db", protect: true }));
    lab.setReachable(vm("db").host, false);
    const after = open({ goneHosts: [vm("db").host] });
    expect((await failure(after.apply(vmFleet(), { allowDataLoss: true }))).message).toContain("or disown it");
    await after.disown("shop", "db");
    expect((await after.apply(vmFleet())).steps).toEqual([]);
  });

  it("is still a loss after an apply that failed before it had made the VM again", async () => {
    const { cluster, lab, open, vm } = setUp({ uniqueIds: false });
    const fleet = vmFleet({ name: "db" });
    await cluster.apply(fleet);
    lab.setReachable(vm("db").host, false);
    const after = open({ goneHosts: [vm("db").host] });
    const mend = lab.intercept((call, next) => (call.writes ? Promise.reject(new Error("No.")) : next()));
    await failure(after.apply(fleet, { allowDataLoss: true }));
    mend();
    expect((await failure(after.apply(fleet))).code).toBe("data-loss");
    await after.apply(fleet, { allowDataLoss: true });
    expect((await after.plan(fleet)).steps).toEqual([]);
  });

  it("loses what its driver says", async () => {
    const { cluster, lab, open, vm } = setUp({ uniqueIds: false });
    await cluster.apply(vmFleet({ name: "db" }));
    const { host, id } = vm("db");
    lab.setReachable(host, false);
    const resolve = async (request, context) => ({
      ...(await lab.resolve(request, context)),
      losses: [{ kind: "disk", name: `of-${request.lost.id}` }],
    });
    const plan = await open({ drivers: [{ ...lab, resolve }], goneHosts: [host] }).plan(vmFleet({ name: "db" }));
    expect(plan.steps[0].loses).toEqual([`disk of-${id}`]);
  });
});

describe("a kept disk", () => {
  it("must be declared by the VM that takes its key", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(vmFleet({ name: "db", disks: [disk("data", true)] }));
    await cluster.destroy("shop");
    const error = await failure(cluster.apply(vmFleet({ name: "db", disks: [disk("logs")] })));
    expect(error.message).toContain('The disk "data" of an earlier db is kept');
    await cluster.destroy("shop");
    expect(lab.keptDisks()).toHaveLength(1);
  });

  it("that only the declaration given to destroy kept stays kept", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(vmFleet({ name: "db", disks: [disk("data")] }));
    await cluster.destroy(vmFleet({ name: "db", disks: [disk("data", true)] }));
    await cluster.apply(vmFleet({ name: "db" }));
    await cluster.destroy("shop");
    expect(lab.keptDisks()).toHaveLength(1);
  });
});

describe("a deletion", () => {
  async function withAssessment(assess) {
    const world = setUp();
    await world.cluster.apply(vmFleet({ name: "db", disks: [disk("data", true)] }));
    world.writes.length = 0;
    return { ...world, cluster: world.open({ drivers: [{ ...world.lab, capabilities: { removal: { assess } } }] }) };
  }

  it("names what its driver finds, with the driver's warnings", async () => {
    const { cluster } = await withAssessment(async (_have, keep, context) => {
      context.warn("The pool is nearly full.");
      return { losses: [{ kind: "root-disk" }, { kind: "other", what: "TPM state" }], warnings: [`${keep} stays.`] };
    });
    for (const plan of [await cluster.plan(vmFleet()), await cluster.destroy("shop", { dryRun: true })]) {
      expect(plan.steps[0].loses).toEqual(["root disk", "TPM state"]);
      expect(plan.warnings).toEqual(["data stays.", "The pool is nearly full."]);
    }
  });

  it.each([
    ["unsupported", async () => ({ refused: [{ path: "", message: "Its pool is inactive." }] })],
    ["protected", async () => ({ losses: [{ kind: "disk", name: "data" }] })],
    ["blocked", () => Promise.reject(new DroverError("unreachable", "No answer."))],
  ])("is %s before any write if the driver says so", async (code, assess) => {
    const { cluster, writes } = await withAssessment(assess);
    expect([(await failure(cluster.destroy("shop"))).code, writes]).toEqual([code, []]);
  });

  it("stops if it would lose more than was planned", async () => {
    let losses = [{ kind: "root-disk" }];
    const { cluster, lab } = await withAssessment(async () => ({ losses }));
    cluster.on("plan", () => {
      losses = [...losses, { kind: "snapshot", name: "late" }];
    });
    expect((await failure(cluster.destroy("shop"))).message).toContain("would now also lose snapshot late");
    expect(lab.truth()).toHaveLength(1);
  });

  it("keeps to a dry run that was reviewed", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(webFleet({ count: 1 }));
    const plan = await cluster.destroy("shop", { dryRun: true });
    await cluster.apply(webFleet({ count: 2 }));
    expect([(await failure(cluster.destroy("shop", { plan }))).code, lab.truth().length]).toEqual(["plan-changed", 2]);
  });
});

it("refuses failover where the driver has none, and beside autostart", async () => {
  const { lab, open } = setUp();
  const db = { name: "db", storage: "shared", failover: true };
  const unable = open({ drivers: [{ ...lab, capabilities: {} }] });
  expect((await failure(unable.plan(vmFleet(db)))).message).toContain("cannot start a VM on another host");
  expect((await failure(open().plan(vmFleet({ ...db, autostart: true })))).message).toContain("a second copy");
});
