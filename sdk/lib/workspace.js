// A workspace's warm sandbox.
"use strict";

const childProcess = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { findBinary } = require("./binary.js");
const { Connection } = require("./connection.js");
const { RealmError, checked, requireLive, requireText } = require("./error.js");

/** @typedef {import("../index").Workspace} Interface */

/** @implements {Interface} */
class Workspace {
  #binary;
  #options;
  #connection;
  /** @type {Set<childProcess.ChildProcess>} */
  #children = new Set();

  /**
   * @param {string} binary
   * @param {string[]} options The binary's own, other than the folder.
   * @param {Connection} connection
   * @param {string} folder
   */
  constructor(binary, options, connection, folder) {
    this.#binary = binary;
    this.#options = options;
    this.#connection = connection;
    this.folder = folder;
  }

  /** @type {Interface["exec"]} */
  async exec(argv, options) {
    const known = ["cwd", "env", "stdin", "timeoutMs", "signal", "onStdout", "onStderr"];
    const { cwd = ".", signal, onStdout, onStderr, ...rest } = checked(options, known);
    /** @type {import("./connection.js").Call["onOutput"]} */
    const onOutput = (stream, text) => (stream === "stdout" ? onStdout : onStderr)?.(text);
    const input = { ...rest, argv: words(argv), cwd: this.#resolve(cwd) };
    return this.#connection.call("exec", input, { signal, onOutput: (onStdout ?? onStderr) && onOutput });
  }

  /** @type {Interface["spawn"]} */
  spawn(argv, options) {
    const { cwd = ".", env = {}, stdio, signal } = checked(options, ["cwd", "env", "stdio", "signal"]);
    this.#connection.requireOpen();
    requireLive(signal);
    const variables = Object.entries(env).flatMap(([name, value]) => (value === undefined ? [] : [`--env=${name}=${value}`]));
    const all = words(["-C", this.#resolve(cwd), ...this.#options, "exec", ...variables, "--", ...words(argv)]);
    const child = childProcess.spawn(this.#binary, all, { stdio, signal });
    this.#children.add(child);
    return child.on("close", () => this.#children.delete(child));
  }

  /**
   * @overload
   * @param {string} file
   * @returns {Promise<Buffer>}
   */
  /**
   * @overload
   * @param {string} file
   * @param {BufferEncoding} encoding
   * @returns {Promise<string>}
   */
  /**
   * @param {string} file
   * @param {BufferEncoding} [encoding]
   * @returns {Promise<Buffer | string>}
   */
  async readFile(file, encoding) {
    if (encoding !== undefined && !Buffer.isEncoding(encoding)) {
      throw new RealmError("SCHEMA_INVALID", 'the encoding must be a name, such as "utf8"');
    }
    /** @type {{content: string, encoding: "utf8" | "base64", truncated: boolean}} */
    const read = await this.#connection.call("read", { path: this.#resolve(file) });
    if (read.truncated) {
      throw new RealmError("LIMIT_EXCEEDED", `${file} is over 1 MiB`, { fix: 'read the output of spawn(["cat", path])' });
    }
    const bytes = Buffer.from(read.content, read.encoding);
    return encoding ? bytes.toString(encoding) : bytes;
  }

  /**
   * @param {string} file
   * @param {string | Uint8Array} content
   * @param {unknown} [options]
   * @returns {Promise<void>}
   */
  async writeFile(file, content, options) {
    if (options !== undefined && options !== "utf8") {
      throw new RealmError("SCHEMA_INVALID", "writeFile takes no options: it replaces the whole file");
    }
    const encoded =
      content instanceof Uint8Array ? { content: Buffer.from(content).toString("base64"), encoding: "base64" } : { content };
    await this.#connection.call("write", { path: this.#resolve(file), ...encoded });
  }

  /** @type {Interface["diff"]} */
  diff(ref) {
    return this.#connection.call("diff", { ref });
  }

  /** @type {Interface["status"]} */
  status() {
    return this.#connection.call("status", {});
  }

  /** @type {Interface["close"]} */
  close() {
    // When `realm exec` vanishes, the daemon ends its command and all that it started.
    for (const child of this.#children) child.kill("SIGKILL");
    return this.#connection.close();
  }

  /**
   * @param {string} relative
   * @returns {string}
   */
  #resolve(relative) {
    requireText("a path", relative);
    return path.resolve(this.folder, relative);
  }
}

/**
 * @param {readonly string[]} argv
 * @returns {readonly string[]}
 */
function words(argv) {
  if (!Array.isArray(argv) || argv.length === 0) {
    throw new RealmError("SCHEMA_INVALID", "a command is a list of words", { fix: 'for a script, use ["sh", "-c", script]' });
  }
  for (const word of argv) requireText("each word", word);
  return argv;
}

/**
 * @param {string} folder
 * @returns {string}
 */
function realFolder(folder) {
  requireText("the folder", folder);
  try {
    return fs.realpathSync(folder);
  } catch (cause) {
    throw new RealmError("WORKSPACE_INVALID", `${folder} cannot be opened`, { cause });
  }
}

/** @type {typeof import("../index").openWorkspace} */
async function openWorkspace(given = ".", settings = {}) {
  const [binary, folder] = [findBinary(), realFolder(given)];
  const { policy, fork, onNotice } = checked(settings, ["policy", "fork", "onNotice"]);
  for (const [what, value] of Object.entries({ policy, fork })) requireText(`the ${what}`, value ?? "");
  const options = [...(policy ? [`--policy=${path.resolve(policy)}`] : []), ...(fork === undefined ? [] : [`--fork=${fork}`])];

  const connection = new Connection(binary, ["-C", folder, ...options], onNotice);
  try {
    await connection.call("retry", {});
  } catch (error) {
    await connection.close();
    throw error;
  }
  return new Workspace(binary, options, connection, folder);
}

module.exports = { openWorkspace };
