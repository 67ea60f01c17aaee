//! What a command costs with ten times the usual number of things, and how soon one past a limit is answered.

use crate::{Bench, medians, timed};
use serde::Deserialize;
use std::process::Stdio;

#[derive(Deserialize)]
struct Cases {
    tenfold: Vec<Case>,
    past: Vec<Case>,
}

/// `limits.toml` explains the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    make: String,
    run: Option<String>,
    #[serde(default)]
    says: String,
}

impl Case {
    fn command(&self) -> &str {
        self.run.as_deref().unwrap_or("realm exec -- true")
    }
}

impl Bench {
    pub fn limits(&self) {
        let cases: Cases = toml::from_str(include_str!("limits.toml")).expect("the cases");
        println!("\n| With | Command | Time |\n|---|---|--:|");
        for case in &cases.tenfold {
            self.in_new_project(&case.make, |run| {
                let [seconds] = medians(9, [&mut || timed(|| assert!(run(case.command()).0, "{}", case.name))]);
                println!("| {} | `{}` | {:.0} ms |", case.name, case.command(), seconds * 1e3);
            });
        }
        println!("\n| Past a limit | Answered in |\n|---|--:|");
        for case in &cases.past {
            self.in_new_project(&case.make, |run| {
                let mut said = String::new();
                let seconds = timed(|| said = run(case.command()).1);
                assert!(said.contains(&case.says), "{}: {said}", case.name);
                println!("| {} | {:.0} ms |", case.name, seconds * 1e3);
            });
        }
    }

    /// `measure` is given what runs a script there, and returns whether it succeeded and what it printed.
    fn in_new_project(&self, make: &str, measure: impl FnOnce(&dyn Fn(&str) -> (bool, String))) {
        let (home, programs) = (self.root.join("limited"), self.root.join("limited/programs"));
        std::fs::create_dir_all(home.join("project")).and_then(|()| std::fs::create_dir(&programs)).expect("folders");
        std::fs::hard_link(self.root.join("realm"), programs.join("realm")).expect("a link");
        let run = |script: &str| {
            let mut command = self.command("limited/project", "bash -ec");
            command.arg(format!("{}\nexec 2>&1\n{script}", include_str!("limits.sh")));
            command.env_clear().env("PATH", format!("{}:/usr/bin:/bin", programs.display())).env("HOME", &home);
            let output = command.stdout(Stdio::piped()).output().expect("bash");
            (output.status.success(), String::from_utf8_lossy(&output.stdout).into_owned())
        };
        let (is_made, said) = run(make);
        assert!(is_made, "{make}: {said}");
        measure(&run);
        run("realm down --all");
        realm::sys::dir::remove_tree(&home).expect("to clean up");
    }
}
