import { hostKeyBehaviour } from "./behaviour/host-keys.js";
import { inProcess } from "./support/in-process.js";
import { useKit } from "./support/kit.js";

hostKeyBehaviour(useKit(inProcess));
