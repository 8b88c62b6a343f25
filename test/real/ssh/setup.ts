import { startLab } from "../../lab/libvirt/index.js";
import { installPackages } from "../../lab/libvirt/install.js";
import { SSH_LAB } from "./lab.js";

export default async function setup(): Promise<() => Promise<void>> {
  await installPackages(["postgresql", "procps", "openssl"]);
  const lab = await startLab({ folder: SSH_LAB, hosts: 3 });
  return () => lab.stop();
}
