//! How a command's error becomes text and an exit status.

use super::args::{CliCommand, GlobalArgs};
use super::print;
use crate::protocol::{Code, Error};

/// Whatever relays a command exits with its status. For failures of its own it uses these two, as `timeout` does.
const TIMED_OUT: u8 = 124;
pub const REALM_FAILED: u8 = 125;

pub struct OnFailure {
    format: ErrorFormat,
    relays_command: bool,
}

impl OnFailure {
    pub fn of(command: &CliCommand, global: &GlobalArgs) -> Self {
        let relays_command = command.relays_command();
        let format = match command {
            CliCommand::Call { .. } => ErrorFormat::JsonOnStdout,
            _ if !global.json => ErrorFormat::Text,
            // Standard output belongs to the sandboxed command, or to the protocol.
            CliCommand::Mcp | CliCommand::Acp { .. } => ErrorFormat::JsonOnStderr,
            _ if relays_command => ErrorFormat::JsonOnStderr,
            _ => ErrorFormat::JsonOnStdout,
        };
        Self { format, relays_command }
    }

    /// Prints `error`, and returns the exit status.
    pub fn report(self, error: &Error) -> u8 {
        self.format.print(error);
        match error.code {
            Code::ToolTimeout if self.relays_command => TIMED_OUT,
            _ if self.relays_command => REALM_FAILED,
            _ => 1,
        }
    }
}

enum ErrorFormat {
    Text,
    JsonOnStdout,
    JsonOnStderr,
}

impl ErrorFormat {
    fn print(self, error: &Error) {
        match self {
            Self::Text => print::error_text(format_args!("realm: {}\n", print::advice(error))),
            Self::JsonOnStdout => print::json(error.envelope()),
            Self::JsonOnStderr => print::error_text(format_args!("{}\n", error.envelope())),
        }
    }
}
