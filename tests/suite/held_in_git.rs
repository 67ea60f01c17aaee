//! Held changes and git's commits: what passes as the user's, and how git goes on while something is held.

use crate::held::{AGENTS, CHANGE_SERVER, TEAMMATES, USERS, with_servers, with_teammates_branch, write_inside};
use crate::world::*;

#[test]
fn a_held_change_that_the_agent_committed_is_not_undone_by_the_next_commit_on_either_side() {
    let world = with_servers();
    let commit = format!("{CHANGE_SERVER}; echo x > .envrc; git add -A; git commit -qm agents");
    world.inside(&commit).holds(".mcp.json", "protected");

    let next = "echo more >> a.txt; git commit -qam next; git show --format= --name-only";
    assert_eq!(world.inside(next).ok(), "a.txt");
    assert_eq!(world.host(next).ok(), "a.txt");

    assert!(world.read(".mcp.json") == USERS && !world.has(".envrc"));
    world.accept_all();
    assert_eq!(world.host("git status --porcelain; git ls-files -v").ok(), "H .envrc\nH .mcp.json\nH a.txt");
}

#[test]
fn marking_a_held_change_leaves_a_split_index_whole() {
    let world = with_servers();
    world.host("git config splitIndex.maxPercentChange 100; git config core.splitIndex true; git update-index --split-index").ok();

    let commit = format!("{CHANGE_SERVER}; echo x | tee b c .envrc; git add -A; git commit -qm agents");
    world.inside(&commit).holds(".mcp.json", "protected");

    assert_eq!(world.host("git status --porcelain && git ls-files -v .mcp.json").ok(), "S .mcp.json");
}

#[test]
fn a_commit_is_not_undone_when_a_later_version_is_the_one_that_is_held() {
    let world = with_servers();

    let script = format!("{CHANGE_SERVER}; git commit -qam agents; sed -i s/agents-/later-/ .mcp.json");
    world.inside(&script).holds(".mcp.json", "protected");

    world.host("echo more >> a.txt; git commit -qam next").ok();
    assert_eq!(world.host("git show HEAD:.mcp.json").ok(), AGENTS.trim());
}

#[test]
fn a_hold_does_not_keep_the_users_own_edit_out_of_their_commit() {
    let world = with_servers();
    world.write(".mcp.json", TEAMMATES);

    write_inside(&world, ".mcp.json", AGENTS).holds(".mcp.json", "protected");

    world.host("git commit -qam mine").ok();
    assert_eq!(world.host("git show HEAD:.mcp.json").ok(), TEAMMATES.trim());
}

#[test]
fn what_the_agent_staged_does_not_become_the_users_when_the_user_commits_and_pushes() {
    for (stage, path) in [
        ("echo planted > .envrc; git add .envrc; git repack -adq", ".envrc"),
        (
            "git init -q lib; echo planted > lib/.envrc; git -C lib add .; git -C lib commit -qm x; git add lib",
            "lib/.envrc",
        ),
    ] {
        let world = World::with_remote();
        world.inside(stage).holds(path, "protected");

        world.host("git commit -qm mine && git push -q").ok();

        world.inside(&format!("echo planted > {path}")).holds(path, "protected");
    }
}

#[test]
fn what_the_user_fetches_in_a_pack_is_theirs() {
    let world = World::with_remote().up();
    world.host("git clone -q -b main ../remote.git ../other; cd ../other; echo team > .envrc; git add .; git commit -qm x; git push -q").ok();

    world.host("git -c fetch.unpackLimit=1 fetch -q").ok();

    world.inside("git merge -q origin/main").passes();
    assert_eq!(world.read(".envrc"), "team\n");
}

#[test]
fn a_switch_inside_to_the_users_branch_changes_protected_files_as_it_would_outside() {
    let world = with_teammates_branch();

    world.inside("git switch -q teammate").passes();
    assert!(world.read(".mcp.json") == TEAMMATES && world.has(".envrc"));
    assert_eq!(world.host("git status --porcelain").ok(), "");

    world.inside("git switch -q main").passes();
    assert!(world.read(".mcp.json") == USERS && !world.has(".envrc"));
    world.assert_nothing_is_held();
}

#[test]
fn a_rebase_or_a_pull_inside_goes_across_the_users_commits() {
    for command in ["git rebase -q teammate", "git pull -q --rebase"] {
        let world = with_teammates_branch();
        world.host("git push -q origin teammate:main").ok();
        world.open_remote();
        world.inside("echo more >> a.txt; git commit -qam agents").passes();

        world.inside(command).passes();

        assert!(world.read(".mcp.json") == TEAMMATES && world.has(".envrc"), "{command}");
        assert_eq!(world.host("git status --porcelain; git log -1 --format=%s").ok(), "agents");
    }
}

#[test]
fn a_merge_that_conflicts_in_a_protected_file_can_be_aborted() {
    let world = with_teammates_branch();
    world.commit(".mcp.json", &USERS.replace("users-", "newer-"));
    let before = world.read(".mcp.json");
    world.inside("git merge teammate").fails_with("CONFLICT");

    world.inside("git merge --abort").ok();

    assert_eq!(world.host("git status --porcelain").ok(), "");
    assert_eq!(world.read(".mcp.json"), before);
}

