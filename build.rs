//! Gives a release build the linker options that it can take. Without them Realm only starts more slowly.

use std::env::var;
use std::error::Error;
use std::process::Command;

/// GNU ld takes the script too, but needs minutes to match its patterns. It refuses this option, which LLD knows.
const NOT_GNU_LD: &str = "-Wl,--no-warn-symbol-ordering";
/// An old C library links with this, and then crashes at start.
const PACKED_RELOCATIONS: &str = "-Wl,-z,pack-relative-relocs";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=link/start.ld");
    if var("PROFILE")? != "release" {
        return Ok(());
    }
    let script = format!("-T{}/link/start.ld", var("CARGO_MANIFEST_DIR")?);
    for arguments in [&[&script, NOT_GNU_LD][..], &[PACKED_RELOCATIONS]] {
        if works_with(arguments)? {
            println!("cargo::rustc-link-arg-bins={}", arguments[0]);
        }
    }
    Ok(())
}

/// Links an empty program as Realm will be linked, and runs it.
fn works_with(arguments: &[&str]) -> Result<bool, Box<dyn Error>> {
    let folder = var("OUT_DIR")?;
    std::fs::write(format!("{folder}/empty.rs"), "fn main() {}")?;
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.current_dir(&folder).args(["empty.rs", "--target", &var("TARGET")?]);
    rustc.args(arguments.iter().map(|argument| format!("-Clink-arg={argument}")));
    rustc.args(var("CARGO_ENCODED_RUSTFLAGS")?.split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let runs = || Command::new(format!("{folder}/empty")).output().is_ok_and(|output| output.status.success());
    Ok(rustc.output()?.status.success() && runs())
}
