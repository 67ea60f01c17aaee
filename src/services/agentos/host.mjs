// Holds one AgentOS VM with the current folder mounted, and runs a command in it for each connection to a socket.
// It prints a dot each time the VM passes its health check, and disposes of the VM when standard input ends.

import { rmSync } from "node:fs";
import { createRequire } from "node:module";
import { createServer } from "node:net";
import { constants } from "node:os";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { pathToFileURL } from "node:url";

/** @typedef {import("@rivet-dev/agentos-core").ExecutionSignal} Signal */
/** @typedef {number | "unknown" | "busy"} Started A process that has started, or why it did not. */
/** @typedef {{argv: string[], env: Record<string, string>, cwd: string}} Start */
/** @typedef {{kind: "start", value: Start} | {kind: "input", value: string} | {kind: "signal", value: number}} Frame */

const HEADER = 5;
const HEARTBEAT_MS = 1000;
/** The VM cannot be paused, so a command whose reader is this far behind is ended. */
const BACKLOG_BYTES = 64 << 20;
/** AgentOS reports a failure to start as if the command had printed it. */
const REFUSAL = /^sidecar rejected request \d+: invalid_state: (command not found|ERR_AGENTOS_VM_EXECUTION_CONFLICT)/;
/** AgentOS refuses to start one program while it is starting another, so a start is tried again for this long. */
const BUSY_MS = 30_000;
/** Each refusal leaks some of the VM's descriptors, so the tries are few: the pause starts here and doubles. */
const FIRST_PAUSE_MS = 500;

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
 * @param {Start} command
 * @param {(kind: string, bytes: Uint8Array) => void} forward
 * @returns {Promise<Started>}
 */
async function start(vm, { argv, cwd, env }, forward) {
  /** @type {"unknown" | "busy" | undefined} */
  let refusal;
  let isStarting = true;
  const { pid } = await vm.process.spawn(argv[0], argv.slice(1), {
    cwd,
    env,
    onStdout: (bytes) => forward("out", bytes),
    onStderr: (bytes) => {
      const reason = isStarting && REFUSAL.exec(Buffer.from(bytes.subarray(0, 100)).toString())?.[1];
      if (reason) refusal = reason === "command not found" ? "unknown" : "busy";
      else forward("err", bytes);
    },
  });
  // `spawn` does not wait for the start, but a write does.
  await vm.process.writeStdin(pid, new Uint8Array());
  isStarting = false;
  return refusal ?? pid;
}

/** @type {Promise<unknown>} */
let lastStart = Promise.resolve();

/**
 * Makes `attempt` after every earlier command has been started, and again while the VM is busy.
 * @param {() => Promise<Started>} attempt
 * @param {() => boolean} isWanted
 * @returns {Promise<Started>}
 */
function inTurn(attempt, isWanted) {
  const deadline = performance.now() + BUSY_MS;
  const turn = lastStart.then(async () => {
    for (let wait = FIRST_PAUSE_MS; isWanted(); wait *= 2) {
      const started = await attempt();
      const left = deadline - performance.now();
      if (started !== "busy" || left <= 0) return started;
      await pause(Math.min(wait, left));
    }
    return "busy";
  });
  // A failed start is reported by its own command, and must not hold up the next.
  lastStart = turn.catch(() => undefined);
  return turn;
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
    if (socket.writableLength > BACKLOG_BYTES) {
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
        const started = await inTurn(() => start(vm, value, forward), () => socket.writable);
        if (started === "unknown") {
          finish(127, "AgentOS has no such command; it runs only its own programs, JavaScript and WebAssembly");
        } else if (started === "busy") {
          finish(125, `AgentOS was starting other programs for ${BUSY_MS / 1000} s, so the command did not run`);
        } else {
          running = started;
          vm.process.wait(started).then(({ exitCode }) => {
            running = undefined;
            finish(exitCode ?? 125);
          });
          send("more");
        }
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
    await pause(HEARTBEAT_MS);
  }
}
