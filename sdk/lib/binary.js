// Finding the `realm` program, and asking it one thing.
"use strict";

const { execFile, execFileSync } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { RealmError, fromBinary, requireLive } = require("./error.js");

/** Longer than the binary's own wait for a sandbox to start. */
const TIMEOUT_MS = 200_000;

/** @returns {boolean} */
function isSupportedPlatform() {
  return process.platform === "linux" || process.platform === "darwin";
}

/**
 * npm puts `node_modules/.bin` first on PATH, and a sandboxed command may be able to write there or in the current folder.
 * So only absolute folders outside `node_modules` count.
 *
 * @returns {string}
 */
function findBinary() {
  if (!isSupportedPlatform()) {
    throw new RealmError("UNSUPPORTED_PLATFORM", `Realm does not run on ${process.platform}`, {
      fix: "use Linux, WSL2 or macOS",
    });
  }
  const folders = (process.env.PATH ?? "").split(path.delimiter);
  const trusted = folders.filter((folder) => path.isAbsolute(folder) && !folder.split("/").includes("node_modules"));
  const found = trusted.map((folder) => path.join(folder, "realm")).find(isProgram);
  if (found === undefined) {
    throw new RealmError("REALM_MISSING", "there is no `realm` on PATH", { fix: "install Realm, as its README says" });
  }
  return found;
}

/**
 * @param {string} file
 * @returns {boolean}
 */
function isProgram(file) {
  try {
    fs.accessSync(file, fs.constants.X_OK);
    return fs.statSync(file).isFile();
  } catch {
    return false;
  }
}

/**
 * The JSON that the binary prints for `words`, whatever its exit status.
 *
 * @param {string} binary
 * @param {string[]} words
 * @param {AbortSignal} [signal]
 * @returns {Promise<Record<string, unknown>>}
 */
async function ask(binary, words, signal) {
  /** @type {[string, unknown]} */
  const [output, failure] = await new Promise((resolve) => {
    try {
      execFile(binary, ["--json", ...words], { timeout: TIMEOUT_MS, signal }, (error, text) => resolve([text, error]));
    } catch (error) {
      resolve(["", error]);
    }
  });
  requireLive(signal);
  return answerIn(binary, output, failure);
}

/**
 * @param {string} binary
 * @param {string[]} words
 * @returns {Record<string, unknown>}
 */
function askNow(binary, words) {
  let output, failure;
  try {
    output = execFileSync(binary, ["--json", ...words], { timeout: TIMEOUT_MS, encoding: "utf8", stdio: "pipe" });
  } catch (error) {
    [output, failure] = [/** @type {{stdout?: string}} */ (error).stdout ?? "", error];
  }
  return answerIn(binary, output, failure);
}

/**
 * @param {string} binary
 * @param {string} output
 * @param {unknown} failure
 * @returns {Record<string, unknown>}
 */
function answerIn(binary, output, failure) {
  let answer;
  try {
    answer = JSON.parse(output);
  } catch {
    throw notAnswering(binary, failure);
  }
  if (answer?.error) throw fromBinary(answer.error);
  return Object(answer);
}

/**
 * @param {string} binary
 * @param {unknown} [cause]
 * @returns {RealmError}
 */
function notAnswering(binary, cause) {
  if (/** @type {NodeJS.ErrnoException | undefined} */ (cause)?.code === "E2BIG") {
    return new RealmError("LIMIT_EXCEEDED", "the command is longer than the system allows", { cause });
  }
  const why = cause instanceof Error ? `: ${cause.message.trim()}` : "";
  return new RealmError("REALM_MISSING", `${binary} did not answer as Realm does${why}`, {
    fix: "put a current Realm first on PATH",
    cause,
  });
}

module.exports = { ask, askNow, findBinary, isSupportedPlatform, notAnswering };
