//! What the user should know about a sandbox that did start.

use std::fmt;
use std::path::PathBuf;

#[derive(Clone, Debug)]
pub enum Warning {
    CaseIgnored(PathBuf),
    FellBackToBubblewrap,
    ImageLacksBash,
    UnenforcedLimit { name: String, why: String },
    UnsearchableFolder(PathBuf),
}

impl Warning {
    pub const CASE_FIX: &str =
        "keep the project on a Linux filesystem that tells `a` from `A`; under WSL, in your home folder";
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CaseIgnored(folder) => write!(
                f,
                "{} ignores the case of letters, so another spelling may reach a hidden or protected file there",
                folder.display()
            ),
            Self::FellBackToBubblewrap => {
                f.write_str("this host lets only bubblewrap create namespaces, so the backend is bwrap")
            }
            Self::ImageLacksBash => {
                f.write_str("the image has no /bin/bash, which scripts, hooks and `realm shell` use")
            }
            Self::UnenforcedLimit { name, why } => write!(f, "{name} cannot be enforced: {why}"),
            Self::UnsearchableFolder(folder) => write!(
                f,
                "{} is hidden, because it could not be searched for what must be guarded; make it readable on the host",
                folder.display()
            ),
        }
    }
}
