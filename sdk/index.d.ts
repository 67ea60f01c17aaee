import type { ChildProcess, SpawnOptions } from "node:child_process";

/** The library's own codes, and the commonest of the binary's. `docs/tools.md` lists the rest. */
export type ErrorCode =
  | "REALM_MISSING"
  | "NOT_INITIALIZED"
  | "WORKSPACE_CLOSED"
  | "UNSUPPORTED_PLATFORM"
  | "SCHEMA_INVALID"
  | "UNSUPPORTED_SETTING"
  | "POLICY_DENIED"
  | "CREDENTIAL_PATH_DENIED"
  | "TOOL_TIMEOUT"
  | "CANCELLED"
  | (string & {});

/** Everything that the library throws. */
export class RealmError extends Error {
  constructor(code: ErrorCode, message: string, details?: ErrorDetails);
  readonly code: ErrorCode;
  readonly fix: string | undefined;
  readonly retryable: boolean;
  /** What a command had printed when it timed out. */
  readonly output: Output | undefined;
}

export interface ErrorDetails {
  fix?: string;
  retryable?: boolean;
  output?: Output;
  cause?: unknown;
}

/** A path or a glob, or a path in which no character is a wildcard. */
export type FilesystemPathEntry = string | { path: string; literal: true };

export interface NetworkConfig {
  default?: "deny";
  allowedDomains: string[];
  deniedDomains: string[];
  allowUnixSockets?: string[];
  allowAllUnixSockets?: boolean;
  allowLocalBinding?: boolean;
  allowLocalPorts?: number[];
  allowMachLookup?: string[];
  strictAllowlist?: boolean;
  parentProxy?: { http?: string; https?: string; noProxy?: string };
}

export interface FilesystemConfig {
  default?: "deny";
  denyRead: FilesystemPathEntry[];
  allowRead?: FilesystemPathEntry[];
  allowWrite: FilesystemPathEntry[];
  denyWrite: FilesystemPathEntry[];
  allowGitConfig?: boolean;
}

export interface CredentialsConfig {
  files?: { path: string; mode: "deny" }[];
  envVars?: { name: string; mode: "deny" }[];
}

export type IgnoreViolationsConfig = Record<string, string[]>;

/** The settings of `realm run`, in full. */
export interface SandboxRuntimeConfig {
  default?: "deny";
  network: NetworkConfig;
  filesystem: FilesystemConfig;
  credentials?: CredentialsConfig;
  ignoreViolations?: IgnoreViolationsConfig;
  mandatoryDenySearchDepth?: number;
  /** Accepted, and not needed. */
  ripgrep?: { command: string; args?: string[]; argv0?: string };
  /** These two act on macOS only. */
  allowPty?: boolean;
  enableWeakerNetworkIsolation?: boolean;
  /** It has no effect. */
  enableWeakerNestedSandbox?: boolean;
}

/** The same, with any key left out. No host can then be reached, or no path written. */
export interface SandboxSettings extends Omit<SandboxRuntimeConfig, "network" | "filesystem"> {
  network?: Partial<NetworkConfig>;
  filesystem?: Partial<FilesystemConfig>;
}

/** Accepted, and not needed: each denial is on its own command's standard error. */
export interface WrapWithSandboxOptions {
  commandId?: string;
  commandText?: string;
}

export interface SandboxDependencyCheck {
  errors: string[];
  warnings: string[];
}

export interface NetworkHostPattern {
  host: string;
  port: number | undefined;
}
export type SandboxAskCallback = (destination: NetworkHostPattern) => Promise<boolean | { allow: boolean; reason?: string }>;

export interface FsReadRestrictionConfig {
  denyOnly: string[];
  allowWithinDeny: string[];
}
export interface FsWriteRestrictionConfig {
  allowOnly: string[];
  denyWithinAllow: string[];
}
export interface NetworkRestrictionConfig {
  allowedHosts?: string[];
  deniedHosts?: string[];
}

export interface SandboxViolationEvent {
  line: string;
  command?: string;
  timestamp: Date;
}

/** The last 100 denials that `annotateStderrWithSandboxFailures` has found. */
export class SandboxViolationStore {
  addViolation(violation: SandboxViolationEvent): void;
  getViolations(limit?: number): SandboxViolationEvent[];
  getViolationsForCommand(command: string): SandboxViolationEvent[];
  getCount(): number;
  getTotalCount(): number;
  clear(): void;
  /** Calls `listener` now and after each change. Returns what ends that. */
  subscribe(listener: (violations: SandboxViolationEvent[]) => void): () => void;
}

