//! What commands find in place of a dotenv file.

use crate::world::*;
use realm::policy::placeholder::placeholder;
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

pub const DOTENV: &str = "# was hunter2\nPORT=3000\nAPI_TOKEN=hunter2\nDATABASE_URL=postgres://me:hunter2@db/shop\n";

/// A shell that stays alive inside, and sleeps between the lines that it is given.
pub struct Shell(Server, BufReader<ChildStdout>);

impl Shell {
    pub fn start(world: &World) -> Self {
        let mut command = world.command(&["exec", "--", "bash"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut shell = Self(Server(child), output);
        shell.run("true");
        shell
    }

    pub fn run(&mut self, script: &str) -> String {
        writeln!(self.0.0.stdin.as_mut().unwrap(), "{{ {script}; }} 2>&1; echo; echo END").unwrap();
        let lines: Vec<String> = (&mut self.1).lines().map(Result::unwrap).take_while(|line| line != "END").collect();
        lines.join("\n").trim_end().into()
    }
}

#[track_caller]
pub fn assert_stand_in(shown: &str) {
    assert!(shown.contains("API_TOKEN=") && !shown.contains("hunter2"), "{shown}");
}

fn with_dotenv() -> World {
    let world = World::new();
    world.write(".env", DOTENV);
    world
}

#[test]
fn a_stand_in_has_every_key_and_only_the_harmless_values() {
    let world = with_dotenv();
    let token = "RealmPlaceholder";
    let url = "postgres://placeholder:placeholder@placeholder.invalid/0";
    assert_eq!(world.inside("cat .env").ok(), format!("PORT=3000\nAPI_TOKEN={token}\nDATABASE_URL={url}"));
    assert_eq!(world.host("grep -rl hunter2 ~/.local/state/realm; true").ok(), "");

    world.policy(json!({"dotenv": "hide"}));
    world.inside("cat .env").fails_with("is hidden as a credential (rule credential)");
    world.policy(json!({"filesystem": {"denyRead": [".env"]}}));
    world.inside("cat .env").fails_with("rule deny-read");
    world.policy(json!({"credentialAllow": [".env"]}));
    assert_eq!(world.inside("cat .env").out, DOTENV);
}

#[test]
fn nothing_written_inside_replaces_the_users_file() {
    let world = with_dotenv();
    for script in ["echo A=1 >> .env", "touch new; mv new .env", "mv .env old", "rm .env"] {
        world.inside(script).fails_with(".env is a read-only stand-in for the user's file (rule credential)");
    }
    world.realm(&["exec", "--", "sed", "-i", "s/3000/1/", ".env"]).fails_with("rule credential");
    assert_eq!(world.code("read", json!({"path": ".env"})), "CREDENTIAL_PATH_DENIED");
    assert_eq!(world.code("write", json!({"path": ".env", "content": ""})), "CREDENTIAL_PATH_DENIED");
    assert_eq!(world.read(".env"), DOTENV);

    world.policy(json!({"credentialAllow": [".env"]}));
    world.inside("echo A=1 >> .env && rm .env").ok();
}

#[test]
fn a_stand_in_follows_each_kind_of_save_while_a_shell_stays_alive() {
    let world = with_dotenv();
    let mut shell = Shell::start(&world);
    for (port, save) in [
        (1, "cat ../new > .env"),
        (22222, "mv ../new .env"),
        (333, "mv .env ../backup; cat ../new > .env"),
        (4, "cat ../new > .env"),
    ] {
        world.write("../new", &DOTENV.replace("3000", &port.to_string()));
        world.host(save).ok();
        let is_followed = format!("! test -w .env && grep -x PORT={port} .env");
        eventually(save, || shell.run(&is_followed).starts_with("PORT"));
        assert_stand_in(&shell.run("cat .env"));
    }
}

#[test]
fn a_file_that_the_user_makes_while_a_shell_sleeps_gets_a_stand_in_with_no_further_call() {
    let world = World::new();
    let _shell = Shell::start(&world);
    let mounts = format!("/proc/{}/mountinfo", world.status()["runnerPid"]);
    // Realm may not have seen the shell asleep yet, and then leaves the file until its next change.
    eventually("it is mounted over", || {
        world.write(".env", DOTENV);
        std::fs::read_to_string(&mounts).unwrap().contains("/.env ")
    });
}

#[test]
fn a_stand_in_stays_through_links_and_renames() {
    let world = World::new();
    world.write("app/.env", DOTENV);
    world.write("shared/values", DOTENV);
    world.host("ln -s shared/values .env").ok();
    assert_stand_in(&world.inside("mv app web && cat web/.env").ok());

    world.host("sed -i s/3000/1/ shared/values; echo MAX_SIZE=2 >> web/.env").ok();

    let shown = world.inside("cat .env web/.env").ok();
    assert_stand_in(&shown);
    assert!(shown.starts_with("PORT=1\n") && shown.ends_with("MAX_SIZE=2"), "{shown}");
}

#[test]
fn a_workspace_inside_a_folder_that_the_policy_opens_has_its_stand_in() {
    let world = World::at("projects/work");
    world.write(".env", DOTENV);
    world.write("../other/.env", DOTENV);
    world.policy(json!({"filesystem": {"allowRead": [world.root.join("projects")]}}));
    assert_stand_in(&world.inside("cat .env").ok());
    world.inside("cat ../other/.env").fails_with("is hidden as a credential");
}

#[test]
fn a_link_gets_no_stand_in_made_from_another_kind_of_secret() {
    let world = World::new();
    world.write(".aws/credentials", "PORT=3000\n");
    world.write(".kube/config", "PORT=3000\n");
    world.inside("mv .kube plain; ln -s .aws/credentials .env.a; ln -s plain/config .env.b").ok();
    world.inside("cat .env.a").fails_with("is hidden as a credential");
    world.inside("cat .env.b").fails_with("is hidden as a credential");
}

#[test]
fn a_file_that_is_binary_or_too_large_is_hidden_until_it_is_not() {
    let world = with_dotenv().up();
    world.write(".env", &DOTENV.repeat(2_000));
    world.inside("cat .env").fails_with("no stand-in, since it is over 128.0 KiB: .env").fails_with("rule credential");
    world.write(".env", "PORT=1\n\0\0\0");
    world.inside("cat .env").fails_with("rule credential");
    world.write(".env", DOTENV);
    assert_stand_in(&world.inside("cat .env").ok());

    world.host("git init -q; git add .env; git commit -qm public").ok();
    assert_eq!(world.inside("cat .env").out, DOTENV);
}

#[test]
fn a_bound_key_gets_the_placeholder_in_a_file_of_any_name() {
    let world = World::new();
    world.write("settings.txt", "\u{feff}export PORT='3000'\r\nDB_PORT=5432\r\nOTHER=hunter2\r\n");
    let secret = json!({"name": "PORT", "hosts": [{"host": "example.test"}], "from": {"dotenv": "settings.txt"}});
    world.policy(json!({"secrets": [secret]}));

    let (port, other) = (placeholder("PORT", "3000"), "RealmPlaceholder");
    assert_eq!(world.inside("cat settings.txt").ok(), format!("export PORT={port}\nDB_PORT=5432\nOTHER={other}"));
}

#[test]
fn pytest_runs_with_python_dotenv() {
    let Some(peers) = peers().filter(|_| !lacks(&["python3"])) else { return };
    let world = with_dotenv();
    world
        .host(&format!("python3 -m venv --without-pip .venv; cp -r '{peers}'/pytest/* .venv/lib/*/site-packages"))
        .ok();
    world.write(
        "test_settings.py",
        "import dotenv, os, urllib.parse\ndotenv.load_dotenv()\ndef test_settings():\n  \
         assert os.environ['PORT'] == '3000' and os.environ['API_TOKEN'] not in ('', 'hunter2')\n  \
         assert urllib.parse.urlparse(os.environ['DATABASE_URL']).scheme == 'postgres'\n",
    );
    assert!(world.inside(".venv/bin/python -m pytest -q").ok().contains("1 passed"));
}

#[test]
fn vite_builds_and_vitest_runs_with_a_local_dotenv_file() {
    let Some(peers) = peers().filter(|_| !lacks(&["node"])) else { return };
    let world = World::new();
    world.host(&format!("cp -a '{peers}/vite/node_modules' .")).ok();
    world.write(".env.local", "VITE_APP_NAME=Bakery\nVITE_API_TOKEN=hunter2\n");
    world.write("index.html", r#"<script type="module">console.log(import.meta.env)</script>"#);
    world.write("a.test.js", "test('env', () => expect(import.meta.env.VITE_APP_NAME).toBe('Bakery'))");

    world.inside("node_modules/.bin/vite build && node_modules/.bin/vitest run --globals").ok();

    let built = world.host("cat dist/assets/*.js").ok();
    assert!(built.contains("Bakery") && built.contains("VITE_API_TOKEN") && !built.contains("hunter2"), "{built}");
}
