// `SandboxManager`, from CommonJS. It runs in a workspace, with the packed library installed above it.
const assert = require("node:assert/strict");
const { spawnSync } = require("node:child_process");
const fs = require("node:fs");
const { beforeEach, test } = require("node:test");
const { RealmError, SandboxManager: manager } = require("realm-sandbox");

const config = (filesystem = {}) => ({ network: { allowedDomains: [] }, filesystem: { allowWrite: ["."], ...filesystem } });
const run = (line) => spawnSync(line, { shell: true, encoding: "utf8" });
const failure = (code, words = /./) => (error) => error instanceof RealmError && error.code === code && words.test(error.message);

async function withPath(path, work) {
  const usual = process.env.PATH;
  process.env.PATH = path;
  await work().finally(() => (process.env.PATH = usual));
}

beforeEach(() => manager.reset());

test("nothing is wrapped before initialize, after reset, or after settings that were refused", async () => {
  const isRefused = () => assert.rejects(manager.wrapWithSandbox("true"), failure("NOT_INITIALIZED"));
  await isRefused();
  await manager.initialize(config());
  assert.equal(run(await manager.wrapWithSandbox("echo $REALM")).stdout, "active\n");
  await assert.rejects(manager.initialize({ netwrk: {} }), failure("SCHEMA_INVALID", /network/));
  await isRefused();
  await Promise.all([manager.initialize(config()), manager.reset()]);
  await isRefused();
  assert.equal(manager.isSandboxingEnabled(), false);
});

test("a bad setting is named", async () => {
  const loop = config();
  loop.network.loop = loop;
  for (const [settings, code, words] of [
    [undefined, "SCHEMA_INVALID", /settings/],
    [loop, "SCHEMA_INVALID", /JSON/],
    [config({ denyRead: "~/.ssh" }), "SCHEMA_INVALID", /denyRead/],
    [config({ denyRead: new Set(["~/.ssh"]) }), "SCHEMA_INVALID", /denyRead/],
    [config({ disabled: true }), "UNSUPPORTED_SETTING", /disabled/],
    [{ network: { filterRequest: () => ({ action: "deny" }) } }, "UNSUPPORTED_SETTING", /filterRequest/],
  ]) {
    await assert.rejects(manager.initialize(settings), failure(code, words));
  }
});

test("a missing or false binary and another platform are typed errors", async () => {
  for (const folder of ["node_modules/.bin", "other"]) {
    fs.mkdirSync(folder, { recursive: true });
    fs.writeFileSync(`${folder}/realm`, '#!/bin/sh\necho \'{"command": "true"}\'\n', { mode: 0o755 });
  }
  await withPath(`other:${process.cwd()}/node_modules/.bin`, async () => {
    await assert.rejects(manager.initialize(config()), failure("REALM_MISSING", /no `realm` on PATH/));
    assert.match(manager.checkDependencies().errors[0], /no `realm` on PATH/);
  });
  await withPath(`${process.cwd()}/other`, () => assert.rejects(manager.initialize(config()), failure("REALM_MISSING", /did not answer/)));
  assert.deepEqual(manager.checkDependencies().errors, []);

  const { platform } = process;
  Object.defineProperty(process, "platform", { value: "win32" });
  const refused = manager.initialize(config());
  Object.defineProperty(process, "platform", { value: platform });
  await assert.rejects(refused, failure("UNSUPPORTED_PLATFORM"));
});

test("a command's text reaches only the shell inside", async () => {
  manager.initialize(config({ allowWrite: [] }));
  const text = "it's $(touch planted) `touch planted`\n\\ é; touch planted";
  const ran = run(await manager.wrapWithSandbox(`cat <<'END'\n${text}\nEND\necho $0`, "sh"));
  assert.deepEqual([ran.stdout, fs.existsSync("planted")], [`${text}\nsh\n`, false]);
  await assert.rejects(manager.wrapWithSandbox(["true"]), failure("SCHEMA_INVALID"));
  await assert.rejects(manager.wrapWithSandbox("x".repeat(3 << 20)), failure("LIMIT_EXCEEDED"));
  await assert.rejects(manager.wrapWithSandbox("true", undefined, undefined, AbortSignal.abort()), failure("CANCELLED"));
});

test("an update and an override change only what is wrapped with them", async () => {
  const given = config({ denyWrite: ["kept"] });
  await manager.initialize(given);
  given.filesystem.denyWrite = [];
  const strict = await manager.wrapWithSandbox("echo > kept");
  assert.match(run(await manager.wrapWithSandbox("echo > kept", undefined, { filesystem: { denyRead: [] } })).stderr, /deny-write/);
  assert.equal(run(await manager.wrapWithSandbox("echo > kept", undefined, { filesystem: { denyWrite: [] } })).status, 0);

  assert.throws(() => manager.updateConfig({ filesystem: 1 }), failure("SCHEMA_INVALID"));
  assert.deepEqual(manager.getFsWriteConfig(), { allowOnly: ["."], denyWithinAllow: ["kept"] });
  manager.updateConfig(config());
  const { argv, env } = await manager.wrapWithSandboxArgv("echo > kept", undefined, undefined, undefined, "/usr");
  assert.equal(spawnSync(argv[0], argv.slice(1), { env }).status, 0);

  const annotated = manager.annotateStderrWithSandboxFailures("mine", run(strict).stderr);
  assert.match(annotated, /<sandbox_violations>\nkept .*\(rule deny-write\)/);
  assert.equal(manager.getSandboxViolationStore().getViolationsForCommand("mine").length, 1);
});

test("a session's policy file does not bear on it", async () => {
  const file = `${process.env.HOME}/.config/realm/policy.json`;
  fs.writeFileSync(file, "{");
  await manager.initialize(config()).finally(() => fs.rmSync(file));
  assert.equal(run(await manager.wrapWithSandbox("true")).status, 0);
});

test("no command can change the settings of another", async () => {
  await manager.initialize(config({ allowWrite: ["..", "~"] }));
  const other = await manager.wrapWithSandbox("true", undefined, { filesystem: { allowWrite: [] } });
  const file = other.match(/--settings (\S+)/)[1];
  assert.match(run(await manager.wrapWithSandbox(`echo > ~/allowed && echo {} > ${file}`)).stderr, /realm-state/);
  assert.equal(run(other).status, 0);
});
