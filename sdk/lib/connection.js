// Calls to Realm's tools, through one long-lived `realm mcp`. Starting a process for each would cost more than the call does.
"use strict";

const { spawn } = require("node:child_process");
const { notAnswering } = require("./binary.js");
const { RealmError, cancelled, fromBinary, requireLive } = require("./error.js");

/** The server takes no longer message, and could not say which call it was. */
const MESSAGE_BYTES = 24 << 20;

/**
 * @typedef {object} Call
 * @property {(result: never) => void} resolve
 * @property {(error: unknown) => void} reject
 * @property {(stream: "stdout" | "stderr", text: string) => void} [onOutput]
 */

/**
 * `readline` would also split at U+2028, which JSON leaves as it is.
 *
 * @param {import("node:stream").Readable} stream
 * @param {(line: string) => void} listener
 */
function onLines(stream, listener) {
  let begun = "";
  stream.setEncoding("utf8").on("data", (/** @type {string} */ text) => {
    const lines = text.split("\n");
    lines[0] = begun + lines[0];
    begun = lines.pop() ?? "";
    lines.forEach((line) => listener(line));
  });
}

class Connection {
  #child;
  #ended;
  /** @type {Map<number, Call>} */
  #calls = new Map();
  #lastId = 0;
  /** @type {RealmError | undefined} Why no further call can be made. */
  #closedBy;

  /**
   * @param {string} binary
   * @param {string[]} options The binary's own, which choose the workspace.
   * @param {(text: string) => void} [onNotice]
   */
  constructor(binary, options, onNotice) {
    // In a group of its own, it is not ended by a Ctrl-C that this program handles. It ends when its input does.
    const child = (this.#child = spawn(binary, [...options, "--json", "mcp"], { detached: true }));
    /** @type {RealmError | undefined} */
    let lastWords;
    onLines(child.stdout, (line) => this.#receive(binary, line));
    onLines(child.stderr, (line) => {
      if (line.startsWith('{"error":')) lastWords = fromBinary(JSON.parse(line).error);
      else onNotice?.(line.replace(/^realm: /, ""));
    });
    child.on("error", (cause) => (lastWords = notAnswering(binary, cause)));
    // A failed write is reported when the process closes.
    child.stdin.on("error", () => {});
    this.#ended = new Promise((resolve) => {
      child.on("close", () => {
        this.#fail(lastWords ?? new RealmError("DAEMON_UNREACHABLE", "`realm mcp` has ended", { fix: "open it again" }));
        resolve(undefined);
      });
    });
  }

  /**
   * @template Result
   * @param {string} name
   * @param {object} input
   * @param {{signal?: AbortSignal, onOutput?: Call["onOutput"]}} [options]
   * @returns {Promise<Result>}
   */
  async call(name, input, { signal, onOutput } = {}) {
    this.requireOpen();
    requireLive(signal);
    const id = ++this.#lastId;
    const params = { name, arguments: input, _meta: { "realm/output": onOutput !== undefined } };
    this.#send({ id, method: "tools/call", params });
    const abort = () => signal && this.#cancel(id, cancelled(signal));
    signal?.addEventListener("abort", abort);
    try {
      return await new Promise((resolve, reject) => {
        this.#calls.set(id, { resolve, reject, onOutput });
        this.#keepNodeAlive(true);
      });
    } finally {
      signal?.removeEventListener("abort", abort);
      this.#calls.delete(id);
      this.#keepNodeAlive(this.#calls.size > 0 || this.#closedBy !== undefined);
    }
  }

  /** @returns {void} */
  requireOpen() {
    if (this.#closedBy) throw this.#closedBy;
  }

  /** @returns {Promise<void>} */
  async close() {
    const closed = new RealmError("WORKSPACE_CLOSED", "the workspace has been closed");
    for (const id of this.#calls.keys()) this.#cancel(id, closed);
    this.#fail(closed);
    this.#keepNodeAlive(true);
    await this.#ended;
  }

  /** @param {object} message */
  #send(message) {
    const line = `${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`;
    if (Buffer.byteLength(line) > MESSAGE_BYTES) {
      throw new RealmError("LIMIT_EXCEEDED", `the call is over the limit of ${MESSAGE_BYTES} bytes`);
    }
    // JSON would spell half of a surrogate pair as an escape, which is not Unicode.
    if (/(?<!\\)(\\\\)*\\ud[89a-f]/.test(line)) throw new RealmError("SCHEMA_INVALID", "a string is not valid Unicode");
    this.#child.stdin.write(line);
  }

  /**
   * @param {string} binary
   * @param {string} line
   */
  #receive(binary, line) {
    let message;
    try {
      message = Object(JSON.parse(line));
    } catch (cause) {
      return this.#fail(notAnswering(binary, cause));
    }
    const { id, params, result, error } = message;
    const call = this.#calls.get(id ?? params?.requestId);
    if (params) {
      try {
        call?.onOutput?.(params.stream, params.text);
      } catch (thrown) {
        this.#cancel(params.requestId, thrown);
      }
    } else if (error) {
      const refusal = new RealmError("SCHEMA_INVALID", error.message);
      if (id === null) this.#fail(refusal);
      call?.reject(refusal);
    } else if (result?.isError) {
      call?.reject(fromBinary(result.structuredContent.error));
    } else {
      call?.resolve(/** @type {never} */ (result?.structuredContent));
    }
  }

  /**
   * @param {number} id
   * @param {unknown} error
   */
  #cancel(id, error) {
    this.#send({ method: "notifications/cancelled", params: { requestId: id } });
    this.#calls.get(id)?.reject(error);
    this.#calls.delete(id);
  }

  /** @param {RealmError} error */
  #fail(error) {
    this.#closedBy ??= error;
    for (const call of this.#calls.values()) call.reject(error);
    this.#child.stdin.end();
  }

  /**
   * An idle workspace does not keep a program from exiting.
   *
   * @param {boolean} isNeeded
   */
  #keepNodeAlive(isNeeded) {
    const { stdin, stdout, stderr } = this.#child;
    for (const handle of /** @type {{ref(): void, unref(): void}[]} */ (/** @type {unknown} */ ([this.#child, stdin, stdout, stderr]))) {
      handle[isNeeded ? "ref" : "unref"]();
    }
  }
}

module.exports = { Connection };
