import { Socket } from "node:net";
import { afterEach, expect, vi } from "vitest";
import "../../examples/unit-tested-job/reimage.test.js";

const connect = vi.spyOn(Socket.prototype, "connect");

afterEach(() => expect(connect).not.toHaveBeenCalled());
