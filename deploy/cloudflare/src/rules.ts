// A lease and its transitions, as pure functions of the time. Times are in milliseconds.

export interface Lease {
  /** Empty once released. */
  holder: string;
  generation: number;
  tenure: number;
  acquiredAt: number;
  expiresAt: number;
}

export type Wish =
  { op: "acquire" | "renew"; holder: string; ttl: number } | { op: "release"; holder: string };

export const UNUSED: Lease = { holder: "", generation: 0, tenure: 0, acquiredAt: 0, expiresAt: 0 };

/** What the slot becomes if its generation is still `expected`; `null` if the wish is refused. */
export function decide(lease: Lease, expected: number, wish: Wish, now: number): Lease | null {
  if (wish.op === "release" && lease.generation === 0) return lease;
  if (lease.generation !== expected) return null;

  const { holder } = wish;
  const generation = lease.generation + 1;
  if (wish.op === "release") {
    return lease.holder === holder ? { ...UNUSED, generation, tenure: lease.tenure } : null;
  }
  const expiresAt = now + wish.ttl;
  if (lease.expiresAt > now) {
    return lease.holder === holder ? { ...lease, generation, expiresAt } : null;
  }
  if (wish.op === "renew") return null;
  return { holder, generation, tenure: lease.tenure + 1, acquiredAt: now, expiresAt };
}

/** The lease as the protocol writes it. */
export function toRecord(lease: Lease, now: number) {
  const written = (time: number) => (lease.holder === "" ? "" : new Date(time).toISOString());
  return {
    holder: lease.holder,
    acquiredAt: written(lease.acquiredAt),
    expiresAt: written(lease.expiresAt),
    generation: lease.generation,
    tenure: lease.tenure,
    remainingMs: Math.max(0, lease.expiresAt - now),
  };
}
