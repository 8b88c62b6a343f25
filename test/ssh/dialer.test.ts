import { dialerBehaviour } from "./behaviour/dialer.js";
import { inProcess } from "./support/in-process.js";
import { useKit } from "./support/kit.js";

dialerBehaviour(useKit(inProcess));
