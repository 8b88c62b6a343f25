import { LAB_VARIABLE, startLab } from "../../lab/openstack/index.js";

export default async function setup(): Promise<() => Promise<void>> {
  const { lab, stop } = await startLab();
  process.env[LAB_VARIABLE] = lab.folder;
  return stop;
}
