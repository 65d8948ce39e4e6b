// Reading a request. The order of the checks and their error codes belong to the protocol.

import type { Wish } from "./rules";

const LONGEST_TTL_SECONDS = 86_400;
const LONGEST_NAME = 512;
const LARGEST_BODY = 16_384;

export class Refusal extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    readonly reason?: string,
  ) {
    super(code);
  }
}

const utf8 = (text: string) => new TextEncoder().encode(text);
const digest = (text: string) => crypto.subtle.digest("SHA-256", utf8(text));

/** Takes the same time whichever token matches, and however nearly. */
export async function authenticate(headers: Headers, allowList: string) {
  const token = /^bearer\s+(.+)$/i.exec(headers.get("Authorization") ?? "")?.[1] ?? "";
  const listed = allowList.split(",").flatMap((entry) => entry.trim() || []);
  const [given, allowed] = await Promise.all([digest(token), Promise.all(listed.map(digest))]);
  if (!allowed.map((entry) => crypto.subtle.timingSafeEqual(entry, given)).includes(true)) {
    throw new Refusal(401, "unauthorized");
  }
}

function name(value: unknown, what: "slot" | "holder"): string {
  const text = typeof value === "string" ? value : "";
  if (text === "" || utf8(text).length > LONGEST_NAME || /[\p{Cc}\p{Cs}]/u.test(text)) {
    const reason = `a ${what} is 1 to ${LONGEST_NAME} bytes of printable text`;
    throw new Refusal(400, `invalid_${what}`, reason);
  }
  return text;
}

export function slotName(encoded: string): string {
  let decoded: string;
  try {
    // A percent sign that starts no escape stands for itself.
    decoded = decodeURIComponent(encoded.replace(/%(?![0-9a-f]{2})/gi, "%25"));
  } catch {
    throw new Refusal(400, "invalid_slot", "the slot is not UTF-8");
  }
  return name(decoded, "slot");
}

async function json(request: Request): Promise<unknown> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of request.body ?? []) {
    size += chunk.length;
    if (size > LARGEST_BODY) {
      throw new Refusal(413, "too_large", `the request is over ${LARGEST_BODY} bytes`);
    }
    chunks.push(chunk);
  }
  try {
    return JSON.parse(await new Blob(chunks).text());
  } catch {
    throw new Refusal(400, "invalid_json", "not JSON");
  }
}

export async function wishToHold(request: Request): Promise<Wish> {
  const body = await json(request);
  if (typeof body !== "object" || body === null || Array.isArray(body)) {
    throw new Refusal(400, "invalid_body", "the body must be a JSON object");
  }
  const { holder: claimed, ttlSeconds, op } = body as Record<string, unknown>;
  const holder = name(claimed, "holder");
  if (typeof ttlSeconds !== "number" || ttlSeconds <= 0 || ttlSeconds > LONGEST_TTL_SECONDS) {
    const reason = `a TTL is a number of seconds above 0, up to ${LONGEST_TTL_SECONDS}`;
    throw new Refusal(400, "invalid_ttl", reason);
  }
  if (op !== "acquire" && op !== "renew") {
    throw new Refusal(400, "invalid_op", "op must be acquire or renew");
  }
  return { op, holder, ttl: Math.floor(ttlSeconds * 1000) };
}

export function wishToRelease(headers: Headers): Wish {
  const holder = headers.get("X-Holder")?.trim();
  if (!holder) throw new Refusal(400, "missing_x_holder", "X-Holder must name the holder");
  return { op: "release", holder: name(holder, "holder") };
}

export function ifMatch(headers: Headers): number {
  const value = headers.get("If-Match");
  if (value === null) {
    throw new Refusal(400, "missing_if_match", "If-Match must give the last generation seen");
  }
  const digits = /^(?:W\/)?("?)\s*(\d+)\s*\1$/.exec(value)?.[2];
  if (digits === undefined) {
    throw new Refusal(400, "invalid_if_match", "If-Match must be one generation, in digits");
  }
  return Number(digits);
}
