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
  return new RealmError(code, detail ? `${reason}: ${detail}` : reason, details);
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

module.exports = { RealmError, cancelled, fromBinary, requireText };
