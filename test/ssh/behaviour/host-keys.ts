import { createHmac, randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { failureOf } from "../support/clients.js";
import { makeKey } from "../support/keys.js";
import type { Kit } from "../support/kit.js";
import { logIn } from "./connections.js";

function hashed(name: string): string {
  const salt = randomBytes(20);
  return `|1|${salt.toString("base64")}|${createHmac("sha1", salt).update(name).digest("base64")}`;
}

export function hostKeyBehaviour(kit: Kit): void {
  describe.each(["jump", "last"] as const)("the host key of the hop %s", (name) => {
    const route = async () => {
      const jump = await kit.bastion({ name: "jump" });
      const last = await kit.bastion({ name: "last", config: ["ProxyJump jump"] });
      const [hop, other] = name === "jump" ? [jump, last] : [last, jump];
      const know = (...lines: string[]): string => kit.know(`${other.recordName} ${other.hostKey.publicKey}`, ...lines);
      return { hop, know, ssh: last.ssh };
    };

    it("is refused when unknown, with the hop, the fingerprint and the remedy, and accepted once pinned", async () => {
      const { hop, know, ssh } = await route();
      know();
      const error = await failureOf(logIn("last", ssh));
      expect(error).toMatchObject({ code: "host-key", host: name, retryable: false });
      expect(error.message).toContain(`hostKey: { "${name}": "${hop.hostKey.fingerprint}" }`);
      expect(error.message).toContain("acceptNewHostKeys");
      expect(hop.server.logins()).toBe(0);
      expect(await logIn("last", { ...ssh, hostKey: { [name]: hop.hostKey.fingerprint } })).toBe("in\n");
    });

    it("is refused when changed, even with accept-new", async () => {
      const { hop, know, ssh } = await route();
      const file = know(`${hashed(hop.recordName)} ${makeKey().publicKey}`);
      for (const acceptNewHostKeys of [undefined, true]) {
        const error = await failureOf(logIn("last", { ...ssh, acceptNewHostKeys }));
        expect(error).toMatchObject({ code: "host-key", host: name });
        for (const part of [hop.hostKey.fingerprint, `${file}:2`, `ssh-keygen -R '${hop.recordName}'`]) {
          expect(error.message).toContain(part);
        }
      }
      expect(hop.server.logins()).toBe(0);
    });

    it("is refused when revoked, even if it is also known and pinned", async () => {
      const { hop, know, ssh } = await route();
      know(`${hop.recordName} ${hop.hostKey.publicKey}`, `@revoked * ${hop.hostKey.publicKey}`);
      for (const hostKey of [undefined, { [name]: hop.hostKey.publicKey }]) {
        const error = await failureOf(logIn("last", { ...ssh, hostKey }));
        expect(error).toMatchObject({ code: "host-key", host: name });
        expect(error.message).toContain(`${hop.hostKey.fingerprint}, is revoked`);
      }
    });

    it("is refused when another is pinned, even if it is known", async () => {
      const { hop, ssh } = await route();
      const error = await failureOf(logIn("last", { ...ssh, hostKey: { [name]: makeKey().fingerprint } }));
      expect(error).toMatchObject({ code: "host-key", host: name });
      expect(error.message).toContain(`${hop.hostKey.fingerprint}, is not the one pinned`);
    });

    it("is recorded by accept-new, and trusted from then on", async () => {
      const { hop, know, ssh } = await route();
      const file = know();
      await logIn("last", { ...ssh, acceptNewHostKeys: true });
      expect(readFileSync(file, "utf8")).toContain(`\n${hop.recordName} ${hop.hostKey.publicKey}\n`);
      expect(await logIn("last", ssh)).toBe("in\n");
    });
  });

  describe("host keys", () => {
    it("match a hashed entry, a wildcard, and a bare name on another port", async () => {
      const { via, ssh, server, hostKey, recordName } = await kit.bastion();
      for (const hosts of [hashed(recordName), `other,[*]:${server.port}`, server.host]) {
        kit.know(`${hosts} ${hostKey.publicKey}`);
        expect(await logIn(via, ssh)).toBe("in\n");
      }
      for (const hosts of [`[${server.host}]:1`, `[*]:${server.port},!${recordName}`]) {
        kit.know(`${hosts} ${hostKey.publicKey}`);
        expect((await failureOf(logIn(via, ssh))).code).toBe("host-key");
      }
    });

    it("are asked for in the type that is on record or pinned", async () => {
      const hostKeys = [makeKey("ecdsa"), makeKey(), makeKey("rsa")];
      const { via, ssh } = await kit.bastion({ hostKeys });
      expect(await logIn(via, ssh)).toBe("in\n");
      expect(await logIn(via, { ...ssh, hostKey: hostKeys[2]!.publicKey })).toBe("in\n");
    });

    it("pinned without a name apply to the destination alone, and outrank a stale entry", async () => {
      const jump = await kit.bastion({ name: "jump" });
      const { via, ssh, hostKey, recordName } = await kit.bastion({ config: ["ProxyJump jump"] });
      kit.know(`${jump.recordName} ${jump.hostKey.publicKey}`, `${recordName} ${makeKey().publicKey}`);
      expect(await logIn(via, { ...ssh, hostKey: [makeKey().fingerprint, hostKey.fingerprint] })).toBe("in\n");
    });

    it("are looked up under HostKeyAlias", async () => {
      const { via, ssh, hostKey } = await kit.bastion({ config: ["HostKeyAlias Stable-Name"] });
      kit.know(`stable-name ${hostKey.publicKey}`);
      expect(await logIn(via, ssh)).toBe("in\n");
    });

    it("are recorded hashed where asked, in knownHostsFile, after a last line with no end", async () => {
      const { via, ssh, server } = await kit.bastion({ config: ["HashKnownHosts yes"] });
      const knownHostsFile = kit.write("other hosts", `other ${makeKey().publicKey}`);
      await logIn(via, { ...ssh, knownHostsFile, acceptNewHostKeys: true });
      expect(readFileSync(knownHostsFile, "utf8")).toMatch(/^other \S+ \S+\n\|1\|\S+ \S+ \S+\n$/);
      expect(readFileSync(knownHostsFile, "utf8")).not.toContain(server.host);
      expect(await logIn(via, { ...ssh, knownHostsFile })).toBe("in\n");
    });

    it("that are new are refused if they cannot be recorded", async () => {
      const { via, ssh, hostKey } = await kit.bastion();
      const knownHostsFile = `${kit.write("a-file", "")}/known_hosts`;
      const error = await failureOf(logIn(via, { ...ssh, knownHostsFile, acceptNewHostKeys: true }));
      expect(error.message).toContain(`${hostKey.fingerprint}, is new and cannot be recorded`);
      const inNewFolder = `${kit.folder}/new/known_hosts`;
      await logIn(via, { ...ssh, knownHostsFile: inNewFolder, acceptNewHostKeys: true });
      expect(readFileSync(inNewFolder, "utf8")).toContain(hostKey.publicKey);
    });

    it("that changed are refused even under StrictHostKeyChecking no", async () => {
      const { via, ssh, server } = await kit.bastion({ config: ["StrictHostKeyChecking no"], known: false });
      expect(await logIn(via, ssh)).toBe("in\n");
      await server.stop();
      await server.start({ hostKeys: [makeKey()] });
      expect((await failureOf(logIn(via, ssh))).message).toContain("has changed");
    });
  });
}
