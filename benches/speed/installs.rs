//! Installs and builds, from caches that the host has filled.

use crate::{Bench, medians, row};

const ROUNDS: usize = 7;
const MOST: f64 = 1.2;
const NODE_PROJECT: &str = r#"{"private": true, "dependencies": {"eslint": "9", "express": "4", "typescript": "5"}}"#;
const PYTHON_PROJECT: &str = "[project]\nname = 'a'\nversion = '1'\nrequires-python = '>=3.11'\ndependencies = ['flask', 'numpy', 'pytest', 'requests']\n";
/// Zod's package has its sources and its tests.
const REAL_PROJECT: &str = r#"{"private": true, "type": "module",
    "dependencies": {"zod": "3.25.76", "@types/node": "20.19.9", "typescript": "5.9.3", "vite": "6.4.6", "vitest": "3.2.7"},
    "scripts": {
        "build": "tsc --outDir dist --declaration --strict --skipLibCheck --target es2020 --module nodenext src/index.ts src/v4/index.ts",
        "test": "vitest run --pool threads --no-isolate src/v3"}}"#;

impl Bench {
    pub fn whole_project(&self) {
        let npm = format!("env npm_config_cache={0}/npm npm_config_update_notifier=false TMPDIR=/tmp", self.scratch());
        let install = format!("{npm} npm install --silent --no-audit --omit-lockfile-registry-resolved=false");
        self.project("real", "package.json", REAL_PROJECT, &install);
        self.run("real", "sh -c 'cp -r node_modules/zod/src .; echo dist >> .gitignore'");
        let work = |prefix: &str| {
            self.run("real", "sh -c 'rm -rf dist node_modules; sync'");
            self.try_run("real", &format!("{npm} {prefix} true"));
            self.try_run(
                "real",
                &format!("{npm} {prefix} sh -c 'npm ci --offline --no-audit && npm run build && npm test'"),
            )
        };
        self.run("real", &format!("{npm} ../realm up"));
        let [inside, outside] = medians(ROUNDS, [&mut || work("../realm exec --"), &mut || work("")]);
        row("`npm ci`, Zod's build and its tests, in a warm realm", inside, "outside", outside, 1.05);
        self.beside_peers("the same", inside, 3, self.sandboxes(), work);
    }

    pub fn installs(&self) {
        self.project(
            "node",
            "package.json",
            NODE_PROJECT,
            "npm install --silent --no-audit --omit-lockfile-registry-resolved=false",
        );
        self.first("`npm ci`", "node", "node_modules", "npm ci --silent --offline --no-audit");
        self.project("python", "pyproject.toml", PYTHON_PROJECT, "uv sync -q");
        self.first("`uv sync`", "python", ".venv", "uv sync -q --offline --frozen");
        self.first(
            "`uv sync`, copying on both sides",
            "python",
            ".venv",
            "uv sync -q --offline --frozen --link-mode copy",
        );
        self.run(".", &format!("git clone -q '{}' rust", env!("CARGO_MANIFEST_DIR")));
        self.first("`cargo build --offline`", "rust", "target", "cargo build -q --offline -p httparse -p mio");
    }

    fn project(&self, folder: &str, manifest: &str, text: &str, install: &str) {
        self.run(".", &format!("git init -q {folder}"));
        std::fs::write(self.root.join(folder).join(manifest), text).expect("a file");
        std::fs::write(self.root.join(folder).join(".gitignore"), ".venv\nnode_modules\n").expect("a file");
        self.run(folder, install);
    }

    /// Each time inside, the realm is new, so its caches' private layers are empty.
    fn first(&self, name: &str, folder: &str, output: &str, line: &str) {
        let trial = |prefix: &str| {
            self.run(folder, "realm down --all");
            realm::sys::dir::remove_tree(&self.root.join("own/realm/workspaces")).expect("to clean up");
            self.run(folder, &format!("sh -c 'rm -rf {output}; sync; ../realm exec -- true 2> /dev/null'"));
            self.run(folder, &format!("{prefix} {line}"))
        };
        let mut pairs: Vec<[f64; 2]> = (0..ROUNDS).map(|_| [trial("realm exec --"), trial("")]).collect();
        let ratio = |[inside, outside]: &[f64; 2]| inside / outside;
        pairs.sort_by(|one, other| ratio(one).total_cmp(&ratio(other)));
        let [inside, outside] = pairs[ROUNDS / 2];
        row(&format!("first {name}"), inside, "outside", outside, MOST);
        let (least, most) = (ratio(&pairs[0]), ratio(&pairs[ROUNDS - 1]));
        self.notes.borrow_mut().push(format!("The {ROUNDS} ratios of {name} ran from {least:.2} to {most:.2}."));
    }
}
