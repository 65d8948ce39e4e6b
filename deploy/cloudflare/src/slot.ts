import { DurableObject } from "cloudflare:workers";
import { decide, type Lease, toRecord, UNUSED, type Wish } from "./rules";

interface Stored {
  lease: Lease;
  writtenAt: number;
}

/**
 * One slot. The runtime runs a single instance of it, and holds back each reply until the writes
 * before it are durable. Nothing here awaits, so no request comes between a read and its write.
 */
export class Slot extends DurableObject {
  read() {
    const { lease, now } = this.#load();
    return toRecord(lease, now);
  }

  swap(expected: number, wish: Wish) {
    const { lease, now } = this.#load();
    const after = decide(lease, expected, wish, now);
    if (after !== null && after !== lease) {
      this.ctx.storage.kv.put<Stored>("slot", { lease: after, writtenAt: now });
    }
    return { done: after !== null, record: toRecord(after ?? lease, now) };
  }

  #load() {
    const stored = this.ctx.storage.kv.get<Stored>("slot");
    // The object may move to a machine whose clock is behind.
    return { lease: stored?.lease ?? UNUSED, now: Math.max(Date.now(), stored?.writtenAt ?? 0) };
  }
}
