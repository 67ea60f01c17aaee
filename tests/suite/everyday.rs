//! Ordinary tools work with nothing configured.

use crate::world::*;
use serde_json::json;

#[test]
fn shell_habits_work_as_on_the_host() {
    let world = World::new();
    let script = "set -e; whoami; touch f; ls -l f | cut -c1-24; echo x > /dev/stderr; cat <(echo x); test -f $(mktemp -p /dev/shm -u) || true; rm $(mktemp); script -qc true /dev/null; getent hosts localhost >/dev/null";
    assert_eq!(world.inside(script).ok(), world.host(&format!("({script}) 2> >(cat >&2)")).ok());
}

#[test]
fn python_pools_threads_and_sockets_work() {
    if lacks(&["python3"]) {
        return;
    }
    let world = World::new();
    world.write(
        "t.py",
        "import asyncio, concurrent.futures as f, multiprocessing as m, socket, tempfile, time
if __name__ == '__main__':
    m.Semaphore()
    print([list(f.ProcessPoolExecutor(2, m.get_context(way)).map(abs, [-1])) for way in ('fork', 'forkserver', 'spawn')])
    asyncio.run(asyncio.to_thread(time.sleep, 0.2))
    a, b = socket.socketpair(); a.send(b'x')
    path = tempfile.mkdtemp() + '/s'
    server = socket.socket(socket.AF_UNIX); server.bind(path); server.listen()
    socket.socket(socket.AF_UNIX).connect(path)
",
    );
    assert_eq!(world.inside("python3 t.py").ok(), "[[1], [1], [1]]");
}

#[test]
fn a_virtualenv_activated_after_up_is_the_one_that_runs() {
    if lacks(&["python3"]) {
        return;
    }
    let world = World::new().up();
    // An image is shown no program from outside the workspace.
    for place in [world.path(".venv")].into_iter().chain((!is_on_image()).then(|| world.path("~/envs/one"))) {
        let script = format!(
            "python3 -m venv --without-pip '{0}' && . '{0}/bin/activate' && $R exec -- python -c 'import sys; print(sys.prefix)'",
            place.display()
        );
        assert_eq!(world.host(&script).ok(), place.to_str().unwrap());
    }
}

#[test]
fn tools_under_the_home_run_read_only_without_their_tokens() {
    let mut world = World::new();
    world.write("~/apps/tool/bin/tool", "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../share/data\"");
    world.write("~/apps/tool/share/data", "works");
    world.write("~/.nvm/versions/node/v1/bin/shim", "#!/bin/sh\necho shim");
    world.write("~/.nvm/versions/node/v1/etc/npmrc", "//r.test/:_authToken=hunter2");
    world.write("~/.cargo/credentials.toml", "token = \"hunter2\"");
    world.write("~/.local/share/keyrings/k", "hunter2");
    world.host("chmod +x ~/apps/tool/bin/* ~/.nvm/*/*/*/bin/*; mkdir -p ~/.local/bin ~/.cargo/bin; ln -s ~/apps/tool/bin/tool ~/.local/bin").ok();
    world.search_first(
        &["~/.local/bin", "~/.cargo/bin", "~/.nvm/versions/node/v1/bin"].map(|folder| world.path(folder)),
    );
    if is_on_image() {
        world.inside("shim || tool").fails_with("command not found");
    } else {
        assert_eq!(world.inside("shim; tool").ok(), "shim\nworks");
        world.inside("echo x > ~/.local/bin/new").fails_with("Read-only");
    }
    assert_eq!(world.inside("grep -rs hunter2 ~; true").ok(), "");
}

#[test]
fn package_caches_are_usable_and_never_changed() {
    let world = World::new();
    world.write("~/.cargo/registry/cache/old", "host");
    assert_eq!(
        world.inside("cd ~/.cargo/registry/cache && cat old && echo changed > old && echo x > new").ok(),
        "host"
    );
    assert_eq!(world.host("cd ~/.cargo/registry/cache && ls && cat old").ok(), "old\nhost");
    world.realm(&["restart"]).ok();
    assert_eq!(world.inside("cat ~/.cargo/registry/cache/old").ok(), "changed");
}

#[test]
fn each_language_builds_and_runs() {
    let world = World::new();
    world.write("c/Makefile", "all: main\n\t./main\n");
    world.write("c/main.c", "#include <stdio.h>\nint main(void) { puts(\"built\"); }\n");
    world.write("Main.java", "class Main { public static void main(String[] a) { System.out.println(\"built\"); } }");
    world.write("package.json", r#"{"scripts": {"test": "node -p \"'built'\""}}"#);
    world.write("Cargo.toml", "[package]\nname = \"t\"\nedition = \"2021\"\n");
    world.write("src/main.rs", "fn main() { println!(\"built\") }");
    for (needs, script) in [
        ("make", "make -s -C c"),
        ("javac", "javac Main.java && java Main"),
        ("npm", "npm -s test"),
        ("cargo", "cargo run -q --offline"),
    ] {
        assert!(lacks(&[needs]) || world.inside(script).ok() == "built", "{script}");
    }
    assert_eq!(world.realm(&["log", "--denied"]).ok(), "");
}

#[test]
fn a_login_shell_finds_the_programs_on_the_callers_path() {
    let mut world = World::new();
    if is_on_image() {
        return;
    }
    world.host("mkdir -p ~/.local/bin && echo 'echo found' > ~/.local/bin/mine && chmod +x ~/.local/bin/mine").ok();
    world.search_first(&[world.path("~/.local/bin")]);
    assert_eq!(world.inside("bash -lc mine && sh -lc mine").ok(), "found\nfound");

    world.inside("cat /etc/profile").ok();
    world.realm(&["down"]).ok();
    world.policy(json!({"filesystem": {"denyRead": ["/etc/profile"]}}));
    world.inside("cat /etc/profile").fails_with("(rule deny-read)");
}
