import { expect, it, vi } from "vitest";
import { lab } from "./support.js";

vi.mock("proxmox-api", () => {
  throw new Error("Cannot find package 'proxmox-api'");
});

it("says what to install if proxmox-api is missing", async () => {
  const { cluster } = await lab({ nodes: 1 });
  const message = expect.stringContaining("npm install proxmox-api");
  await expect(cluster.hosts()).rejects.toMatchObject({ code: "missing-dependency", message });
});
