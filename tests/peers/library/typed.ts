// The library's types, as a caller in TypeScript meets them. It is compiled both as an ES module and as CommonJS.
import { execSync } from "node:child_process";
import { RealmError, SandboxManager, type SandboxRuntimeConfig, openWorkspace } from "realm-sandbox";

const config: SandboxRuntimeConfig = {
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [{ path: "[id]", literal: true }], allowWrite: ["."], denyWrite: [] },
};

async function main(): Promise<void> {
  const errors: string[] = SandboxManager.checkDependencies().errors;
  config.network.allowedDomains.push("example.test");
  await SandboxManager.initialize(config, async () => ({ allow: false, reason: "no" }));
  await SandboxManager.wrapWithSandbox("true", undefined, { network: { deniedDomains: [] } }, undefined, { commandId: "a" });
  const wrapped = execSync(await SandboxManager.wrapWithSandbox("printf wrapped", "bash")).toString();

  const workspace = await openWorkspace();
  const warm: string = (await workspace.exec(["printf", "warm"])).stdout;
  // @ts-expect-error A command is a list of words.
  const refused = await workspace.exec("true").catch((error: unknown) => error instanceof RealmError && error.code);
  console.log(errors.length, wrapped, warm, refused);
}

void main();
