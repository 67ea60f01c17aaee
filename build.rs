//! Gives a release build `link/start.ld`, if LLD links it. Without that Realm only starts more slowly.

use std::env::var;
use std::error::Error;
use std::process::Command;

/// GNU ld takes the script too, but needs minutes to match its patterns. It refuses this option, which LLD knows.
const NOT_GNU_LD: &str = "-Wl,--no-warn-symbol-ordering";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=link/start.ld");
    let script = format!("-T{}/link/start.ld", var("CARGO_MANIFEST_DIR")?);
    if var("PROFILE")? == "release" && links_with([&script, NOT_GNU_LD])? {
        println!("cargo::rustc-link-arg-bins={script}");
    }
    Ok(())
}

/// Links an empty program as Realm will be linked.
fn links_with(arguments: [&str; 2]) -> Result<bool, Box<dyn Error>> {
    let folder = var("OUT_DIR")?;
    std::fs::write(format!("{folder}/empty.rs"), "fn main() {}")?;
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.current_dir(folder).args(["empty.rs", "--target", &var("TARGET")?]);
    rustc.args(arguments.map(|argument| format!("-Clink-arg={argument}")));
    rustc.args(var("CARGO_ENCODED_RUSTFLAGS")?.split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Ok(rustc.output()?.status.success())
}
