//! The sources of secrets change while a workspace is open.

use super::rig::Rig;
use crate::policy::secrets::SourceFile;
use crate::protocol::Code;
use crate::workspace::tool_calls;

#[test]
fn a_source_is_hidden_from_when_it_is_set_until_it_is_removed() {
    let mut rig = Rig::new();
    let source = SourceFile { path: rig.root.join("token.txt"), key: None };
    std::fs::write(&source.path, "hunter2").unwrap();
    let mut refusal_under = |sources: Vec<SourceFile>| {
        let read = rig.with(None, |workspace| {
            workspace.set_secret_sources(sources)?;
            tool_calls::read_files(workspace, |files| files.readable("token.txt"))
        });
        read.unwrap().err().map(|error| error.code)
    };

    assert_eq!(refusal_under(Vec::new()), None);
    assert_eq!(refusal_under(vec![source]), Some(Code::CredentialPathDenied));
    assert_eq!(refusal_under(Vec::new()), None);
}
