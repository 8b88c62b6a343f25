import { startLab } from "../../lab/libvirt/index.js";

export default async function setup(): Promise<() => Promise<void>> {
  const lab = await startLab();
  return () => lab.stop();
}
