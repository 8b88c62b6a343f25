import { describe } from "vitest";
import { connectionBehaviour } from "../../ssh/behaviour/connections.js";
import { dialerBehaviour } from "../../ssh/behaviour/dialer.js";
import { hostKeyBehaviour } from "../../ssh/behaviour/host-keys.js";
import { tunnelBehaviour } from "../../ssh/behaviour/tunnels.js";
import { viaBehaviour } from "../../ssh/behaviour/via.js";
import { useKit } from "../../ssh/support/kit.js";
import { labWorld, TRANSPORTS } from "./lab.js";

describe.each(TRANSPORTS)("against OpenSSH over the %s transport", (transport) => {
  const kit = useKit(labWorld(transport));
  tunnelBehaviour(kit);
  connectionBehaviour(kit);
  hostKeyBehaviour(kit);
  dialerBehaviour(kit);
  viaBehaviour(kit, kit.world.here);
});
