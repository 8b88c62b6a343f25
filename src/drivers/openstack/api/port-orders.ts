import { setImmediate } from "node:timers/promises";
import * as z from "zod/mini";
import { isDroverError } from "../../../base/errors.js";
import type { DriverContext } from "../../driver.js";
import type { Api } from "./api.js";
import { type Port, portSchema } from "./wire.js";

/** A port to make. No two have the same name and description. */
export interface PortOrder {
  name: string;
  description: string;
}

interface Batch {
  orders: { port: PortOrder; context: DriverContext }[];
  made: Promise<Port[]>;
}

/** Makes the ports that are asked for at one moment with one request. */
export class PortOrders {
  private open: Batch | undefined;

  constructor(private readonly apiFor: (context: DriverContext) => Api) {}

  async place(port: PortOrder, context: DriverContext): Promise<Port> {
    this.open ??= this.begin(context);
    const { orders, made } = this.open;
    orders.push({ port, context });
    const mine = (await made).find(({ name, description }) => name === port.name && description === port.description);
    return mine ?? (await this.apiFor(context).send("network", "POST", "/ports", { port })).read("port", portSchema);
  }

  private begin(first: DriverContext): Batch {
    const orders: Batch["orders"] = [];
    const beforeWrite = (): void => {
      for (const { context } of orders) context.beforeWrite();
    };
    const send = async (): Promise<Port[]> => {
      await setImmediate();
      this.open = undefined;
      if (orders.length === 1) return [];
      try {
        const ports = orders.map(({ port }) => port);
        const reply = await this.apiFor({ ...first, beforeWrite }).send("network", "POST", "/ports", { ports });
        return reply.read("ports", z.array(portSchema));
      } catch (error) {
        if (!isDroverError(error) || error.outcomeUnknown) throw error;
        // Neutron makes all or none, so each is asked for alone, and only the one at fault fails.
        return [];
      }
    };
    return { orders, made: send() };
  }
}
