// A workspace's warm sandbox.
"use strict";

const { spawn } = require("node:child_process");
const path = require("node:path");
const { findBinary } = require("./binary.js");
const { Connection } = require("./connection.js");
const { RealmError, requireText } = require("./error.js");

/** @type {typeof import("../index").openWorkspace} */
async function openWorkspace(folder = ".", { policy, fork, onNotice } = {}) {
  const binary = findBinary();
  for (const [what, value] of Object.entries({ folder, policy, fork })) requireText(`the ${what}`, value ?? "");
  const options = ["-C", path.resolve(folder)];
  if (policy !== undefined) options.push(`--policy=${path.resolve(policy)}`);
  if (fork !== undefined) options.push(`--fork=${fork}`);

  const connection = new Connection(binary, options, onNotice);
  try {
    await connection.call("retry", {});
  } catch (error) {
    await connection.close();
    throw error;
  }

  /**
   * @param {string} file
   * @param {BufferEncoding} [encoding]
   */
  async function readFile(file, encoding) {
    /** @type {{content: string, encoding: "utf8" | "base64", truncated: boolean}} */
    const read = await connection.call("read", { path: file });
    if (read.truncated) {
      throw new RealmError("LIMIT_EXCEEDED", `${file} is over 1 MiB`, { fix: 'read the output of spawn(["cat", path])' });
    }
    const bytes = Buffer.from(read.content, read.encoding);
    return encoding ? bytes.toString(encoding) : bytes;
  }

  return {
    exec(argv, { signal, onStdout, onStderr, ...input } = {}) {
      /** @type {import("./connection.js").Call["onOutput"]} */
      const onOutput = (stream, text) => (stream === "stdout" ? onStdout : onStderr)?.(text);
      return connection.call("exec", { ...input, argv }, { signal, onOutput: (onStdout ?? onStderr) && onOutput });
    },

    spawn(argv, { stdio, signal } = {}) {
      connection.requireOpen();
      if (!Array.isArray(argv) || argv.length === 0) throw new RealmError("SCHEMA_INVALID", "argv must be a list of words");
      for (const word of argv) requireText("each word", word);
      return spawn(binary, [...options, "exec", "--", ...argv], { stdio, signal });
    },

    readFile: /** @type {import("../index").Workspace["readFile"]} */ (readFile),

    async writeFile(file, content) {
      const encoded =
        content instanceof Uint8Array ? { content: Buffer.from(content).toString("base64"), encoding: "base64" } : { content };
      await connection.call("write", { path: file, ...encoded });
    },

    diff: (ref) => connection.call("diff", { ref }),
    status: () => connection.call("status", {}),
    close: () => connection.close(),
  };
}

module.exports = { openWorkspace };
