// The lease protocol at /lease/<slot>, with a Durable Object behind each slot.

import { authenticate, ifMatch, Refusal, slotName, wishToHold, wishToRelease } from "./request";
import type { Slot } from "./slot";

export { Slot } from "./slot";

interface Env {
  SLOTS: DurableObjectNamespace<Slot>;
  /** Comma-separated bearer tokens. Without any, nobody is admitted. */
  LEASE_TOKENS?: string;
  /** `error` logs failures, `info` also refused tokens, `debug` every request. */
  LOG_LEVEL?: string;
}

const METHODS = "GET, PUT, DELETE, OPTIONS";

async function answer(request: Request, env: Env): Promise<Response> {
  const { headers, method } = request;
  const encoded = /^\/lease\/(.+)$/.exec(new URL(request.url).pathname)?.[1];
  if (encoded === undefined) throw new Refusal(404, "not_found", "there is no such route");
  await authenticate(headers, env.LEASE_TOKENS ?? "");
  const slot = env.SLOTS.getByName(slotName(encoded));

  switch (method) {
    case "GET": {
      const record = await slot.read();
      if (record.generation === 0) throw new Refusal(404, "not_found", "the slot was never used");
      return Response.json(record, { headers: { "Cache-Control": "no-store" } });
    }
    case "PUT": {
      const wish = await wishToHold(request);
      const { done, record } = await slot.swap(ifMatch(headers), wish);
      return done ? Response.json(record) : conflict(record);
    }
    case "DELETE": {
      const { done, record } = await slot.swap(ifMatch(headers), wishToRelease(headers));
      return done ? new Response(null, { status: 204 }) : conflict(record);
    }
    case "OPTIONS":
      return new Response(null, {
        status: 204,
        headers: {
          Allow: METHODS,
          "Access-Control-Allow-Methods": METHODS,
          "Access-Control-Allow-Headers":
            "Authorization, Content-Type, If-Match, X-Holder, X-Lease-Slot",
        },
      });
    default:
      throw new Refusal(405, "method_not_allowed");
  }
}

function conflict(record: { generation: number }): Response {
  const status = 412;
  return record.generation === 0
    ? new Response(null, { status })
    : Response.json(record, { status });
}

function refuse(cause: unknown): Response {
  if (cause instanceof Refusal) {
    return Response.json({ error: cause.code, reason: cause.reason }, { status: cause.status });
  }
  console.error({ message: "storage failed", cause: String(cause) });
  return Response.json({ error: "internal_error", reason: "storage failed" }, { status: 500 });
}

export default {
  async fetch(request, env) {
    const response = await answer(request, env).catch(refuse);
    const { status } = response;
    if (env.LOG_LEVEL === "debug" || (env.LOG_LEVEL !== "error" && status === 401)) {
      console.log({ method: request.method, path: new URL(request.url).pathname, status });
    }
    return response;
  },
} satisfies ExportedHandler<Env>;
