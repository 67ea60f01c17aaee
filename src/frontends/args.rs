//! The command line's grammar. Clap turns every doc comment here into help text.

use crate::protocol::grant::GrantKind;
use clap::{Args, Parser, Subcommand, ValueEnum};
use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;

macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  ", $line),+) };
}

/// Realm, the home of AI Generated Code: a sandbox for coding agents
#[derive(Parser)]
#[command(name = "realm", bin_name = "realm", version, after_help = examples!("realm claude", "realm exec -- cargo test", "realm diff", "realm undo", "realm install claude-code"))]
pub struct Cli {
    #[command(flatten)]
    pub global: GlobalArgs,
    #[command(subcommand)]
    pub command: CliCommand,
}

#[derive(Args)]
pub struct GlobalArgs {
    /// Act as if started in DIR
    #[arg(short = 'C', value_name = "DIR", global = true, display_order = 90)]
    pub folder: Option<PathBuf>,
    /// Use FILE in place of the usual policy.json
    #[arg(long, value_name = "FILE", global = true, display_order = 91)]
    pub policy: Option<PathBuf>,
    /// Act on this fork of the workspace; exec, shell and an agent make it if need be
    #[arg(long, value_name = "NAME", global = true, display_order = 89)]
    pub fork: Option<String>,
    /// Print JSON
    #[arg(long, global = true, display_order = 92)]
    pub json: bool,
}

