import { installPackages } from "../../lab/install.js";

export default (): Promise<void> => installPackages(["fence-agents"]);
