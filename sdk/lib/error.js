// The one type of error, and how the binary's errors become it.
"use strict";

class RealmError extends Error {
  /**
   * @param {import("../index").ErrorCode} code
   * @param {string} message
   * @param {import("../index").ErrorDetails} [details]
   */
  constructor(code, message, { fix, retryable = false, output, cause } = {}) {
    super(fix ? `${message}; fix: ${fix}` : message, cause === undefined ? {} : { cause });
    this.name = "RealmError";
    this.code = code;
    this.fix = fix;
    this.retryable = retryable;
    this.output = output;
  }
}

/** @typedef {{code: string, reason: string, detail?: string} & import("../index").ErrorDetails} BinaryError */

/**
 * @param {BinaryError} error
 * @returns {RealmError}
 */
function fromBinary({ code, reason, detail, ...details }) {
  // The caller never named the file that its settings were put in.
  const cause = detail?.replace(/^.*\/run-settings\/\w+\.json: /, "");
  return new RealmError(code, cause ? `${reason}: ${cause}` : reason, details);
}

/**
 * @param {AbortSignal} signal
 * @returns {RealmError}
 */
function cancelled(signal) {
  return new RealmError("CANCELLED", "the call was cancelled", { cause: signal.reason });
}

/**
 * @param {string} what
 * @param {unknown} value
 * @returns {void}
 */
function requireText(what, value) {
  if (typeof value !== "string" || value.includes("\0")) {
    throw new RealmError("SCHEMA_INVALID", `${what} must be a string with no NUL in it`);
  }
}

/**
 * @param {AbortSignal} [signal]
 * @returns {void}
 */
function requireLive(signal) {
  if (signal !== undefined && !(signal instanceof AbortSignal)) {
    throw new RealmError("SCHEMA_INVALID", "`signal` must be an AbortSignal");
  }
  if (signal?.aborted) throw cancelled(signal);
}

/**
 * An option that is dropped in silence could lose data, as `flag: "a"` would.
 *
 * @template {object} Options
 * @param {Options | undefined} options
 * @param {string[]} known
 * @returns {Partial<Options>}
 */
function checked(options, known) {
  const unknown = Object.keys(options ?? {}).find((key) => !known.includes(key));
  if (typeof (options ?? {}) === "object" && unknown === undefined) return options ?? {};
  const fault = typeof options === "object" ? `unknown option \`${unknown}\`` : "the options must be an object";
  throw new RealmError("SCHEMA_INVALID", fault, { fix: `use only: ${known.join(", ")}` });
}

module.exports = { RealmError, cancelled, checked, fromBinary, requireLive, requireText };
