// sandbox-runtime's `SandboxManager`, on top of `realm wrap` and `realm doctor`.
"use strict";

const { ask, askNow, findBinary, isSupportedPlatform, notAnswering } = require("./binary.js");
const { RealmError, requireText } = require("./error.js");
const settings = require("./settings.js");
const { SandboxViolationStore, denialsIn } = require("./violations.js");

/**
 * @typedef {import("../index").SandboxSettings} Config
 * @typedef {{binary: string, config: Config}} Setup
 * @typedef {{name: string, status: string, detail: string, fix?: string, code?: string}} Check
 */

/** What `realm doctor` says of these does not bear on `realm run`. */
const SESSION_CHECKS = ["settings", "daemon", "sessions", "anda", "omp", "claude-code", "codex"];

/** @type {Setup | undefined} */
let setup;
/** @type {Promise<Setup> | undefined} The `initialize` that is under way. */
let starting;
const violations = new SandboxViolationStore();

/** @returns {Setup} */
function current() {
  if (setup) return setup;
  throw new RealmError("NOT_INITIALIZED", "there are no settings yet", { fix: "await SandboxManager.initialize first" });
}

/**
 * @param {string} binary
 * @param {Record<string, unknown>} report
 * @returns {Check[]}
 */
function checksIn(binary, { checks }) {
  if (!Array.isArray(checks)) throw notAnswering(binary);
  return checks.filter((check) => !SESSION_CHECKS.includes(check.name));
}

/**
 * @param {Check[]} checks
 * @returns {import("../index").SandboxDependencyCheck}
 */
function summarise(checks) {
  /** @param {string} wanted */
  const lines = (wanted) =>
    checks.filter(({ status }) => status === wanted).map(({ name, detail, fix }) => `${name}: ${detail}; fix: ${fix}`);
  return { errors: lines("error"), warnings: lines("warning") };
}

/**
 * @param {unknown} error
 * @returns {import("../index").SandboxDependencyCheck}
 */
function asFinding(error) {
  return { errors: [/** @type {Error} */ (error).message], warnings: [] };
}

/**
 * @param {Config} config
 * @param {string} command
 * @param {string} [shell]
 * @returns {string[]}
 */
function wrapWords(config, command, shell) {
  return ["wrap", "--settings", settings.store(config), ...(shell ? [`--shell=${shell}`] : []), "--", command];
}

/**
 * @param {Config} given
 * @returns {Promise<Setup>}
 */
async function prepare(given) {
  const [binary, config] = [findBinary(), settings.snapshot(given)];
  await ask(binary, wrapWords(config, "true"));
  const failed = checksIn(binary, await ask(binary, ["doctor"])).find(({ status }) => status === "error");
  if (failed) throw new RealmError(failed.code ?? "SANDBOX_START_FAILED", failed.detail, { fix: failed.fix });
  settings.removeUnused();
  return { binary, config };
}

/**
 * @param {string} command
 * @param {{shell?: string, overrides?: Partial<Config>, signal?: AbortSignal}} options
 * @returns {Promise<string>}
 */
async function wrap(command, { shell, overrides, signal }) {
  await starting;
  const { binary, config } = current();
  requireText("the command", command);
  requireText("the shell", shell ?? "");
  const words = wrapWords(overrides ? settings.merge(config, overrides) : config, command, shell);
  const { command: wrapped } = await ask(binary, words, signal);
  if (typeof wrapped !== "string" || !wrapped.includes(" run --settings ")) throw notAnswering(binary);
  return wrapped;
}

/**
 * @param {import("../index").FilesystemPathEntry[]} [entries]
 * @returns {string[]}
 */
function paths(entries = []) {
  return entries.map((entry) => (typeof entry === "string" ? entry : entry.path));
}

