import { installPackages } from "../../lab/install.js";
import { startLab } from "../../lab/libvirt/index.js";
import { SSH_LAB } from "./lab.js";

export default async function setup(): Promise<() => Promise<void>> {
  await installPackages(["postgresql", "procps", "openssl"]);
  const lab = await startLab({ folder: SSH_LAB, hosts: 3 });
  return () => lab.stop();
}
