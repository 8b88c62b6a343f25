import { serve } from "./protocol/serve.js";
import { provider } from "./provider.js";

await serve(provider);
