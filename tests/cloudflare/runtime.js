// The real parts: D1 and workerd, as miniflare runs them.

import { Miniflare } from "miniflare";

/**
 * @typedef {{ sql: string, params?: unknown[] }} Query
 * @typedef {{ type: string, name: string, text?: string, database_id?: string }} Binding
 * @typedef {{ main_module: string, compatibility_date: string, compatibility_flags?: string[],
 *   bindings?: Binding[], keep_bindings?: string[], tags?: string[] }} Metadata
 * @typedef {{ metadata: Metadata, modules: Map<string, string> }} Script
 */

// A new binding needs a restart, so databases are handed out from a set that is bound at the start.
const SLOTS = Array.from({ length: 96 }, (_, index) => `slot${index}`);

const GATEWAY = `export default {
  async fetch(request, env) {
    const slot = request.headers.get("x-slot");
    if (!slot) return env.TENANT.fetch(request);
    try {
      const queries = await request.json();
      const statements = queries.map(({ sql, params = [] }) => env[slot].prepare(sql).bind(...params));
      if (queries[0].sql.startsWith("PRAGMA miniflare_d1_export")) {
        return Response.json(await statements[0].raw());
      }
      return Response.json(await env[slot].batch(statements));
    } catch (error) {
      return new Response(error.message, { status: 400 });
    }
  },
};`;

export class SqlError extends Error {}

export class Runtime {
  /** @type {Map<string, string>} */
  #slots = new Map();
  /** @type {Script | undefined} */
  #loaded;
  /** @type {Promise<unknown>} */
  #queue = Promise.resolve();
  #miniflare;
  #dir;

  /** @param {string} dir where the databases are kept */
  constructor(dir) {
    this.#dir = dir;
    this.#miniflare = new Miniflare(this.#options());
  }

  async ready() {
    await this.#miniflare.ready;
  }

  close() {
    return this.#miniflare.dispose();
  }

  /**
   * @param {string} database
   * @param {Query[]} queries
   * @returns {Promise<unknown[]>}
   */
  query(database, queries) {
    return this.#inTurn(async () => {
      const reply = await this.#miniflare.dispatchFetch("http://gateway/", {
        method: "POST",
        headers: { "x-slot": this.#slot(database) },
        body: JSON.stringify(queries),
      });
      if (!reply.ok) throw new SqlError(await reply.text());
      return /** @type {unknown[]} */ (await reply.json());
    });
  }

  /** @param {string} database */
  async dump(database) {
    const sql = "PRAGMA miniflare_d1_export(?,?,?);";
    const rows = await this.query(database, [{ sql, params: [0, 0] }]);
    return rows.flat().join("\n");
  }

  /**
   * Has a script answer a request. It is loaded only now, since that restarts workerd.
   * @param {Script} script
   * @param {string} path
   * @param {Request} request
   */
  dispatch(script, path, request) {
    return this.#inTurn(async () => {
      if (this.#loaded !== script) {
        await this.#miniflare.setOptions(this.#options(script));
        this.#loaded = script;
      }
      const reply = await this.#miniflare.dispatchFetch(`http://tenant${path}`, {
        method: request.method,
        headers: { authorization: request.headers.get("authorization") ?? "" },
        body: request.method === "GET" ? undefined : await request.text(),
      });
      return new Response(await reply.text(), { status: reply.status });
    });
  }

  /**
   * A restart would cut other work off, so there is one piece at a time.
   * @template T
   * @param {() => Promise<T>} work
   */
  #inTurn(work) {
    const result = this.#queue.then(work);
    this.#queue = result.catch(() => {});
    return result;
  }

  /** @param {string} database */
  #slot(database) {
    const slot = this.#slots.get(database) ?? SLOTS[this.#slots.size];
    if (!slot) throw new Error(`the front has room for ${SLOTS.length} databases`);
    this.#slots.set(database, slot);
    return slot;
  }

  /**
   * @param {Script} [script]
   * @returns {import("miniflare").MiniflareOptions}
   */
  #options(script) {
    const gateway = {
      name: "gateway",
      modules: true,
      script: GATEWAY,
      compatibilityDate: "2026-01-01",
      d1Databases: SLOTS,
      serviceBindings: script && { TENANT: "tenant" },
    };
    const workers = script ? [gateway, this.#worker(script)] : [gateway];
    const telemetry = { enabled: false };
    return { host: "127.0.0.1", port: 0, cf: false, telemetry, d1Persist: this.#dir, workers };
  }

  /**
   * @param {Script} script
   * @returns {import("miniflare").WorkerOptions}
   */
  #worker({ metadata, modules }) {
    const bindings = metadata.bindings ?? [];
    const texts = bindings.filter(({ type }) => type.endsWith("_text"));
    const databases = bindings.filter(({ type }) => type === "d1");
    const names = new Set([metadata.main_module, ...modules.keys()]);
    return {
      name: "tenant",
      modulesRoot: "/",
      modules: [...names].map((name) => ({
        type: "ESModule",
        path: `/${name}`,
        contents: modules.get(name),
      })),
      compatibilityDate: metadata.compatibility_date,
      compatibilityFlags: metadata.compatibility_flags,
      bindings: Object.fromEntries(texts.map(({ name, text }) => [name, text ?? ""])),
      d1Databases: Object.fromEntries(
        databases.map(({ name, database_id }) => [name, this.#slot(database_id ?? "")]),
      ),
    };
  }
}
