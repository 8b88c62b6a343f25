import { it } from "vitest";
import { expectNoGrowth } from "./behaviour/cycles.js";
import { inProcess } from "./support/in-process.js";
import { useKit } from "./support/kit.js";

const kit = useKit(inProcess);

it("gains no handles or memory over 1,000 scopes on one connection", () => expectNoGrowth(kit, "shared-cycles", 1000));
