// Prints the median seconds that `true` takes from Node, by each way of running it: library.mjs SDK SANDBOX_RUNTIME
import { spawn } from "node:child_process";
import { once } from "node:events";

/** @type {[typeof import("../../sdk/index.js"), typeof import("../../sdk/index.js")]} */
const [realm, srt] = await Promise.all([import(process.argv[2]), import(process.argv[3])]);
const config = {
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: ["."], denyWrite: [] },
};

/** @param {import("node:child_process").ChildProcess} child */
async function succeed(child) {
  const [code] = await once(child, "close");
  if (code !== 0) throw new Error(`${child.spawnargs} gave ${code}`);
}

/** @param {typeof realm} library */
async function wrapped({ SandboxManager }) {
  await succeed(spawn(await SandboxManager.wrapWithSandbox("true"), { shell: true }));
  SandboxManager.cleanupAfterCommand();
}

/**
 * The trials take turns.
 *
 * @param {number} rounds
 * @param {Record<string, () => Promise<unknown>>} trials
 */
async function medians(rounds, trials) {
  const rows = Object.entries(trials).map(([name, trial]) => ({ name, trial, samples: /** @type {number[]} */ ([]) }));
  for (let round = 0; round < rounds; round++) {
    for (const { trial, samples } of rows) {
      const start = performance.now();
      await trial();
      samples.push((performance.now() - start) / 1000);
    }
  }
  return Object.fromEntries(rows.map(({ name, samples }) => [name, samples.sort((a, b) => a - b)[rounds >> 1]]));
}

const workspace = await realm.openWorkspace();
const warm = await medians(500, {
  spawn: () => succeed(spawn("true")),
  exec: async () => {
    const ran = await workspace.exec(["true"], { onStdout() {} });
    if (ran.exitCode !== 0) throw new Error(ran.stderr);
  },
});
await workspace.close();

await Promise.all([realm, srt].map((library) => library.SandboxManager.initialize(config)));
const cold = await medians(41, { wrapped: () => wrapped(realm), srt: () => wrapped(srt) });
await srt.SandboxManager.reset();
console.log(JSON.stringify({ ...warm, ...cold }));
