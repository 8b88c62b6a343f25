import * as z from "zod/mini";
import { fields } from "../base/schema.js";
import type { HealthCheck, Probe } from "../rollout/policy.js";
import { healthCheck, probeShape } from "../rollout/policy-schema.js";
import type { Vm } from "./vm.js";

/** A health check of a VM as plain data. Give one of `http`, `tcp`, `cloudInit` and `exec`. */
export interface VmProbe extends Probe {
  /** Passes once cloud-init is done. If cloud-init reports an error, the gate fails at once. */
  cloudInit?: true;
  /** Passes when the program, run in the guest without a shell, ends with 0. */
  exec?: { command: readonly string[]; input?: string };
}

/** What a VM must pass to count as healthy. A list is asked in order, and all of it must pass. */
export type VmHealth = HealthCheck<Vm> | VmProbe | (HealthCheck<Vm> | VmProbe)[];

export const probesOf = (health: VmHealth | undefined): VmProbe[] =>
  [health ?? []].flat().filter((probe) => typeof probe !== "function");

const LONGEST_INPUT = 2 ** 20;
const argument = z
  .string()
  .check(z.refine((text) => !text.includes("\0"), { error: "An argument cannot hold a NUL." }));

export const commandSchema = z
  .array(argument, { error: 'Expected a program and its arguments, such as ["sh", "-c", "uptime"].' })
  .check(z.refine(([program]) => Boolean(program), { error: "Name the program first." }));

export const inputSchema = z.string().check(z.maxLength(LONGEST_INPUT));

const vmProbeSchema = fields({
  ...probeShape,
  cloudInit: z.optional(z.literal(true)),
  exec: z.optional(fields({ command: commandSchema, input: z.optional(inputSchema) })),
}).check(
  z.refine(({ http, tcp, cloudInit, exec }) => [http, tcp, cloudInit, exec].filter(Boolean).length === 1, {
    error: 'Give one of "http" and "tcp", or "cloudInit" or "exec". For several, give a list of probes.',
  }),
  z.refine(({ via, cloudInit, exec }) => via === undefined || !(cloudInit || exec), {
    path: ["via"],
    error: "This is for http and tcp. To log in to a guest through a bastion, set ProxyJump in ssh_config.",
  }),
);

const error = "Expected a function, a probe such as { tcp: { port: 22 } }, or a list of those.";

export const vmHealthSchema = z.union(
  [vmProbeSchema, healthCheck, z.array(z.union([vmProbeSchema, healthCheck], { error })).check(z.minLength(1))],
  { error },
);
