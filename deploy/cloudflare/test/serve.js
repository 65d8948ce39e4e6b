// Runs the Worker in workerd on loopback, for the contract tests in tests/it/server. Prints its
// URL, and stops when standard input closes.

import { once } from "node:events";
import { buildSync } from "esbuild";
import { Miniflare } from "miniflare";

const { outputFiles } = buildSync({
  entryPoints: ["src/index.ts"],
  bundle: true,
  format: "esm",
  external: ["cloudflare:workers"],
  write: false,
});

const runtime = new Miniflare({
  host: "127.0.0.1",
  port: 0,
  cf: false,
  telemetry: { enabled: false },
  modules: true,
  script: outputFiles[0].text,
  compatibilityDate: "2026-04-01",
  durableObjects: { SLOTS: { className: "Slot", useSQLite: true } },
  durableObjectsPersist: process.env.STORAGE,
  bindings: { LEASE_TOKENS: process.env.LEASE_TOKENS, LOG_LEVEL: "error" },
});

console.log((await runtime.ready).origin);
await once(process.stdin.resume(), "end");
await runtime.dispose();
