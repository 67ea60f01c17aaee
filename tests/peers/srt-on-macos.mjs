// Prints the command line that sandbox-runtime would make on a Mac: srt-on-macos.mjs PEERS SETTINGS SCRIPT
// With `--run` after that, it runs the line through the `sandbox-exec` on PATH.
import { spawn } from 'node:child_process';
import { readFileSync } from 'node:fs';

const [peers, settings, script, run] = process.argv.slice(2);
Object.defineProperty(process, 'platform', { value: 'darwin' });
const { SandboxManager } = await import(`${peers}/node_modules/@anthropic-ai/sandbox-runtime/dist/index.js`);
await SandboxManager.initialize(JSON.parse(readFileSync(settings, 'utf8')));
const line = (await SandboxManager.wrapWithSandbox(script)).replace('/usr/bin/sandbox-exec', 'sandbox-exec');
if (!run) {
  process.stdout.write(line, () => process.exit(0));
} else {
  spawn(line, { shell: true, stdio: 'inherit' }).on('exit', (code) => process.exit(code ?? 1));
}