export interface ISandboxManager {
  /** Checks the settings and the host. `ask` is never called: a host that no list names is refused. */
  initialize(config: SandboxSettings, ask?: SandboxAskCallback, enableLogMonitor?: boolean): Promise<void>;
  /** A string for the host's own shell, which runs `command` with `shell` in a sandbox. `overrides` replaces single keys. */
  wrapWithSandbox(
    command: string,
    shell?: string,
    overrides?: SandboxSettings,
    signal?: AbortSignal,
    options?: WrapWithSandboxOptions,
  ): Promise<string>;
  /** The same, for `spawn` with no shell. `cwd` is not used: relative paths in the settings start from this process's folder. */
  wrapWithSandboxArgv(
    command: string,
    shell?: string,
    overrides?: SandboxSettings,
    signal?: AbortSignal,
    cwd?: string,
    options?: WrapWithSandboxOptions,
  ): Promise<{ argv: string[]; env: NodeJS.ProcessEnv }>;
  /** It never throws, and needs no `initialize`. */
  checkDependencies(ripgrep?: SandboxRuntimeConfig["ripgrep"]): SandboxDependencyCheck;
  checkDependenciesAsync(ripgrep?: SandboxRuntimeConfig["ripgrep"]): Promise<SandboxDependencyCheck>;
  /** For commands that are wrapped from now on. After an error the old settings stay. */
  updateConfig(config: SandboxSettings): void;
  reset(): Promise<void>;
  /** Realm has already printed each denial in `stderr`. This repeats them in a `<sandbox_violations>` block, and stores them. */
  annotateStderrWithSandboxFailures(command: string, stderr: string): string;
  getSandboxViolationStore(): SandboxViolationStore;
  /** It throws `UNSUPPORTED_SETTING`. Give a command's hosts in `overrides`. */
  registerCommandNetworkLists(commandId: string, lists: { allowedDomains?: string[] }): void;
  unregisterCommandNetworkLists(commandId: string): void;
  readonly askCallbackDenyReason: true;

  isSupportedPlatform(): boolean;
  isSandboxingEnabled(): boolean;
  getConfig(): SandboxRuntimeConfig | undefined;
  getFsReadConfig(): FsReadRestrictionConfig;
  getFsWriteConfig(): FsWriteRestrictionConfig;
  getNetworkRestrictionConfig(): NetworkRestrictionConfig;
  getAllowUnixSockets(): string[] | undefined;
  getAllowLocalBinding(): boolean | undefined;
  getAllowMachLookup(): string[] | undefined;
  getIgnoreViolations(): IgnoreViolationsConfig | undefined;
  getEnableWeakerNestedSandbox(): boolean | undefined;

  /** Each command starts its own proxy and cleans up after itself, so these have nothing to wait for, do or report. */
  waitForNetworkInitialization(): Promise<boolean>;
  cleanupAfterCommand(): void;
  getProxyPort(): number | undefined;
  getSocksProxyPort(): number | undefined;
  getLinuxGlobPatternWarnings(): string[];
}

export const SandboxManager: ISandboxManager;

export interface Denial {
  rule: string;
  reason: string;
  fix: string;
  evidence: "observed" | "inferred";
  path?: string;
  host?: string;
  port?: number;
  name?: string;
}

export interface Output {
  /** Each keeps 256 KiB: its start and its end. */
  stdout: string;
  stderr: string;
  truncated: boolean;
  denials: Denial[];
  warnings?: string[];
}

export interface ExecResult extends Output {
  exitCode: number;
}

export interface ExecOptions {
  /** Within the workspace. */
  cwd?: string;
  /** Variables to add. */
  env?: Record<string, string | undefined>;
  stdin?: string;
  /** 120 s by default. */
  timeoutMs?: number;
  /** Ends the command, and all that it started. */
  signal?: AbortSignal;
  /** These get the output as it comes, up to 1 MiB in all. For more, or for bytes, use `spawn`. */
  onStdout?: (text: string) => void;
  onStderr?: (text: string) => void;
}

export interface Diff {
  paths: string[];
  changes: { path: string; change: "added" | "modified" | "deleted"; added?: number; removed?: number }[];
  /** Unified, and at most 1 MiB. */
  diff: string;
  truncated: boolean;
  notes: string[];
}

export interface Status {
  state: "unbound" | "connecting" | "active" | "degraded" | "error" | "stopping";
  label: string;
  workspace: string;
  /** The changes that are kept from the host until the user accepts them. */
  held: string[];
  protections: { name: string; status: "enforced" | "unavailable"; why: string }[];
}

export interface WorkspaceOptions {
  /** A file to use in place of the user's `policy.json`. */
  policy?: string;
  /** Works in this fork of the workspace, which is made if need be. */
  fork?: string;
  /** Gets each line that Realm would print for the user. */
  onNotice?: (text: string) => void;
}

/** A workspace's long-lived sandbox, under the user's policy, with history. */
export interface Workspace {
  /** The folder that was opened. Commands start there, and so do relative paths. */
  readonly folder: string;
  /** A command that fails still gives a result. It throws only if Realm could not run it to its end. */
  exec(argv: readonly string[], options?: ExecOptions): Promise<ExecResult>;
  /** `realm exec` as a child process, whose streams have no limit. Denials are lines on its standard error. */
  spawn(argv: readonly string[], options?: Pick<ExecOptions, "cwd" | "env" | "signal"> & Pick<SpawnOptions, "stdio">): ChildProcess;
  /** A file of over 1 MiB is an error. */
  readFile(path: string): Promise<Buffer>;
  readFile(path: string, encoding: BufferEncoding): Promise<string>;
  writeFile(path: string, content: string | Uint8Array): Promise<void>;
  /** What calls through Realm have changed since `ref`, or since the session's start. Its paths are from the workspace's top. */
  diff(ref?: string): Promise<Diff>;
  status(): Promise<Status>;
  /** Ends the calls and the `spawn`ed commands under way. The sandbox stays warm until `realm down`. */
  close(): Promise<void>;
}

/** Returns once the realm of the workspace around `folder` is active. */
export function openWorkspace(folder?: string, options?: WorkspaceOptions): Promise<Workspace>;
