//! `realm link`, `completions` and `man`.

use crate::frontends::args::Cli;
use crate::frontends::invocation::own_path;
use crate::frontends::print;
use crate::protocol::error::Context;
use crate::protocol::{Code, Result};
use clap::CommandFactory;
use std::path::{Path, PathBuf};

pub fn link() -> Result<()> {
    let program = PathBuf::from(own_path()?);
    let target = Path::new(program.file_name().unwrap_or_default());
    for link in ["realm-mcp", "realm-acp"].map(|name| program.with_file_name(name)) {
        if link.is_symlink() {
            std::fs::remove_file(&link).doing(link.display())?;
        } else if link.exists() {
            return Err(Code::NotAFile
                .with(format_args!("{} exists and is not a symlink", link.display()))
                .fix("remove it"));
        }
        std::os::unix::fs::symlink(target, &link).doing(link.display())?;
        print::line(format_args!("linked {}", link.display()));
    }
    Ok(())
}

pub fn completions(shell: clap_complete::Shell) {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "realm", &mut script);
    print::bytes(&script);
}

pub fn man(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .doing(folder.display())
}
