import { connectionBehaviour } from "./behaviour/connections.js";
import { inProcess } from "./support/in-process.js";
import { useKit } from "./support/kit.js";

connectionBehaviour(useKit(inProcess));
