//! The checks that `realm doctor` has made, each with its outcome.

use crate::frontends::args::DoctorArgs;
use crate::frontends::invocation::Invocation;
use crate::frontends::print::{self, GREEN, Paint, RED, YELLOW};
use crate::protocol::text::printable;
use crate::protocol::{Code, Error};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub status: Outcome,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    /// It has passed, and is printed only with `--verbose`.
    #[serde(skip)]
    is_routine: bool,
}

impl Check {
    fn passed(name: &str, detail: String) -> Self {
        Self { name: name.into(), status: Outcome::Ok, detail, fix: None, code: None, is_routine: false }
    }
}

/// A change to the host that would mend a check.
#[derive(Debug, Serialize)]
pub struct Remedy {
    /// The check that it mends.
    pub name: &'static str,
    pub why: String,
    /// For `sh -e`. It is empty if the user has to do something first, which `why` then says.
    pub script: String,
}

#[derive(Serialize)]
struct DoctorJson<'a> {
    ok: bool,
    checks: &'a [Check],
    errors: Vec<String>,
    warnings: Vec<String>,
    fixes: &'a [Remedy],
}

#[derive(Default)]
pub struct Report(pub Vec<Check>);

impl Report {
    pub fn pass(&mut self, name: &str, detail: impl Into<String>) {
        self.0.push(Check::passed(name, detail.into()));
    }

    pub fn pass_quietly(&mut self, name: &str, detail: impl Into<String>) {
        self.0.push(Check { is_routine: true, ..Check::passed(name, detail.into()) });
    }

    pub fn warn(&mut self, name: &str, detail: impl Into<String>, fix: &str) {
        self.0.push(Check { status: Outcome::Warning, fix: Some(fix.into()), ..Check::passed(name, detail.into()) });
    }

    pub fn fail(&mut self, name: &str, error: Error, fix: &str) {
        let fix = Some(error.fix.clone().unwrap_or_else(|| fix.into()));
        self.0.push(Check {
            status: Outcome::Error,
            fix,
            code: Some(error.code),
            ..Check::passed(name, error.summary())
        });
    }

    /// Returns the exit status, which is 1 if any check failed.
    pub fn print(&self, invocation: &Invocation, args: &DoctorArgs, fixes: &[Remedy]) -> u8 {
        let errors = self.lines(Outcome::Error);
        let ok = errors.is_empty();
        if invocation.json {
            print::json(DoctorJson { ok, checks: &self.0, errors, warnings: self.lines(Outcome::Warning), fixes });
        } else {
            let (routine, shown): (Vec<_>, Vec<_>) = self.0.iter().partition(|check| check.is_routine && !args.verbose);
            shown.into_iter().for_each(|check| print_check(check, Paint::new(invocation.env())));
            if !routine.is_empty() {
                print::line(format_args!("{} more checks passed; --verbose lists them", routine.len()));
            }
        }
        u8::from(!ok)
    }

    fn lines(&self, status: Outcome) -> Vec<String> {
        self.0
            .iter()
            .filter(|check| check.status == status)
            .map(|check| format!("{}: {}", check.name, check.detail))
            .collect()
    }
}

fn print_check(check: &Check, paint: Paint) {
    let verdict = match check.status {
        Outcome::Ok => paint.with(GREEN, "ok  "),
        Outcome::Warning => paint.with(YELLOW, "warn"),
        Outcome::Error => paint.with(RED, "FAIL"),
    };
    let fix = check.fix.as_ref().map(|fix| format!("; fix: {fix}")).unwrap_or_default();
    print::line(format_args!("{verdict} {:<19} {}{}", check.name, printable(&check.detail), printable(&fix)));
}
