// Drives realm-mcp with the official TypeScript client of the era given as the argument.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";

const era = process.argv[2];
const isOld = era === "initialize";
const { Client } = await import(isOld ? "@modelcontextprotocol/sdk/client/index.js" : "@modelcontextprotocol/client");
const { StdioClientTransport } = await import(isOld ? "@modelcontextprotocol/sdk/client/stdio.js" : "@modelcontextprotocol/client/stdio");

const client = new Client({ name: "test", version: "1" }, isOld ? {} : { versionNegotiation: { mode: { pin: era } } });
await client.connect(new StdioClientTransport({ command: "../realm-mcp" }));
const call = (name, input, options) =>
  isOld ? client.callTool({ name, arguments: input }, undefined, options) : client.callTool({ name, arguments: input }, options);
const shell = async (script, options) => (await call("exec", { argv: ["sh", "-c", script] }, options)).structuredContent;
async function until(holds) {
  for (let tries = 0; !(await holds()); tries++, await pause(20)) assert(tries < 1000, `never: ${holds}`);
}

assert.equal((await call("status", {})).structuredContent.label, "realm active");
const { tools } = await client.listTools();
assert(tools.length === 10 && tools.every((tool) => tool.description && tool.outputSchema && tool.annotations));
await call("write", { path: "a", content: "text" });
assert.equal((await call("read", { path: "a" })).structuredContent.content, "text");
const refused = await call("read", { path: ".env" });
assert(refused.isError && refused.structuredContent.error.code === "CREDENTIAL_PATH_DENIED");

// Neither can end unless the other is running too.
const meet = (mine, theirs) => shell(`touch ${mine}; until [ -e ${theirs} ]; do sleep 0.02; done; echo ${mine}`);
assert.deepEqual((await Promise.all([meet("x", "y"), meet("y", "x")])).map((result) => result.stdout), ["x\n", "y\n"]);

const abort = new AbortController();
await assert.rejects(shell("echo $$ > pid; exec sleep 60", { signal: abort.signal, onprogress: () => existsSync("pid") && abort.abort() }));
await until(async () => (await shell("kill -0 $(cat pid)")).exitCode !== 0);

const { daemonPid } = (await call("status", {})).structuredContent;
process.kill(daemonPid, "SIGKILL");
await until(async () => (await shell("true")).exitCode === 0);
assert.notEqual((await call("status", {})).structuredContent.daemonPid, daemonPid);
await client.close();
console.log("passed");
