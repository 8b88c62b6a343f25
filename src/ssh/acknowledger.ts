// TCP acknowledges larger deliveries at once.
const SMALL_BYTES = 16 * 1024;

/**
 * sshd leaves Nagle's algorithm on until a command has been run, so it holds back each small packet until the one before
 * has been acknowledged, and this end delays acknowledgements by 40 ms in the hope of data to carry them. Node cannot
 * turn that delay off. So when a small delivery draws no reply, a message that means nothing is sent to carry it.
 */
export class Acknowledger {
  #isOwed = false;
  #isScheduled = false;

  constructor(readonly sendNothing: () => void) {}

  heard(bytes: number): void {
    this.#isOwed = bytes < SMALL_BYTES;
    if (!this.#isOwed || this.#isScheduled) return;
    this.#isScheduled = true;
    setImmediate(() => {
      this.#isScheduled = false;
      if (this.#isOwed) this.sendNothing();
    });
  }

  spoke(): void {
    this.#isOwed = false;
  }
}
