// Drives `realm acp` with the official SDK, checking every message from Realm against the SDK's schema.
// The argument is a protocol version, or `editor`, which puts this same script behind Realm as the `agent`.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { Readable, Writable } from "node:stream";
import { setTimeout as pause } from "node:timers/promises";
import Ajv from "ajv/dist/2020.js";

const scene = process.argv[2];
const version = scene === "2" ? 2 : 1;
const acp = await import(version === 2 ? "@agentclientprotocol/sdk/experimental/v2" : "@agentclientprotocol/sdk");
const schema = JSON.parse(readFileSync(new URL(`node_modules/@agentclientprotocol/sdk/schema/v${version}/schema.json`, import.meta.url)));
const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema(schema, "acp");

function checkedStream(input, output) {
  const { readable, writable } = acp.ndJsonStream(Writable.toWeb(output), Readable.toWeb(input));
  const asked = new Map();
  const watch = (look) => new TransformStream({ transform: (message, next) => (look(message), next.enqueue(message)) });
  const outward = watch((message) => message.method && asked.set(message.id, message.method));
  outward.readable.pipeTo(writable).catch(() => {});
  const inward = watch(({ id, method, params, result }) => {
    const fits = ([name, type]) => type["x-method"] === (method ?? asked.get(id)) && name.endsWith("Response") === !method;
    const [name] = Object.entries(schema.$defs).find(fits) ?? [];
    if (name && (params ?? result) && !ajv.validate(`acp#/$defs/${name}`, params ?? result)) {
      console.error(name, JSON.stringify(params ?? result), ajv.errorsText());
      process.exit(1);
    }
  });
  return { readable: readable.pipeThrough(inward), writable: outward.writable };
}

async function agentTurn({ params: { sessionId }, client }) {
  const ask = (method, params) => client.request(method, { sessionId, ...params });
  const here = (name) => `${process.cwd()}/${name}`;
  await ask("fs/write_text_file", { path: here("a"), content: "1\n2\n3\n" });
  assert.equal((await ask("fs/read_text_file", { path: here("a"), line: 2, limit: 1 })).content, "2\n");
  await assert.rejects(ask("fs/write_text_file", { path: here("../outside"), content: "" }), /PATH_ESCAPE/);
  await assert.rejects(ask("fs/read_text_file", { path: here(".env") }), /CREDENTIAL/);
  const terminal = await ask("terminal/create", { command: "sh", args: ["-c", "hostname; exit $N"], env: [{ name: "N", value: "4" }] });
  assert.equal((await ask("terminal/wait_for_exit", terminal)).exitCode, 4);
  assert.equal((await ask("terminal/output", terminal)).output, "realm\n");
  const update = { sessionUpdate: "tool_call", toolCallId: "t", title: "t", content: [{ type: "terminal", ...terminal }] };
  await client.notify("session/update", { sessionId, update });
  await ask("terminal/release", terminal);
  const sleeper = await ask("terminal/create", { command: "sleep 60" });
  await ask("terminal/kill", sleeper);
  assert.equal((await ask("terminal/wait_for_exit", sleeper)).exitCode, 137);
  return { stopReason: "end_turn" };
}

async function asClient(agent, updates) {
  const shown = async (text) => {
    for (let tries = 0; !JSON.stringify(updates).includes(text); tries++, await pause(20)) assert(tries < 1000, text);
  };
  const hello = await agent.request("initialize", { protocolVersion: version, ...(version === 2 && { info: { name: "t", version: "1" } }) });
  assert.equal(hello.protocolVersion, version);
  const { sessionId } = await agent.request("session/new", { cwd: process.cwd(), mcpServers: [] });
  async function prompt(text) {
    updates.length = 0;
    const answer = await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
    if (version === 1) return answer.stopReason;
    await shown('"idle"');
    return updates.at(-1).stopReason;
  }
  if (scene === "editor") return assert.equal(await prompt("go"), "end_turn"), shown('"text":"realm\\n"');

  await shown("available_commands_update");
  assert.equal(await prompt("/write a hello there"), "end_turn");
  assert.equal((await agent.request("_realm/tool", { sessionId, name: "read", input: { path: "a" } })).content, "hello there");
  await prompt("what can you do?");
  await shown("/exec");
  const running = prompt("/exec sh -c 'echo so$((1+1)); sleep 60'");
  await shown("so2");
  await agent.notify("session/cancel", { sessionId });
  assert.equal(await running, "cancelled");
}

if (scene === "agent") {
  acp.agent({ name: "test" })
    .onRequest("initialize", ({ params }) => (assert(params.clientCapabilities.terminal), { protocolVersion: 1 }))
    .onRequest("session/new", () => ({ sessionId: "s" }))
    .onRequest("session/prompt", agentTurn)
    .connect(checkedStream(process.stdin, process.stdout));
} else {
  writeFileSync(".env", "secret");
  const behind = scene === "editor" ? ["--", "node", process.argv[1], "agent"] : [];
  const realm = spawn(process.env.R, ["acp", ...behind], { stdio: ["pipe", "pipe", "inherit"] });
  const updates = [];
  await acp.client({ name: "test" })
    .onNotification("session/update", ({ params }) => void updates.push(params.update))
    .connectWith(checkedStream(realm.stdout, realm.stdin), (agent) => asClient(agent, updates));
  realm.stdin.end();
  console.log("passed");
}