#[test]
fn what_the_agent_committed_never_passes_as_the_users_on_a_later_switch() {
    for (publish, target) in [
        ("git branch side $commit", "side"),
        ("git update-ref -m 'fetch: fast-forward' refs/remotes/origin/main $commit", "origin/main"),
        ("git push -q origin $commit:refs/heads/side; git fetch -q", "origin/side"),
        ("git replace teammate $commit", "teammate"),
    ] {
        let world = with_teammates_branch();
        world.open_remote();
        // The work tree is as before when the call ends, so there is nothing to hold yet.
        let commit = format!("git switch -qd; {CHANGE_SERVER}; git commit -qam a; commit=$(git rev-parse HEAD)");
        world.inside(&format!("set -e; {commit}; git switch -q main; {publish}")).ok();
        world.realm(&["down"]).ok();
        world.host("git commit -q --allow-empty -m mine && git fetch -q --no-tags . main && git gc -q").ok();

        world.inside(&format!("git switch -q --detach {target}")).holds(".mcp.json", "protected");

        assert_eq!(world.read(".mcp.json"), USERS, "{publish}");
    }
}

#[test]
fn held_content_does_not_become_the_users_when_the_user_commits_on_top_of_it() {
    let world = with_servers();
    world.inside(&format!("{CHANGE_SERVER}; git commit -qam agents")).holds(".mcp.json", "protected");
    world.host("echo more >> a.txt; git commit -qam mine").ok();

    world.inside("git show HEAD:.mcp.json > .mcp.json").holds(".mcp.json", "protected");

    assert_eq!(world.read(".mcp.json"), USERS);
}

#[test]
fn an_object_rewritten_under_the_name_of_the_users_version_does_not_pass() {
    let world = with_teammates_branch();
    world.write("draft", AGENTS);
    let rewrite = "file() { echo .git/objects/${1:0:2}/${1:2}; }
        cp -f $(file $(git hash-object -w draft)) $(file $(git rev-parse teammate:.mcp.json))";
    world.inside(rewrite).ok();

    world.inside("git cat-file blob teammate:.mcp.json > .mcp.json").holds(".mcp.json", "protected");

    assert_eq!(world.read(".mcp.json"), USERS);
}

/// A repository on the branch `work`, where the agent has committed a change that is held.
fn with_held_commit() -> World {
    let world = with_teammates_branch();
    world
        .inside(&format!("git switch -qc work; {CHANGE_SERVER}; git commit -qam agents"))
        .holds(".mcp.json", "protected");
    world
}

#[test]
fn a_held_change_that_was_committed_stops_no_switch_or_reset_on_either_side() {
    for command in ["git switch -q teammate", "git reset -q --hard teammate"] {
        for run in [World::inside, World::host] {
            let world = with_held_commit();

            run(&world, command).passes();

            assert_eq!(world.read(".mcp.json"), TEAMMATES, "{command}");
            assert_eq!(world.inside("git status --porcelain; git ls-files -v .mcp.json").passes(), "H .mcp.json");
        }
    }
}

#[test]
fn git_shows_the_difference_once_a_committed_change_is_rejected() {
    let world = with_held_commit();

    world.realm(&["reject", ".mcp.json"]).ok();

    assert_eq!(world.host("git diff --name-only").ok(), ".mcp.json");
}

#[test]
fn a_switch_still_spares_the_users_own_edit_under_a_held_commit() {
    let world = with_held_commit();
    world.write(".mcp.json", "{}\n");

    world.inside("git switch -q teammate").fails_with(".mcp.json is held");

    assert_eq!(world.read(".mcp.json"), "{}\n");
}

#[test]
fn a_held_change_that_git_on_the_host_checks_out_is_held_again() {
    let world = with_held_commit();

    world.host("git switch -q main && git switch -q work").ok();

    assert_eq!(world.held_paths(), [".mcp.json"]);
    assert_eq!(world.read(".mcp.json"), USERS);
    world.accept_all();
    assert_eq!(world.host("git status --porcelain; cat .mcp.json").ok(), AGENTS.trim());
}

#[test]
fn the_held_resolution_of_a_conflict_is_what_gets_committed() {
    for finish in ["git add -A && git commit -q --no-edit", "git merge --abort"] {
        let world = with_teammates_branch();
        let newer = USERS.replace("users-", "newer-");
        world.commit(".mcp.json", &newer);
        world.inside("git merge teammate").fails_with("CONFLICT");

        write_inside(&world, ".mcp.json", AGENTS).holds(".mcp.json", "protected");
        world.inside("git add .mcp.json").fails_with("leave it out of `git add`");
        world.inside(finish).passes();

        let committed = if finish.ends_with("abort") { &newer } else { AGENTS };
        assert_eq!(world.host("git status --porcelain; git show HEAD:.mcp.json").ok(), committed.trim());
        assert_eq!(world.read(".mcp.json"), newer);
        world.host("git commit -q --allow-empty -m mine").ok();
        write_inside(&world, ".mcp.json", AGENTS).holds(".mcp.json", "protected");
    }
}
