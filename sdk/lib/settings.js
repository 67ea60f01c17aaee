// The settings of `realm run`, as the files that it reads.
"use strict";

const { createHash, randomUUID } = require("node:crypto");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { RealmError } = require("./error.js");

/** @typedef {import("../index").SandboxSettings} Config */

/** A file that no wrapping has used for this long is removed, and strings that name it then fail. */
const KEPT_MS = 7 * 24 * 60 * 60 * 1000;

/**
 * It is in Realm's state, which no sandbox can read or write. In a temporary folder, one command could change the next one's.
 *
 * @returns {string}
 */
function folder() {
  const named = process.env.XDG_STATE_HOME ?? "";
  return path.join(path.isAbsolute(named) ? named : path.join(os.homedir(), ".local/state"), "realm/run-settings");
}

/**
 * A copy that later changes to `config` do not reach. A callback becomes `true`, so that Realm refuses its key by name.
 *
 * @param {Config} config
 * @returns {Config}
 */
function snapshot(config) {
  try {
    const copy = JSON.parse(JSON.stringify(config ?? null, (_, value) => (typeof value === "function" ? true : value)));
    if (isSection(copy)) return /** @type {Config} */ (copy);
  } catch (cause) {
    throw new RealmError("SCHEMA_INVALID", "the settings cannot be written as JSON", { cause });
  }
  throw new RealmError("SCHEMA_INVALID", "the settings must be an object");
}

/**
 * @param {unknown} value
 * @returns {value is object}
 */
function isSection(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * @param {Config} config
 * @param {Partial<Config>} overrides
 * @returns {Config}
 */
function merge(config, overrides) {
  /** @type {Record<string, unknown>} */
  const merged = { ...config };
  for (const [key, value] of Object.entries(snapshot(/** @type {Config} */ (overrides)))) {
    const before = merged[key];
    merged[key] = isSection(before) && isSection(value) ? { ...before, ...value } : value;
  }
  return /** @type {Config} */ (/** @type {unknown} */ (merged));
}

/**
 * Returns the file's path. It is named for its content, so a string that was wrapped earlier keeps its meaning.
 *
 * @param {Config} config
 * @returns {string}
 */
function store(config) {
  const text = JSON.stringify(config);
  const file = path.join(folder(), `${createHash("sha256").update(text).digest("hex").slice(0, 32)}.json`);
  try {
    fs.mkdirSync(folder(), { recursive: true, mode: 0o700 });
    const staging = `${file}.${randomUUID()}`;
    fs.writeFileSync(staging, text, { mode: 0o600 });
    fs.renameSync(staging, file);
  } catch (cause) {
    throw new RealmError("IO_FAILED", `the settings cannot be written in ${folder()}`, {
      fix: "set XDG_STATE_HOME to a folder that you can write",
      cause,
    });
  }
  return file;
}

/** @returns {void} */
function removeUnused() {
  for (const name of fs.readdirSync(folder())) {
    const file = path.join(folder(), name);
    const used = fs.statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? Date.now();
    if (Date.now() - used > KEPT_MS) fs.rmSync(file, { force: true });
  }
}

module.exports = { merge, removeUnused, snapshot, store };
