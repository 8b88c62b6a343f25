// Drover beside Terraform on a real OpenStack control plane with fake hypervisors, as whole processes.
// Needs root on Debian 12 and micromamba. Hold /tmp/drover-lab-openstack.lock if the lab's tests may run meanwhile.

import { countRunningDuring } from "../test/lab/openstack/client.js";
import { type Lab, startLab } from "../test/lab/openstack/index.js";
import { median, medianOf, wallMs } from "./measure.js";
import { buildProgram, type Contender, drover, installTerraform, terraform } from "./openstack/contenders.js";
import { type Figure, report } from "./report.js";

const BOOT_SECONDS = 20;
const PLANS = 5;
const ROUNDS = 3;
// A listing costs the control plane a fifth of a second, and an outage lasts for a whole boot.
const POLL_PAUSE_MS = 3000;

const seconds = async (work: () => Promise<unknown>): Promise<number> => (await wallMs(work)) / 1000;

async function expectSix(lab: Lab, flavor: string): Promise<void> {
  const states = (await lab.member.servers()).map((server) => `${server.status} ${server.flavor.original_name}`);
  if (states.length !== 6 || states.some((state) => state !== `ACTIVE ${flavor}`)) {
    throw new Error(`Expected six active servers of ${flavor}, but Nova has: ${states.join(", ")}`);
  }
}

async function timeCreate(lab: Lab, contender: Contender): Promise<number> {
  await lab.setBootSeconds(0);
  await lab.member.reset();
  const taken = await seconds(() => contender.apply("lab.small"));
  await expectSix(lab, "lab.small");
  return taken;
}

async function measure(lab: Lab, contender: Contender) {
  const create = await timeCreate(lab, contender);
  const plan = await medianOf(PLANS, () => seconds(() => contender.plan("lab.small")));
  await lab.setBootSeconds(BOOT_SECONDS);
  const change = () => seconds(() => contender.apply("lab.large", 3));
  const { result: resize, counts } = await countRunningDuring(lab.member, change, POLL_PAUSE_MS);
  await expectSix(lab, "lab.large");
  return { create, plan, resize, fewest: Math.min(...counts) };
}

type Round = Awaited<ReturnType<typeof measure>>;

function summarize(rounds: readonly Round[]): Round {
  const all = (figure: keyof Round): number[] => rounds.map((round) => round[figure]);
  const fewest = Math.min(...all("fewest"));
  return { create: median(all("create")), plan: median(all("plan")), resize: median(all("resize")), fewest };
}

const [prefix, program] = await Promise.all([installTerraform(), buildProgram()]);
const { lab, stop } = await startLab({ pageSize: 1000 });
try {
  // The services are slow on their first requests, which neither side should pay for.
  const spreading = await drover(lab, program, "prefer");
  await timeCreate(lab, await drover(lab, program, "none"));
  const rounds: Record<"theirs" | "ours", Round[]> = { theirs: [], ours: [] };
  // In turn, so that a slow spell of the machine falls on both.
  while (rounds.ours.length < ROUNDS) {
    rounds.theirs.push(await measure(lab, await terraform(lab, prefix)));
    rounds.ours.push(await measure(lab, await drover(lab, program, "none")));
  }
  const [theirs, ours] = [summarize(rounds.theirs), summarize(rounds.ours)];
  const inTurn = await timeCreate(lab, spreading);

  const row = (figure: string, mine: number, peer: number, target?: number): Figure => ({
    figure,
    measured: `${(mine / peer).toFixed(2)}× (${mine.toFixed(2)} s against Terraform's ${peer.toFixed(2)} s)`,
    ...(target && { target: `at most ${target}×`, met: mine / peer <= target }),
  });
  report([
    row(
      `flavor change of 6, ${BOOT_SECONDS} s boots, 3 at a time, median of ${ROUNDS}`,
      ours.resize,
      theirs.resize,
      0.65,
    ),
    row(`create 6, median of ${ROUNDS}`, ours.create, theirs.create, 0.7),
    row("create 6 in a server group, one by one (Terraform: no group)", inTurn, theirs.create),
    row(`empty plan, median of ${ROUNDS} medians of ${PLANS}`, ours.plan, theirs.plan, 0.6),
    {
      figure: "fewest running during the change",
      measured: `${ours.fewest} (Terraform: ${theirs.fewest})`,
      target: "at least 3",
      met: ours.fewest >= 3,
    },
  ]);
} finally {
  await lab.member.reset().finally(stop);
}