// With `defer`, clap builds the arguments of the chosen command only.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum CliCommand {
    /// Run Claude Code in the sandbox; every later argument is its own
    #[command(after_help = examples!("realm claude", "realm claude -p 'fix the failing test'"))]
    Claude(AgentArguments),
    /// Run Codex in the sandbox; every later argument is its own
    #[command(after_help = examples!("realm codex", "realm codex resume --last"))]
    Codex(AgentArguments),
    /// Run Gemini CLI in the sandbox; every later argument is its own
    #[command(after_help = examples!("realm gemini"))]
    Gemini(AgentArguments),
    /// Run opencode in the sandbox; every later argument is its own
    #[command(after_help = examples!("realm opencode"))]
    Opencode(AgentArguments),
    /// Run Omp in the sandbox; every later argument is its own
    #[command(after_help = examples!("realm omp"))]
    Omp(AgentArguments),
    /// Run any agent in the sandbox, with your set-up and without your keys
    #[command(after_help = examples!("realm agent --list", "realm agent my-agent -- --resume"))]
    Agent {
        /// The name of its profile
        #[arg(required_unless_present = "list")]
        name: Option<String>,
        /// List the profiles
        #[arg(long, conflicts_with = "name")]
        list: bool,
        /// The agent's own arguments
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    /// Run a command in the sandbox, starting it if need be
    #[command(after_help = examples!("realm exec -- cargo test", "realm exec --timeout 60 -e RUST_LOG=debug -- cargo run"))]
    Exec(ExecArgs),
    /// Open an interactive shell in the sandbox
    #[command(after_help = examples!("realm shell"))]
    Shell,
    /// Start this workspace's sandbox
    #[command(after_help = examples!("realm up", "realm --policy ~/strict.json up"))]
    Up,
    /// End this workspace's sandbox, and everything running in it
    #[command(after_help = examples!("realm down", "realm down --all"))]
    Down {
        /// End every sandbox, and the daemon
        #[arg(long)]
        all: bool,
    },
    /// End the sandbox and start it again, with the settings as they are now
    #[command(after_help = examples!("realm restart"))]
    Restart,
    /// Start again after a failure
    #[command(after_help = examples!("realm retry"))]
    Retry,
    /// Say whether the realm is active; exit 0 if it is and 3 if not
    #[command(after_help = examples!("realm status", "realm status --json"))]
    Status {
        /// List every workspace's realm
        #[arg(long)]
        all: bool,
    },
    /// List what is alive in the sandbox
    #[command(after_help = examples!("realm ps", "realm ps --json"))]
    Ps,
    /// End a process in the sandbox, with its children
    #[command(after_help = examples!("realm kill 42"))]
    Kill {
        /// As `realm ps` shows it
        id: u32,
    },
    /// Let this workspace reach a host, at once and from now on
    #[command(after_help = examples!("realm allow example.com", "realm allow localhost:5432", "realm allow --denied", "realm allow --remove example.com"))]
    Allow(AllowArgs),
    /// Open a path, credential, variable, socket or device to this workspace, at once and from now on
    #[command(after_help = examples!("realm grant read ~/datasets", "realm grant env DATABASE_URL", "realm grant socket /tmp/.s.PGSQL.5432", "realm grant --remove read ~/datasets", "realm grant"))]
    Grant(GrantArgs),
    /// Show what the project's .realm/policy.json asks for, and adopt it
    #[command(after_help = examples!("realm trust", "realm trust --remove"))]
    Trust {
        /// Let the file only tighten the policy again
        #[arg(long)]
        remove: bool,
    },
    /// Refuse the connections that are waiting for a host, and do not ask about it again in this session
    #[command(after_help = examples!("realm deny tracker.example.com"))]
    Deny {
        /// With no port, every port
        #[arg(value_name = "HOST[:PORT]", required = true)]
        hosts: Vec<String>,
    },
    /// List the hosts that connections are waiting for
    #[command(after_help = examples!("realm pending", "realm pending --json"))]
    Pending,
    /// Let commands use a token or your ssh keys, without seeing them
    #[command(subcommand, after_help = examples!("realm secret add GH_TOKEN --host github.com --host api.github.com --from-command 'gh auth token'", "realm secret list"))]
    Secret(SecretCommand),
    /// Publish a sandbox port on the host's loopback
    #[command(after_help = examples!("realm port 5173", "realm port 3000:8080", "realm port --remove 5173"))]
    Port(PortArgs),
    /// List the calls that changed the workspace
    #[command(after_help = examples!("realm history", "realm history --since 1h -- src"))]
    History(HistoryArgs),
    /// Mark a point to compare with or return to
    #[command(after_help = examples!("realm checkpoint before-refactor"))]
    Checkpoint {
        /// What to call it
        name: Option<String>,
    },
    /// Show what has changed through Realm since a point
    #[command(after_help = examples!("realm diff --stat", "realm diff before-refactor -- src", "realm diff 3..7"))]
    Diff(DiffArgs),
    /// Show what one entry changed
    #[command(after_help = examples!("realm show 7", "realm show --stat 14:30"))]
    Show(ShowArgs),
    /// Take back one entry, and keep the later ones
    #[command(after_help = examples!("realm revert 7", "realm revert --dry-run 7 -- src"))]
    Revert(RevertArgs),
    /// Take back the last change, or return to a point
    #[command(after_help = examples!("realm undo", "realm undo --dry-run start", "realm undo 10m", "realm undo 3 -- src/main.rs"))]
    Undo(UndoArgs),
    /// Show the changes that are kept from the host, and why
    #[command(after_help = examples!("realm held", "realm held .envrc"))]
    Held {
        /// Only these files or folders
        paths: Vec<PathBuf>,
    },
    /// Give held changes to the host
    #[command(after_help = examples!("realm accept .envrc", "realm accept .git"))]
    Accept {
        /// The held files, or folders that they are in
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
    /// Discard held changes
    #[command(after_help = examples!("realm reject .mcp.json", "realm reject ."))]
    Reject {
        /// The held files, or folders that they are in
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
    /// Make a private copy of the workspace as it stands, with a sandbox of its own
    #[command(after_help = examples!("realm fork a", "realm --fork a claude"))]
    Fork {
        /// What to call it
        name: String,
        /// Copy large folders such as node_modules too, so that an editor on the host sees their files
        #[arg(long)]
        copy: bool,
    },
    /// List this workspace's forks, with their changes and their folders
    #[command(after_help = examples!("realm forks", "realm forks --json"))]
    Forks,
    /// Merge a fork's changes into the workspace; the status is 1 on a conflict
    #[command(after_help = examples!("realm apply a", "realm apply a --diff", "realm apply a -- src", "realm apply a --markers", "realm apply a --branch work"))]
    Apply(ApplyArgs),
    /// Discard a fork whose work has been applied
    #[command(after_help = examples!("realm drop a", "realm drop a --force"))]
    Drop {
        /// The fork
        name: String,
        /// Discard its unapplied changes and commits too
        #[arg(long)]
        force: bool,
    },
    /// Follow every workspace and fork on one live screen, and answer what waits for you
    #[command(after_help = examples!("realm watch"))]
    Watch,
    /// Show this workspace's audit log
    #[command(after_help = examples!("realm log --denied", "realm log --json --follow"))]
    Log(LogArgs),
    /// Call a tool, and print its result or error as JSON
    #[command(after_help = examples!(r#"realm call read '{"path": "README.md"}'"#, "realm call write - < input.json"))]
    Call {
        /// exec, job, read, write, edit, list, glob, diff, status or retry
        tool: String,
        /// The input as JSON, or - to read it from standard input
        #[arg(value_name = "JSON")]
        input: Option<String>,
    },
    /// Show or check the policy
    #[command(subcommand, after_help = examples!("realm policy show", "realm policy check ./draft.json"))]
    Policy(PolicyCommand),
    /// Try everything that Realm needs, and say how to fix what fails
    #[command(after_help = examples!("realm doctor", "realm doctor --fix", "realm doctor --json"))]
    Doctor(DoctorArgs),
    /// Run one command in a throwaway sandbox, with a sandbox-runtime settings file and no daemon
    #[command(after_help = examples!("realm run --settings settings.json -- npm test"))]
    Run(RunArgs),
    /// Print a shell string that does what `run` does
    #[command(after_help = examples!("realm wrap --settings settings.json 'npm test | tee log'"))]
    Wrap(WrapArgs),
    /// Wire an agent host to Realm
    #[command(after_help = examples!("realm install claude-code", "realm install --dry-run codex"))]
    Install(InstallArgs),
    /// Undo `install`
    #[command(after_help = examples!("realm uninstall omp"))]
    Uninstall(InstallArgs),
    /// Serve the tools over MCP on standard input and output
    #[command(after_help = examples!("realm mcp", "realm -C ~/code/app mcp"))]
    Mcp,
    /// Speak ACP: alone, or between an editor and AGENT
    #[command(after_help = examples!("realm acp", "realm acp -- my-agent --acp"))]
    Acp {
        /// The agent's command
        #[arg(last = true)]
        agent: Vec<OsString>,
    },
    /// Decide one Omp tool call, read as JSON from standard input
    #[command(after_help = examples!(r#"echo '{"toolName": "write", "input": {"path": "a"}, "cwd": "."}' | realm omp-hook"#))]
    OmpHook,
    /// Answer an agent host's pre-tool hook
    #[command(after_help = examples!("realm hook claude-code < event.json"))]
    Hook {
        /// The host whose hook format to speak
        host: HookHost,
    },
    /// Show how much Realm has stored, or remove some of it
    #[command(after_help = examples!("realm state", "realm state --prune", "realm state --forget"))]
    State(StateArgs),
    /// Make the realm-mcp and realm-acp symlinks beside this program
    #[command(after_help = examples!("realm link"))]
    Link,
    /// Print a shell's completion script
    #[command(after_help = examples!("realm completions bash > ~/.local/share/bash-completion/completions/realm"))]
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    #[command(after_help = examples!("realm man ~/.local/share/man/man1"))]
    Man {
        /// Where to write them
        #[arg(value_name = "DIR")]
        into: PathBuf,
    },
    /// Run the daemon in the foreground; other commands start it by themselves
    #[command(after_help = examples!("realm daemon --idle-seconds 3600"))]
    Daemon {
        /// Exit after this long with no session
        #[arg(long, value_name = "SECONDS", default_value_t = crate::protocol::limits::DAEMON_IDLE.as_secs() as u32)]
        idle_seconds: u32,
    },
}

impl CliCommand {
    /// Whether it exits with the status of a command in the sandbox.
    pub fn relays_command(&self) -> bool {
        use CliCommand::{Agent, Claude, Codex, Exec, Gemini, Omp, Opencode, Run, Shell};
        matches!(
            self,
            Exec(_)
                | Shell
                | Run(_)
                | Agent { name: Some(_), .. }
                | Claude(_)
                | Codex(_)
                | Gemini(_)
                | Opencode(_)
                | Omp(_)
        )
    }
}

#[derive(Args)]
pub struct AgentArguments {
    /// The agent's own arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct ExecArgs {
    /// End the command, and all that it started, after this long; the exit status is then 124
    #[arg(long, value_name = "SECONDS", value_parser = milliseconds)]
    pub timeout: Option<u64>,
    /// Set a variable for this command
    #[arg(short = 'e', long = "env", value_name = "K=V", value_parser = variable)]
    pub env: Vec<(String, String)>,
    /// Give the command a terminal. It gets one anyway when all three streams are a terminal
    #[arg(long)]
    pub tty: bool,
    /// Treat it as the agent NAME, which lasts all day: hide new secrets at once, and undo each burst of work on its own
    #[arg(long, value_name = "NAME", hide = true)]
    pub as_agent: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub argv: Vec<OsString>,
}

#[derive(Args)]
pub struct AllowArgs {
    /// A name, *.suffix or IP address; with no port, 80 and 443. With none, list what is allowed
    #[arg(value_name = "HOST[:PORT]")]
    pub hosts: Vec<String>,
    /// Take them away again, and close their connections
    #[arg(long, requires = "hosts", conflicts_with_all = ["private", "address"])]
    pub remove: bool,
    /// Ask about each host that was refused in the last hour
    #[arg(long, conflicts_with = "hosts")]
    pub denied: bool,
    /// Let only the connections go on that are waiting now; with no port, on every port
    #[arg(long, requires = "hosts", conflicts_with_all = ["remove", "global"])]
    pub once: bool,
    /// For every workspace
    #[arg(long)]
    pub global: bool,
    /// Let the name resolve to a private range
    #[arg(long)]
    pub private: bool,
    /// Dial this address in place of resolving the name
    #[arg(long, value_name = "IP", requires = "hosts")]
    pub address: Option<IpAddr>,
}

#[derive(Args)]
pub struct GrantArgs {
    /// With none, list the grants
    #[arg(requires = "value")]
    pub kind: Option<GrantKind>,
    /// A path, or a variable's name
    pub value: Option<String>,
    /// Take it away again
    #[arg(long, requires = "kind")]
    pub remove: bool,
    /// For every workspace
    #[arg(long)]
    pub global: bool,
}

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Bind a secret to the hosts that may have it, which also allows those
    #[command(after_help = examples!("realm secret add NPM_TOKEN --host registry.npmjs.org --from-env NPM_TOKEN", "realm secret add STRIPE_KEY --host api.stripe.com --from-dotenv .env", "realm secret add github --host github.com --ssh-agent"))]
    Add(Box<SecretArgs>),
    /// List the secrets, with no values
    #[command(after_help = examples!("realm secret list"))]
    List,
    /// Take a secret away, and close the connections that could use it
    #[command(after_help = examples!("realm secret remove NPM_TOKEN"))]
    Remove {
        /// Its name
        name: String,
        /// The one for every workspace
        #[arg(long)]
        global: bool,
    },
}

#[derive(Args)]
pub struct SecretArgs {
    /// The variable in which commands find its placeholder
    pub name: String,
    /// A host that gets it; with no port, 80 and 443, or 22 for ssh
    #[arg(long = "host", value_name = "HOST[:PORT]", required = true)]
    pub hosts: Vec<String>,
    #[command(flatten)]
    pub source: SourceArgs,
    /// For every workspace
    #[arg(long)]
    pub global: bool,
    /// Let the hosts resolve to a private range
    #[arg(long)]
    pub private: bool,
    /// Dial this address in place of resolving the hosts
    #[arg(long, value_name = "IP")]
    pub address: Option<IpAddr>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct SourceArgs {
    /// Take it from this variable of whoever calls Realm
    #[arg(long, value_name = "VAR")]
    pub from_env: Option<String>,
    /// Take it from a file that holds nothing else
    #[arg(long, value_name = "PATH")]
    pub from_file: Option<PathBuf>,
    /// Take it from the key NAME of a dotenv file
    #[arg(long, value_name = "PATH")]
    pub from_dotenv: Option<PathBuf>,
    /// Take it from what this shell command prints on the host
    #[arg(long, value_name = "CMD")]
    pub from_command: Option<String>,
    /// Log in to the hosts with the keys in your ssh agent
    #[arg(long)]
    pub ssh_agent: bool,
}

#[derive(Args)]
pub struct PortArgs {
    /// A HOSTPORT of 0 means any free one. With no port, list those that are published
    #[arg(value_name = "PORT[:HOSTPORT]", value_parser = ports)]
    pub ports: Option<(u16, Option<u16>)>,
    /// Stop publishing it
    #[arg(long, requires = "ports")]
    pub remove: bool,
}

#[derive(Args)]
pub struct HistoryArgs {
    /// Include edits made outside the realm, and session starts
    #[arg(long)]
    pub all: bool,
    /// List the files whose content history does not hold, and the folders that it skips
    #[arg(long)]
    pub left_out: bool,
    /// Only what came after this time, such as 2h or 14:30, or after this entry or checkpoint
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    /// Only entries that changed these paths
    #[arg(last = true)]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct DiffArgs {
    /// An entry's number, a checkpoint's name, a time such as 10m or 14:30, or `start` for the session's start, which is
    /// the default. `A..B` is what changed between two of them
    #[arg(value_name = "REF")]
    pub point: Option<String>,
    /// Only count the changed lines
    #[arg(long)]
    pub stat: bool,
    /// Include files that only you have edited, outside the realm
    #[arg(long)]
    pub all: bool,
    /// Only these paths
    #[arg(last = true)]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct ShowArgs {
    /// An entry's number, or a time for the last entry before it; by default, the newest entry
    #[arg(value_name = "REF")]
    pub point: Option<String>,
    /// Only count the changed lines
    #[arg(long)]
    pub stat: bool,
    /// Only these paths
    #[arg(last = true)]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct UndoArgs {
    /// Return to just after this entry or checkpoint, to a time such as 10m or 14:30, or to `start`
    #[arg(value_name = "REF")]
    pub point: Option<String>,
    /// Also take back what changed between calls while a background process ran, which may include your own edits
    #[arg(long)]
    pub background: bool,
    /// Also take back that, and the edits that you made outside the realm
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub common: TakeBackArgs,
}

#[derive(Args)]
pub struct RevertArgs {
    /// An entry's number, or a time for the last entry before it
    #[arg(value_name = "REF")]
    pub point: String,
    #[command(flatten)]
    pub common: TakeBackArgs,
}

#[derive(Args)]
pub struct TakeBackArgs {
    /// Say what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Restore .git too
    #[arg(long)]
    pub git: bool,
    /// Replace files that have been changed since, or are open for writing; `realm undo` brings those versions back
    #[arg(long)]
    pub force: bool,
    /// Only these paths
    #[arg(last = true)]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct ApplyArgs {
    /// The fork
    pub name: String,
    /// Say what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Show the unapplied changes as a patch, and change nothing
    #[arg(long, group = "way")]
    pub diff: bool,
    /// If there are conflicts, write them into the fork's files, to be settled there
    #[arg(long, group = "way", conflicts_with = "dry_run")]
    pub markers: bool,
    /// Bring the fork's commits to this branch, and leave the work tree alone
    #[arg(long, value_name = "BRANCH", group = "way", conflicts_with_all = ["dry_run", "paths"])]
    pub branch: Option<String>,
    /// Where the two conflict, keep the workspace's side
    #[arg(long, group = "way")]
    pub ours: bool,
    /// Where the two conflict, take the fork's side
    #[arg(long, group = "way")]
    pub theirs: bool,
    /// Only these paths
    #[arg(last = true)]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct LogArgs {
    /// Only what was refused
    #[arg(long)]
    pub denied: bool,
    /// Keep printing new records
    #[arg(long)]
    pub follow: bool,
    /// Every workspace's records
    #[arg(long)]
    pub all: bool,
}

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Print the effective policy, and where it comes from
    #[command(after_help = examples!("realm policy show"))]
    Show,
    /// Validate a policy file; by default, the policy and config in use
    #[command(after_help = examples!("realm policy check ./draft.json"))]
    Check {
        /// The policy file
        file: Option<PathBuf>,
    },
    /// Print the JSON Schema of policy.json
    #[command(after_help = examples!("realm policy schema > policy.schema.json"))]
    Schema {
        /// Print that of config.json
        #[arg(long)]
        config: bool,
        /// Print that of an agent's profile
        #[arg(long, conflicts_with = "config")]
        agent: bool,
    },
}

#[derive(Args, Debug)]
pub struct DoctorArgs {
    /// List every check, and not only those worth knowing about
    #[arg(short, long)]
    pub verbose: bool,
    /// Show each change to the host that would help, and make it with sudo if you agree
    #[arg(long)]
    pub fix: bool,
    /// Make those changes without asking
    #[arg(long, requires = "fix")]
    pub yes: bool,
}

#[derive(Args, Debug)]
pub struct RunArgs {
    /// The settings file
    #[arg(long, value_name = "FILE")]
    pub settings: PathBuf,
    /// What relative paths in the settings start from; by default, the current folder
    #[arg(long, value_name = "DIR")]
    pub base: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub argv: Vec<OsString>,
}

#[derive(Args)]
pub struct WrapArgs {
    /// The settings file
    #[arg(long, value_name = "FILE")]
    pub settings: PathBuf,
    /// The shell that runs COMMAND in the sandbox; by default bash, or else sh
    #[arg(long, value_name = "PATH")]
    pub shell: Option<OsString>,
    /// Shell text
    #[arg(value_name = "COMMAND")]
    pub text: OsString,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum AgentHost {
    Omp,
    ClaudeCode,
    Codex,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum HookHost {
    ClaudeCode,
    Omp,
}

#[derive(Args)]
pub struct InstallArgs {
    /// The agent host
    pub host: AgentHost,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
#[command(group(clap::ArgGroup::new("removal").args(["prune", "forget", "purge"])))]
pub struct StateArgs {
    /// Remove what is stored for workspaces whose folder no longer exists
    #[arg(long)]
    pub prune: bool,
    /// Remove this workspace's history, private home, caches and allowed hosts
    #[arg(long)]
    pub forget: bool,
    /// End every sandbox and remove all of Realm's state, the audit log included
    #[arg(long)]
    pub purge: bool,
    /// Remove forks and files that were moved aside too, without asking
    #[arg(long, requires = "removal")]
    pub yes: bool,
}

fn milliseconds(text: &str) -> Result<u64, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| *seconds > 0.0 && *seconds <= 1e9);
    seconds.map(|seconds| (seconds * 1000.0).ceil() as u64).ok_or("give a number of seconds above 0")
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("give NAME=VALUE")
}

fn ports(text: &str) -> Result<(u16, Option<u16>), &'static str> {
    let (port, host_port) = text.split_once(':').map_or((text, None), |(port, host_port)| (port, Some(host_port)));
    let port = port.parse().ok().filter(|&port| port > 0);
    port.zip(host_port.map(str::parse).transpose().ok()).ok_or("give PORT or PORT:HOSTPORT, each up to 65535")
}
