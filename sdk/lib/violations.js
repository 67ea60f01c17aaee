// The denials that commands have met, in the form that sandbox-runtime's callers read.
"use strict";

/** @typedef {import("../index").SandboxViolationEvent} Violation */

const KEPT = 100;
/** How `realm run` prints one. */
const DENIAL_LINE = /realm: (.* \(rule [a-z-]+\); .*)/g;

class SandboxViolationStore {
  /** @type {Violation[]} */
  #kept = [];
  #total = 0;
  /** @type {Set<(violations: Violation[]) => void>} */
  #listeners = new Set();

  /** @param {Violation} violation */
  addViolation(violation) {
    this.#total += 1;
    this.#replace([...this.#kept, violation].slice(-KEPT));
  }

  getViolations(limit = KEPT) {
    return this.#kept.slice(Math.max(0, this.#kept.length - limit));
  }

  /** @param {string} command */
  getViolationsForCommand(command) {
    return this.#kept.filter((violation) => violation.command === command);
  }

  getCount() {
    return this.#kept.length;
  }

  getTotalCount() {
    return this.#total;
  }

  clear() {
    this.#replace([]);
  }

  /** @param {(violations: Violation[]) => void} listener */
  subscribe(listener) {
    this.#listeners.add(listener);
    listener(this.getViolations());
    return () => void this.#listeners.delete(listener);
  }

  /** @param {Violation[]} violations */
  #replace(violations) {
    this.#kept = violations;
    for (const listener of this.#listeners) listener(this.getViolations());
  }
}

/**
 * A command can print such a line too, so these are hints and no evidence.
 *
 * @param {string} stderr
 * @returns {string[]}
 */
function denialsIn(stderr) {
  return Array.from(stderr.matchAll(DENIAL_LINE), (match) => match[1]);
}

module.exports = { SandboxViolationStore, denialsIn };
