import { tunnelBehaviour } from "./behaviour/tunnels.js";
import { inProcess } from "./support/in-process.js";
import { useKit } from "./support/kit.js";

tunnelBehaviour(useKit(inProcess));
