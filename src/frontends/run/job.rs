//! What `realm run` has been asked to do, read from its arguments and settings.

use crate::frontends::args::RunArgs;
use crate::frontends::invocation::{Invocation, own_path};
use crate::frontends::print;
use crate::policy::config::Config;
use crate::policy::paths::PathRules;
use crate::policy::run_settings::RunSettings;
use crate::policy::{Limits, Settings, resolve, workspace};
use crate::protocol::Result;
use crate::protocol::denial::{Denial, Rule};
use crate::protocol::error::Context;
use crate::protocol::state::Mode;
use crate::sandbox::spec::{BackendRequest, Spec, UserContext, Visibility, WholeHost};
use crate::workspace::guards::run::{RunProtection, find_protection};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub struct Job<'a> {
    pub here: &'a Invocation,
    pub argv: &'a [OsString],
    pub config: Config,
    pub settings: RunSettings,
    /// Relative paths in the settings start from its `workspace`.
    pub rules: PathRules,
    /// Where the command starts.
    pub folder: PathBuf,
    pub home: PathBuf,
    settings_file: PathBuf,
    untrusted: Vec<PathBuf>,
    executable: PathBuf,
}

impl<'a> Job<'a> {
    pub fn load(here: &'a Invocation, arguments: &'a RunArgs) -> Result<Self> {
        let (settings_file, settings) = load_settings(&arguments.settings)?;
        settings.warnings.iter().for_each(print::notice);
        let folder = workspace::real_folder(&here.folder)?;
        let base = workspace::real_folder(arguments.base.as_ref().unwrap_or(&folder))?;
        let home = resolve::real(&here.dirs.home);
        let rules = PathRules::new(&settings.policy, &base, &home, &[])?;
        let untrusted = rules.allow_write.literals().map(Path::to_owned).collect();
        let (config, executable) = (Settings::load_config(&here.dirs)?, own_path()?.into());
        Ok(Self {
            here,
            argv: &arguments.argv,
            config,
            settings,
            rules,
            folder,
            home,
            settings_file,
            untrusted,
            executable,
        })
    }

    pub fn find_protection(&self) -> Result<RunProtection> {
        find_protection(&self.rules, self.here.env(), &self.home, self.settings.search_depth)
    }

    pub fn spec<'s>(&'s self, protected: &'s [(PathBuf, Rule)]) -> Spec<'s> {
        let (dirs, settings) = (&self.here.dirs, &self.settings);
        Spec {
            backend: BackendRequest { name: self.config.backend, image: self.config.image.as_ref(), owner: dirs },
            user: UserContext { rules: &self.rules, dirs, env: self.here.env(), untrusted: &self.untrusted },
            visibility: Visibility::Host(WholeHost {
                folder: &self.folder,
                settings_file: &self.settings_file,
                protected,
                sockets: settings.sockets.as_deref(),
                services: &settings.services,
            }),
            guards: Vec::new(),
            shared: Vec::new(),
            private_git: None,
            limits: Limits::default(),
            mode: Mode::Advisory,
            executable: &self.executable,
            agentos: None,
        }
    }

    pub fn words(&self) -> Vec<String> {
        self.argv.iter().map(|word| word.to_string_lossy().into()).collect()
    }

    /// Prints those that `ignoreViolations` does not cover.
    pub fn print_denials(&self, denials: &[Denial]) {
        let command = self.words().join(" ");
        let is_shown = |denial: &&Denial| !self.settings.ignores(&command, denial, &self.rules.workspace, &self.home);
        denials.iter().filter(is_shown).for_each(print::notice);
    }
}

/// The settings in `file`, with that file's absolute path.
pub fn load_settings(file: &Path) -> Result<(PathBuf, RunSettings)> {
    let settings = RunSettings::load(file)?;
    Ok((std::path::absolute(file).doing(file.display())?, settings))
}
