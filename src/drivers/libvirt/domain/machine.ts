import {
  childOf,
  childrenOf,
  element,
  ensureChild,
  removeChildren,
  setChild,
  textOf,
  type XmlElement,
} from "../xml.js";
import { AGENT_CHANNEL, devicesOf } from "./layout.js";

/** The values of `cpuModel` that are ways to choose a CPU, not CPUs. */
export const CPU_MODES = new Map([
  ["host", "host-passthrough"],
  ["host-passthrough", "host-passthrough"],
  ["host-model", "host-model"],
  ["max", "maximum"],
  ["maximum", "maximum"],
]);

// A q35 machine takes a hot-plugged device only on a port that was there at its start.
const PCIE_PORTS = 14;

export const defaultMachine = (firmware: string | undefined): string => (firmware === "uefi" ? "q35" : "pc");

/** A machine with a serial console and a channel for the guest agent, and as yet no size, disk or interface. */
export function bareMachine(name: string, id: string, type: string, machine: string): XmlElement {
  const ports = Array.from({ length: PCIE_PORTS }, () =>
    element("controller", { type: "pci", model: "pcie-root-port" }),
  );
  const express = machine.includes("q35") ? [element("controller", { type: "pci", model: "pcie-root" }), ...ports] : [];
  return element(
    "domain",
    { type },
    element("name", {}, name),
    element("uuid", {}, id),
    element("os", {}, element("type", { arch: "x86_64", machine }, "hvm")),
    element("features", {}, element("acpi"), element("apic")),
    type === "kvm" && element("cpu", { mode: "host-model" }),
    element(
      "devices",
      {},
      ...express,
      element("controller", { type: "usb", model: "none" }),
      element("serial", { type: "pty" }, element("target", { port: 0 })),
      element("channel", { type: "unix" }, element("target", { type: "virtio", name: AGENT_CHANNEL })),
    ),
  );
}

const cellsOf = (definition: XmlElement): XmlElement[] =>
  childrenOf(childOf(childOf(definition, "cpu"), "numa"), "cell");

/** The start of the `index`th of `count` shares of `total`, which differ by one at most. */
const shareStart = (total: number, index: number, count: number): number => Math.ceil((total * index) / count);

/** Sets the CPU count, and mends a hand-made topology or NUMA layout only where it would no longer add up. */
export function setCpus(definition: XmlElement, cpus: number): void {
  const vcpu = ensureChild(definition, "vcpu");
  const most = Number(textOf(vcpu) || 0);
  if (Number(vcpu.attributes.current ?? most) === cpus) return;
  setChild(definition, "vcpus", undefined);
  if (vcpu.attributes.current !== undefined && cpus <= most) {
    vcpu.attributes.current = `${cpus}`;
    return;
  }
  delete vcpu.attributes.current;
  vcpu.children = [`${cpus}`];
  removeChildren(childOf(definition, "cputune"), ({ attributes }) => Number(attributes.vcpu) >= cpus);

  const topology = childOf(childOf(definition, "cpu"), "topology");
  if (topology) {
    const { sockets = "1", threads = "1" } = topology.attributes;
    const cores = cpus / (Number(sockets) * Number(threads));
    const isWhole = Number.isInteger(cores);
    topology.attributes = isWhole
      ? { sockets, cores: `${cores}`, threads }
      : { sockets: "1", cores: `${cpus}`, threads: "1" };
  }
  const cells = cellsOf(definition).filter(({ attributes }) => attributes.cpus !== undefined);
  for (const [index, { attributes }] of cells.entries()) {
    const [first, end] = [shareStart(cpus, index, cells.length), shareStart(cpus, index + 1, cells.length)];
    if (end > first) attributes.cpus = `${first}-${end - 1}`;
    else delete attributes.cpus;
  }
}

/** Sets the whole of the memory. Modules that were plugged in by hand count towards it. */
export function setMemory(definition: XmlElement, memoryMiB: number): void {
  const kib = (name: string, mib: number): XmlElement => element(name, { unit: "KiB" }, `${mib * 1024}`);
  const mibOf = (node: XmlElement | undefined): number => Math.ceil(Number(textOf(node) ?? 0) / 1024);
  if (mibOf(childOf(definition, "memory")) === memoryMiB) return;
  setChild(definition, "memory", kib("memory", memoryMiB));
  setChild(definition, "currentMemory", kib("currentMemory", memoryMiB));

  const ceiling = childOf(definition, "maxMemory");
  if (ceiling && mibOf(ceiling) <= memoryMiB) ceiling.children = [`${memoryMiB * 2 * 1024}`];
  const modules = devicesOf(definition, "memory").map((module) => mibOf(childOf(childOf(module, "target"), "size")));
  const onBoard = modules.reduce((left, size) => left - size, memoryMiB);
  const cells = cellsOf(definition);
  for (const [index, { attributes }] of cells.entries()) {
    const size = shareStart(onBoard, index + 1, cells.length) - shareStart(onBoard, index, cells.length);
    Object.assign(attributes, { memory: `${size}`, unit: "MiB" });
  }
}

export function setCpuModel(definition: XmlElement, model: string): void {
  const cpu = ensureChild(definition, "cpu");
  const mode = CPU_MODES.get(model);
  if (mode ? cpu.attributes.mode === mode : textOf(childOf(cpu, "model")) === model) return;
  removeChildren(cpu, ({ name }) => name === "model" || name === "vendor");
  cpu.attributes = mode ? { mode } : { mode: "custom", match: "exact" };
  if (!mode) cpu.children.push(element("model", { fallback: "forbid" }, model));
}

/** Makes every start fail, with a message that says why. */
export function disable(definition: XmlElement): void {
  setChild(
    ensureChild(definition, "os"),
    "kernel",
    element("kernel", {}, "/deleted-by-drover/only-its-disks-are-kept"),
  );
}
