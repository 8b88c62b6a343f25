import { formatCluster, formatPlan, formatResult } from "drover";
import { expect, it } from "vitest";
import { failure, setUp, vmFleet } from "../support/cluster.js";

const plain = { color: false, width: Number.POSITIVE_INFINITY };

it("prints a dry run as what would be done, with either function", async () => {
  const { cluster } = setUp();
  await cluster.apply(vmFleet({ name: "db" }));
  const rehearsal = await cluster.destroy("shop", { dryRun: true });
  expect(formatResult(rehearsal, plain)).toBe(
    "- delete  db on a  STOP  LOSES root disk\n\nNothing was changed. Plan: 1 to delete, 1 with data loss.",
  );
  expect(formatPlan(rehearsal as never, plain)).toContain("- delete  db on a");
  expect(() => formatPlan(Promise.resolve() as never)).toThrow("Is an await missing?");
});

it("prints how each step ended, with its error, and the disks that were kept", async () => {
  const { cluster, lab } = setUp();
  lab.intercept((call, next) =>
    call.op === "converge" && call.vm === "web" ? Promise.reject(new Error("no \x1b[2J")) : next(),
  );
  const { result } = await failure(
    cluster.apply(vmFleet({ name: "db", disks: [{ name: "data", size: "1GiB", keep: true }] }, { name: "web" })),
  );
  const text = formatResult(result, plain);
  expect(text).toMatch(/create {2}db on . {2}done\n.*create {2}web on . {2}failed\n.*no \\u001b\[2J/s);
  expect(text).toMatch(/1 of 2 steps done, 1 failed\.$/);
  expect(formatResult(await cluster.destroy("shop"), plain)).toContain("Kept disk data of db: 1GiB");
});

it("prints why a drain is refused", async () => {
  const { cluster } = setUp();
  await cluster.apply(vmFleet({ name: "db", placement: { host: "b" } }));
  expect(formatResult(await cluster.drain("b", { dryRun: true }), plain)).toMatch(/^refuse db on b: .*pinned/m);
});

it("keeps users' text inside one code block in Markdown", async () => {
  const name = "````\n# [x](y) <img> @all";
  const plan = await setUp().cluster.plan(vmFleet({ name }));
  const [heading, , opening, ...rest] = formatPlan(plan, { markdown: true, color: true, width: 12 }).split("\n");
  expect([heading, opening, rest.pop()]).toEqual(["**Plan: 1 to create.**", "`````diff", "`````"]);
  expect(rest.join("\n")).toContain("@all");
  expect(rest.filter((line) => line.includes("`````") || line.includes("\x1b"))).toEqual([]);
});

it("counts a CJK character as two columns", async () => {
  const { cluster } = setUp();
  const fleet = vmFleet(...[1, 2, 3, 4].map((n) => ({ name: `本番サーバー${n}`, placement: { host: "a" } })));
  const columns = (line: string) => [...line].reduce((sum, it) => sum + (/[\u3000-\u9fff]/.test(it) ? 2 : 1), 0);
  const plan = formatPlan(await cluster.plan(fleet), { color: false, width: 26 });
  await cluster.apply(fleet);
  const picture = formatCluster(await cluster.hosts(), await cluster.vms(), { color: false, width: 26 });
  expect(picture).toContain("本番サーバー4");
  expect(`${plan}\n${picture}`.split("\n").filter((line) => columns(line) > 26)).toEqual([]);
});
