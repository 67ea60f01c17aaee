// Runs one command as a caller of sandbox-runtime's library does: table.mjs PACKAGE SETTINGS SCRIPT
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";

const [name, settings, script] = process.argv.slice(2);
const { SandboxManager } = await import(name);

const { errors } = SandboxManager.checkDependencies();
if (errors.length > 0) throw new Error(errors.join("\n"));
const config = { ...JSON.parse(readFileSync(settings, "utf8")), ignoreViolations: {}, ripgrep: { command: "rg" } };
await SandboxManager.initialize(config);
const child = spawn(await SandboxManager.wrapWithSandbox(script, "bash"), { shell: true, stdio: "inherit" });
process.exitCode = await new Promise((resolve) => child.on("exit", resolve));
SandboxManager.cleanupAfterCommand();
await SandboxManager.reset();