/** @returns {import("../index").SandboxRuntimeConfig | undefined} */
function getConfig() {
  if (!setup) return undefined;
  const { network, filesystem, ...rest } = settings.snapshot(setup.config);
  return {
    ...rest,
    network: { allowedDomains: [], deniedDomains: [], ...network },
    filesystem: { denyRead: [], allowWrite: [], denyWrite: [], ...filesystem },
  };
}

/** @type {import("../index").ISandboxManager} */
const SandboxManager = {
  async initialize(config) {
    // Settings that are refused must not leave earlier, perhaps looser ones in force.
    setup = undefined;
    const own = (starting = prepare(config));
    try {
      const prepared = await own;
      if (starting === own) setup = prepared;
    } finally {
      if (starting === own) starting = undefined;
    }
  },

  wrapWithSandbox: (command, shell, overrides, signal) => wrap(command, { shell, overrides, signal }),

  async wrapWithSandboxArgv(command, shell, overrides, signal) {
    const wrapped = await wrap(command, { shell, overrides, signal });
    return { argv: ["/bin/sh", "-c", `exec ${wrapped}`], env: { ...process.env } };
  },

  checkDependencies() {
    try {
      const binary = findBinary();
      return summarise(checksIn(binary, askNow(binary, ["doctor"])));
    } catch (error) {
      return asFinding(error);
    }
  },

  async checkDependenciesAsync() {
    try {
      const binary = findBinary();
      return summarise(checksIn(binary, await ask(binary, ["doctor"])));
    } catch (error) {
      return asFinding(error);
    }
  },

  updateConfig(given) {
    const [{ binary }, config] = [current(), settings.snapshot(given)];
    askNow(binary, wrapWords(config, "true"));
    setup = { binary, config };
  },

  async reset() {
    setup = starting = undefined;
  },

  annotateStderrWithSandboxFailures(command, stderr) {
    const lines = denialsIn(stderr);
    for (const line of lines) violations.addViolation({ line, command, timestamp: new Date() });
    return lines.length ? [stderr, "<sandbox_violations>", ...lines, "</sandbox_violations>"].join("\n") : stderr;
  },

  registerCommandNetworkLists() {
    throw new RealmError("UNSUPPORTED_SETTING", "a command's hosts are fixed when it is wrapped", {
      fix: "give `network.allowedDomains` in the third argument of wrapWithSandbox",
    });
  },

  unregisterCommandNetworkLists() {},
  askCallbackDenyReason: true,
  getSandboxViolationStore: () => violations,
  isSupportedPlatform,
  isSandboxingEnabled: () => setup !== undefined,
  getConfig,

  getFsReadConfig() {
    const lists = getConfig()?.filesystem;
    return { denyOnly: paths(lists?.denyRead), allowWithinDeny: paths(lists?.allowRead) };
  },

  getFsWriteConfig() {
    const lists = getConfig()?.filesystem;
    return { allowOnly: paths(lists?.allowWrite), denyWithinAllow: paths(lists?.denyWrite) };
  },

  getNetworkRestrictionConfig() {
    if (!setup) return {};
    const { allowedDomains = [], deniedDomains = [] } = getConfig()?.network ?? {};
    return { allowedHosts: allowedDomains, ...(deniedDomains.length > 0 && { deniedHosts: deniedDomains }) };
  },

  getAllowUnixSockets: () => getConfig()?.network?.allowUnixSockets,
  getAllowLocalBinding: () => getConfig()?.network?.allowLocalBinding,
  getAllowMachLookup: () => getConfig()?.network?.allowMachLookup,
  getIgnoreViolations: () => getConfig()?.ignoreViolations,
  getEnableWeakerNestedSandbox: () => getConfig()?.enableWeakerNestedSandbox,

  async waitForNetworkInitialization() {
    await Promise.allSettled([starting]);
    return setup !== undefined;
  },

  cleanupAfterCommand() {},
  getProxyPort: () => undefined,
  getSocksProxyPort: () => undefined,
  getLinuxGlobPatternWarnings: () => [],
};

module.exports = { SandboxManager };
