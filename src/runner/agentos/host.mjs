// Holds one AgentOS VM with the current folder mounted, and runs a command in it for each connection to a socket.
// It prints a dot each time the VM passes its health check, and disposes of the VM when standard input ends.

import { rmSync } from "node:fs";
import { createRequire } from "node:module";
import { createServer } from "node:net";
import { constants } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

/** @typedef {import("@rivet-dev/agentos-core").ExecutionSignal} Signal */
/** @typedef {{argv: string[], env: Record<string, string>, cwd: string}} Start */
/** @typedef {{kind: "start", value: Start} | {kind: "input", value: string} | {kind: "signal", value: number}} Frame */

const HEADER = 5;
const HEARTBEAT_MS = 1000;
/** The VM cannot be paused, so a command whose reader is this far behind is ended. */
const BACKLOG_BYTES = 64 << 20;
const UNKNOWN_COMMAND = /^sidecar rejected request \d+: invalid_state: command not found/;

const [socketPath, ...installations] = process.argv.slice(1);
const workspace = process.cwd();

/** @returns {string | undefined} */
function findPackage() {
  for (const folder of [...installations, join(process.execPath, "../../lib/node_modules")]) {
    try {
      return createRequire(join(folder, "/")).resolve(join(folder, "@rivet-dev/agentos-core"));
    } catch {
      continue;
    }
  }
  return undefined;
}

/**
 * @param {import("node:net").Socket} socket
 * @returns {AsyncGenerator<Frame>}
 */
async function* framesOf(socket) {
  let held = Buffer.alloc(0);
  for await (const chunk of socket) {
    held = Buffer.concat([held, chunk]);
    while (held.length >= HEADER && held.length >= HEADER + held.readUInt32LE()) {
      const end = HEADER + held.readUInt32LE();
      yield JSON.parse(held.toString("utf8", HEADER, end));
      held = held.subarray(end);
    }
  }
}

/**
 * @param {import("@rivet-dev/agentos-core").AgentOs} vm
 * @param {import("node:net").Socket} socket
 */
async function serve(vm, socket) {
  /** @type {(kind: string, value?: string | number) => void} */
  const send = (kind, value) => {
    const body = Buffer.from(JSON.stringify({ kind, value }));
    const header = Buffer.alloc(HEADER);
    header.writeUInt32LE(body.length);
    if (socket.writable) socket.write(Buffer.concat([header, body]));
  };
  /** @type {(kind: string, bytes: Uint8Array | string) => void} */
  const print = (kind, bytes) => send(kind, Buffer.from(bytes).toString("base64"));
  /** @type {number | undefined} */
  let running;
  /** @type {(status: number, complaint?: string) => void} */
  const finish = (status, complaint) => {
    if (complaint) print("err", `realm: ${complaint}\n`);
    send("exit", status & 255);
    socket.end();
  };
  /** @type {(kind: string, bytes: Uint8Array) => void} */
  const forward = (kind, bytes) => {
    if (UNKNOWN_COMMAND.test(Buffer.from(bytes.subarray(0, 100)).toString())) {
      finish(127, "AgentOS has no such command; it runs only its own programs, JavaScript and WebAssembly");
    } else if (socket.writableLength > BACKLOG_BYTES) {
      finish(125, `more than ${BACKLOG_BYTES} bytes of output were left unread`);
    } else {
      print(kind, bytes);
    }
  };
  // A command may end without reading its input, or just before a signal comes.
  const tooLate = () => {};
  try {
    for await (const { kind, value } of framesOf(socket)) {
      if (kind === "start") {
        const { pid } = await vm.process.spawn(value.argv[0], value.argv.slice(1), {
          cwd: value.cwd,
          env: value.env,
          onStdout: (bytes) => forward("out", bytes),
          onStderr: (bytes) => forward("err", bytes),
        });
        running = pid;
        vm.process.wait(pid).then(({ exitCode }) => {
          running = undefined;
          finish(exitCode ?? 125);
        });
        send("more");
      } else if (running === undefined) {
        continue;
      } else if (kind === "signal") {
        const name = Object.entries(constants.signals).find(([, number]) => number === value)?.[0];
        vm.process.signal(running, /** @type {Signal} */ (name)).catch(tooLate);
      } else if (value) {
        vm.process.writeStdin(running, Buffer.from(value, "base64")).then(() => send("more"), tooLate);
      } else {
        vm.process.closeStdin(running).catch(tooLate);
      }
    }
  } catch (error) {
    console.error(error);
    finish(125, "AgentOS could not run the command");
  }
  if (running !== undefined) await vm.process.kill(running).catch(tooLate);
}

const entry = findPackage();
if (entry === undefined) {
  process.stdout.write("?");
} else {
  /** @type {typeof import("@rivet-dev/agentos-core")} */
  const { AgentOs, hostDirMount } = await import(pathToFileURL(entry).href);
  const vm = await AgentOs.create({
    user: { uid: process.getuid?.(), gid: process.getgid?.() },
    mounts: [hostDirMount(workspace, workspace, { readOnly: false })],
    // The sandbox around the VM decides which hosts are reached.
    permissions: { fs: "allow", network: "allow", childProcess: "allow", process: "allow", env: "allow" },
  });
  rmSync(socketPath, { force: true });
  const server = createServer((socket) => serve(vm, socket));
  await new Promise((listening) => server.listen(socketPath, () => listening(undefined)));
  let isStopping = false;
  process.stdin.resume().on("end", () => {
    isStopping = true;
    vm.dispose().finally(() => process.exit());
  });
  // A check that fails ends this process, and one that hangs leaves it silent. Either way it is started again.
  while (!isStopping) {
    await vm.filesystem.stat(workspace);
    process.stdout.write(".");
    await new Promise((later) => setTimeout(later, HEARTBEAT_MS));
  }
}
