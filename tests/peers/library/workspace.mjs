// The warm sandbox, from an ES module. It runs in a workspace, with the packed library installed above it.
import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import { test } from "node:test";
import { openWorkspace } from "realm-sandbox";

// It is never closed, and must not keep this program alive.
const workspace = await openWorkspace();
const shell = (script, options) => workspace.exec(["sh", "-c", script], options);

test("output arrives while the command runs, each stream by itself", async () => {
  const [out, err] = [[], []];
  const onStdout = (text) => out.push(text) === 1 && fs.writeFileSync("go", "");
  const script = "echo first; until [ -e go ]; do sleep 0.01; done; rm go; cat >&2; echo $A; exit 3";
  const ran = await shell(script, { onStdout, onStderr: (text) => err.push(text), stdin: "é", env: { A: "b" } });
  assert.deepEqual([out, err, ran.exitCode, ran.stdout], [["first\n", "b\n"], ["é"], 3, "first\nb\n"]);
});

test("calls run side by side, and spawn has no limit", async () => {
  const outputs = await Promise.all([1, 2, 3].map((number) => shell(`echo ${number}`)));
  assert.deepEqual(outputs.map((ran) => ran.stdout), ["1\n", "2\n", "3\n"]);
  const child = workspace.spawn(["head", "-c", "5000000", "/dev/zero"]);
  let size = 0;
  child.stdout.on("data", (bytes) => (size += bytes.length));
  assert.deepEqual([(await once(child, "close"))[0], size], [0, 5_000_000]);
});

test("files are read and written under the policy, and show in the diff", async () => {
  const bytes = Buffer.from([0, 255, 13, 10]);
  await workspace.writeFile("data/a.bin", bytes);
  await workspace.writeFile("a.txt", "\ufeffnew\r\n");
  assert.deepEqual([await workspace.readFile("data/a.bin"), await workspace.readFile("a.txt", "utf8")], [bytes, "\ufeffnew\r\n"]);
  assert.match((await workspace.diff()).diff, /\+.new/);

  fs.writeFileSync("id_rsa", "hunter2");
  await assert.rejects(workspace.readFile("id_rsa"), { name: "RealmError", code: "CREDENTIAL_PATH_DENIED" });
  assert.equal((await workspace.exec(["cat", "id_rsa"])).denials[0].rule, "credential");
  await assert.rejects(workspace.writeFile("../outside", ""), { code: "PATH_ESCAPE" });
});

test("what is too large or malformed is refused, and the workspace goes on", async () => {
  fs.writeFileSync("large", Buffer.alloc(2 << 20));
  await assert.rejects(workspace.readFile("large"), { code: "LIMIT_EXCEEDED" });
  await assert.rejects(workspace.writeFile("huge", "x".repeat(30 << 20)), { code: "LIMIT_EXCEEDED" });
  await assert.rejects(workspace.writeFile("half", "\ud83d"), { code: "SCHEMA_INVALID" });
  await assert.rejects(workspace.exec("ls -l"), { code: "SCHEMA_INVALID" });
  await assert.rejects(workspace.writeFile("large", "more", { flag: "a" }), { code: "SCHEMA_INVALID" });
  await assert.rejects(workspace.exec(["true"], { signal: new AbortController() }), { code: "SCHEMA_INVALID" });
  assert.throws(() => workspace.spawn(["true"], { shell: true }), { code: "SCHEMA_INVALID", message: /unknown option `shell`/ });
  await assert.rejects(openWorkspace(null), { code: "SCHEMA_INVALID" });
  await workspace.writeFile("escape", "\\ud83d 😀");
  assert.equal((await workspace.status()).state, "active");
});

test("a timeout, a signal and close each end a command", async () => {
  await assert.rejects(shell("echo so far; sleep 60", { timeoutMs: 1000 }), (error) => error.output.stdout === "so far\n");
  const stop = new AbortController();
  await assert.rejects(shell("echo; sleep 60", { signal: stop.signal, onStdout: () => stop.abort() }), { code: "CANCELLED" });

  const other = await openWorkspace();
  const closed = assert.rejects(other.exec(["sleep", "60"]), { code: "WORKSPACE_CLOSED" });
  await other.close();
  await closed;
  await assert.rejects(other.diff(), { code: "WORKSPACE_CLOSED" });
  assert.equal((await shell("while grep -qs '^sleep.60' /proc/*/cmdline; do sleep 0.01; done")).exitCode, 0);
});

test("every call starts from the folder that was opened, in a fork too", async () => {
  fs.mkdirSync("sub/deep", { recursive: true });
  for (const options of [{ fork: "in-sub" }, {}]) {
    const sub = await openWorkspace("sub", options);
    await sub.writeFile("deep/note", "a\u2028b");
    assert.equal(fs.existsSync("sub/deep/note"), options.fork === undefined);
    assert.deepEqual([(await sub.exec(["cat", "deep/note"])).stdout, await sub.readFile("deep/note", "utf8")], ["a\u2028b", "a\u2028b"]);
    const child = sub.spawn(["sh", "-c", "echo $A $(ls); exec sleep 60"], { cwd: "deep", env: { A: "a=b" } });
    assert.equal(String(await once(child.stdout, "data")), "a=b note\n");
    await Promise.all([sub.close(), once(child, "close")]);
  }
});

test("a fork is worked in, and a folder that is no workspace is refused", async () => {
  const fork = await openWorkspace(".", { fork: "try" });
  await fork.writeFile("forked", "yes");
  assert.deepEqual([(await fork.exec(["cat", "forked"])).stdout, fs.existsSync("forked")], ["yes", false]);
  await fork.close();
  await assert.rejects(openWorkspace("nowhere"), { code: "WORKSPACE_INVALID" });
  await assert.rejects(openWorkspace(".", { fork: "../x" }), { code: "SCHEMA_INVALID" });
});
