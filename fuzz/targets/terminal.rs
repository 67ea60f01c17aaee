//! What commands print, what users type, and the scripts that Claude Code makes.

use crate::frontends::acp::slash;
use crate::frontends::hooks::claude_code::shell::{folder, script, words};
use crate::frontends::relay::{answers, display, prompts};
use crate::frontends::watch::keys::Keyboard;
use crate::frontends::watch::text::{self, Break};
use crate::protocol::text::printable;
use crate::sandbox::explain::{output, signs};
use crate::sandbox::linux::verifier::mount_table::MountTable;
use crate::sandbox::macos::system_log;
use std::path::Path;

const COLUMNS: usize = 12;

pub fn run(bytes: &[u8]) {
    let line = String::from_utf8_lossy(bytes);
    terminal_output(bytes);
    drawn(&line);
    drop((Keyboard::default().decode(bytes), answers::reported_columns(bytes), slash::parse(&line)));

    output::possible_paths(&line).for_each(drop);
    drop((output::worth_explaining(&line, 1), signs::find(&line), system_log::parse(&line)));
    MountTable::parse(bytes).lookup(1, Path::new("/a/b"));

    words::find(&line).into_iter().flatten().for_each(|word| drop(words::unquote(&line[word])));
    drop(script::HostScript::parse(&line).map(|script| script.for_inside(Path::new("/"), "")));
    let mut filter = folder::ReportFilter::default();
    let passed = filter.feed(bytes);
    assert!(filter.folder.is_some() || [passed, filter.held_back].concat() == bytes);
}

fn terminal_output(bytes: &[u8]) {
    let mut display = display::Display::default();
    display.follow(bytes);
    drop((display.undo(), display.redo(), display.has_chosen(bytes), display::plain_text(bytes)));

    let (mut finder, mut passed) = (prompts::PromptFinder::default(), bytes.to_vec());
    finder.cut(&mut passed);
    assert_eq!([passed, finder.release()].concat(), bytes);
}

/// Text from inside must not steer the terminal.
fn drawn(line: &str) {
    let visible = text::visible(line);
    assert!(!visible.contains(char::is_control) && !printable(line).contains('\x1b'));
    assert!(text::width(&text::fit(&visible, COLUMNS)) <= COLUMNS);
    drop(text::wrap(&visible, COLUMNS, Break::Anywhere));
}
