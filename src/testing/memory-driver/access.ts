import { DroverError } from "../../base/errors.js";
import { type Duration, parseDuration } from "../../base/units.js";
import type { DriverContext } from "../../drivers/driver.js";
import type { Found } from "../../drivers/observed.js";
import { assertOwned } from "../../drivers/ownership.js";
import type { Mark } from "../../model/mark.js";
import { encodeMark } from "../../model/mark-format.js";
import type { Hardware, Machine } from "./hardware.js";

/** How a call of the driver gets at a machine. */
export interface Access {
  /** Throws unless the host answers. */
  reach(host: string): void;
  /** The machine behind a find, for a read. */
  find(have: Found): Machine;
  /** The machine behind a find, ready for a write. */
  own(have: Found, context: DriverContext): Machine;
  stamp(machine: Machine, mark: Mark | undefined): void;
  /** Publishes a write, then starts the machine if `state` asks, in a stage of its own. */
  finish(machine: Machine, state: "running" | "stopped", context: DriverContext): Promise<Found>;
}

export async function pass(duration: Duration | undefined, context: DriverContext): Promise<void> {
  const ms = parseDuration(duration ?? "0s");
  if (ms > 0) await context.clock.sleep(ms, context.signal);
}

export function accessTo(hardware: Hardware): Access {
  function reach(host: string): void {
    if (hardware.unreachable.has(host))
      throw new DroverError("unreachable", `${host} does not answer.`, { host, retryable: true });
  }

  function find(have: Found): Machine {
    reach(have.host ?? "");
    const machine = hardware.with(have.id).find(({ id, host }) => id === have.id && host === have.host);
    if (!machine || (machine.migratedAway && !have.migratedAway))
      throw new DroverError("not-found", `${have.name} is not on ${have.host}.`, { retryable: true });
    return machine;
  }

  function own(have: Found, context: DriverContext): Machine {
    context.beforeWrite();
    const machine = find(have);
    if (machine.isMigrating) throw new DroverError("busy", `${have.name} is migrating.`, { retryable: true });
    assertOwned(have, hardware.markOf(machine));
    return machine;
  }

  return {
    reach,
    find,
    own,
    stamp(machine, mark) {
      machine.writtenOn = machine.host;
      hardware.setMark(machine, mark && encodeMark(mark), mark?.uid);
    },
    async finish(machine, state, context) {
      hardware.changed();
      const written = hardware.describe(machine);
      await Promise.resolve();
      if (state === "running" && machine.state === "stopped") hardware.start(own(written, context));
      return hardware.describe(machine);
    },
  };
}
