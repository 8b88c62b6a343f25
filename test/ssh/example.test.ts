import { createServer } from "node:http";
import { expect, it } from "vitest";
import { startScript } from "./support/clients.js";
import { inProcess } from "./support/in-process.js";
import { useKit } from "./support/kit.js";

const kit = useKit(inProcess);

it("the tunnel example fetches a page by a name that only the bastion knows, and exits", async () => {
  const { via, ssh } = await kit.bastion();
  const port = await kit.listen(createServer((_, reply) => reply.end("welcome")));
  const args = [via, `wiki.internal:${port}`, "--ssh-config", ssh.configFile];
  const { child, finished } = startScript(new URL("../../examples/tunnel.ts", import.meta.url), args);
  kit.defer(() => child.kill());
  expect(await finished).toEqual({ code: 0, stdout: "200 welcome\n", stderr: "" });
});
