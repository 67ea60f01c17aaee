//! The error catalogue.

use super::text::printable;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

macro_rules! catalogue {
    (retryable: $($retryable:ident $retryable_reason:literal)*; permanent: $($permanent:ident $permanent_reason:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
        pub enum Code { $($retryable,)* $($permanent,)* }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$retryable,)* $(Code::$permanent,)*];

            pub fn reason(self) -> &'static str {
                match self { $(Code::$retryable => $retryable_reason,)* $(Code::$permanent => $permanent_reason,)* }
            }

            pub fn retryable(self) -> bool {
                matches!(self, $(Code::$retryable)|*)
            }
        }
    };
}

catalogue! {
    retryable:
    RealmNotActive "the realm is not active"
    StartupBudgetExceeded "the sandbox did not start within its time budget"
    DaemonStartTimeout "the daemon did not start in time"
    DaemonUnreachable "the connection to the daemon failed"
    SandboxLost "the sandbox ended unexpectedly"
    ToolTimeout "the call ran out of time"
    PodmanMachineDown "Podman is not answering"
    OpenshellStartFailed "OpenShell could not start the sandbox"
    AgentosRestarting "AgentOS has crashed, and is being started again"
    AgentosCrashLoop "AgentOS keeps crashing"
    AgentosStopFailed "AgentOS did not stop in time"
    AndaUnreachable "the Anda Engine cannot be reached"
    LockConflict "another process holds a lock on the file"
    WriteNotAtomic "the file could not be replaced in one step, and is unchanged"
    AuditWriteFailed "the audit record could not be written, so the call was refused"
    UndoUnfinished "the undo stopped part of the way"
    TooBusy "too much is running at once";
    permanent:
    RealmUnbound "this workspace has no realm"
    RealmStopping "the realm is stopping"
    RealmInvalidTransition "the realm cannot do that in its present state"
    PodmanMissing "Podman is not installed"
    PodmanUnsupportedVersion "this version of Podman is too old"
    PodmanRootful "Podman would run as root"
    OpenshellMissing "OpenShell is not installed"
    OpenshellUnsupportedVersion "Realm does not speak this version of OpenShell"
    OpenshellLabelAmbiguous "more than one OpenShell sandbox has this session's label"
    AgentosNotConfigured "AgentOS is chosen but not installed"
    AndaVersionMismatch "the server did not answer as an Anda Engine does"
    PolicyDenied "the policy does not allow this"
    PolicyChanged "the running realm has other settings than the ones asked for"
    PathEscape "the path leads outside the workspace"
    CredentialPathDenied "the path holds a credential"
    EgressDenied "the policy does not allow this connection"
    ShellNotAllowed "the policy does not allow shell scripts"
    SchemaInvalid "the input is not valid"
    McpInputFailed "the MCP input could not be read"
    CleanupFailed "something could not be cleaned up"
    UnsupportedPlatform "Realm cannot run on this platform"
    UnsupportedSetting "this build of Realm does not have that feature"
    NamespacesUnavailable "this host does not let Realm create namespaces"
    BwrapMissing "bubblewrap is not installed"
    SandboxStartFailed "the sandbox could not be built"
    VerificationFailed "the sandbox lacks a protection, so it was destroyed"
    VersionMismatch "this Realm and the running daemon are different versions"
    WorkspaceInvalid "that folder cannot be a workspace"
    NotFound "there is no such thing"
    NotAFile "the path is not the kind of file that this call needs"
    StaleSha256 "the file has changed since it was read"
    EditNoMatch "the text to replace is not in the file"
    EditAmbiguous "the text to replace is in the file more than once"
    AgentMissing "the agent is not installed"
    LoginExpired "the agent must log in again"
    LimitExceeded "the request is over a limit"
    Cancelled "the call was cancelled"
    PortInUse "that port is taken on the host"
    HistoryDisabled "history is switched off"
    HistoryDamaged "part of the history store is damaged"
    UndoConflict "undoing would overwrite changes made outside the realm"
    RevertConflict "the entry cannot be taken back without undoing later changes"
    RefAmbiguous "the reference can be read in more than one way"
    HeldChanged "the held change has not been shown as it is now"
    BranchConflict "the branch cannot be moved to the fork's commit"
    ForkExists "a fork has that name already"
    ApplyConflict "the fork and the workspace have changed the same thing"
    ForkUnapplied "the fork has work that the workspace lacks"
    StateUnreadable "a file in Realm's state cannot be read"
    HostChangeFailed "the host could not be changed"
    IoFailed "a system call failed"
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Code {
    /// An error with this code, saying which key, line, path or command it is about.
    pub fn with(self, detail: impl fmt::Display) -> Error {
        Error { detail: Some(detail.to_string()), ..self.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Error {
    pub code: Code,
    pub cause_code: Option<Code>,
    pub detail: Option<String>,
    pub fix: Option<String>,
    /// What a command printed before it was stopped.
    pub output: Option<Box<Value>>,
}

impl Error {
    pub fn fix(self, fix: impl fmt::Display) -> Self {
        Self { fix: Some(fix.to_string()), ..self }
    }

    pub fn caused_by(self, cause: Code) -> Self {
        Self { cause_code: Some(cause), ..self }
    }

    /// The form in which every frontend reports an error.
    pub fn envelope(&self) -> Value {
        serde_json::json!({ "error": self })
    }

    /// The reason and the detail, on one line.
    pub fn summary(&self) -> String {
        match &self.detail {
            Some(detail) => format!("{}: {}", self.code.reason(), printable(detail)),
            None => self.code.reason().into(),
        }
    }
}

impl From<Code> for Error {
    fn from(code: Code) -> Self {
        Self { code, cause_code: None, detail: None, fix: None, output: None }
    }
}

impl Serialize for Error {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        /// Adds the code's reason and whether to retry, and leaves out what is absent.
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields<'a> {
            #[serde(skip_serializing_if = "Option::is_none")]
            cause_code: Option<Code>,
            code: Code,
            #[serde(skip_serializing_if = "Option::is_none")]
            detail: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            fix: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            output: Option<&'a Value>,
            reason: &'a str,
            retryable: bool,
        }
        let fields = Fields {
            cause_code: self.cause_code,
            code: self.code,
            detail: self.detail.as_deref(),
            fix: self.fix.as_deref(),
            output: self.output.as_deref().filter(|output| !output.is_null()),
            reason: self.code.reason(),
            retryable: self.code.retryable(),
        };
        fields.serialize(serializer)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.summary(), self.code)?;
        if let Some(fix) = &self.fix {
            write!(f, "\n  fix: {}", printable(fix))?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Gives a lower-level failure a code and names what was being done.
pub trait Context<T> {
    fn or_code(self, code: Code, doing: impl fmt::Display) -> Result<T>;

    /// `or_code` with `IO_FAILED`.
    fn doing(self, doing: impl fmt::Display) -> Result<T>
    where
        Self: Sized,
    {
        self.or_code(Code::IoFailed, doing)
    }
}

impl<T, E: fmt::Display> Context<T> for std::result::Result<T, E> {
    fn or_code(self, code: Code, doing: impl fmt::Display) -> Result<T> {
        self.map_err(|error| code.with(format_args!("{doing}: {}", plain(&error))))
    }
}

/// An error's text. The number in "Permission denied (os error 13)" adds nothing for a reader, and is left off.
pub fn plain(error: &impl fmt::Display) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().into()
}
