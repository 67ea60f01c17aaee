//! Makes the `Plan` for a `Spec`. It looks at the disk for how each path is really spelt, and for what the deny globs match.

use super::place::{Case, Place};
use super::plan::{Plan, Restriction};
use super::self_test::Canaries;
use crate::policy::classify::{self, IfMissing, RunBy};
use crate::policy::paths::{PathRules, Pattern, Patterns};
use crate::policy::resolve::{self, real};
use crate::protocol::Result;
use crate::protocol::denial::Rule;
use crate::sandbox::discover::{allowed_sockets, deny_lists};
use crate::sandbox::spec::{Spec, WholeHost};
use std::path::{Path, PathBuf};

/// A name with a long s, the Kelvin sign or a Latin ligature in it. A Mac's disk takes each of those for plain letters.
const LOOKALIKES: &str = "*{\u{17f},\u{212a},\u{fb00},\u{fb01},\u{fb02},\u{fb03},\u{fb04},\u{fb05},\u{fb06}}*";

pub fn plan(
    spec: &Spec<'_>,
    request: &WholeHost<'_>,
    canaries: &Canaries,
    proxy_port: u16,
    tag: String,
) -> Result<Plan> {
    let (rules, dirs) = (spec.user.rules, spec.user.dirs);
    let sockets = allowed_sockets::resolve(spec.user, request, &real(&dirs.home))?;
    let mut plan = Plan {
        writable: rules.allow_write.entries.iter().map(allowed).collect(),
        sockets: sockets.iter().map(|path| as_on_disk(path)).collect(),
        proxy_port,
        services: request.services.clone(),
        tag,
        ..Plan::default()
    };
    plan.writable.push(Place::tree(&canaries.writable));

    let own = [Place::tree(as_on_disk(spec.executable)), Place::tree(&canaries.folder)];
    for entry in &rules.deny_read.entries {
        hide(&mut plan, rules, entry, &own);
    }
    for path in [&dirs.state, &dirs.runtime, &canaries.hidden] {
        let places = restrict(&mut plan, path, Rule::RealmState);
        plan.hidden.extend(places);
    }

    for entry in &rules.deny_write.entries {
        let places = restrict_entry(&mut plan, entry, Rule::DenyWrite);
        plan.sealed.extend(places);
    }
    for sealed in plan.sealed.iter_mut().filter(|sealed| sealed.has(&canaries.temporary)) {
        sealed.except.push(Place::tree(&canaries.writable));
    }
    let own = [request.settings_file, &dirs.config, &canaries.sealed].map(|path| (path, Rule::RealmState));
    for (path, rule) in own.into_iter().chain(request.protected.iter().map(|(path, rule)| (&**path, *rule))) {
        let places = restrict(&mut plan, path, rule);
        plan.sealed.extend(places);
    }
    if !rules.allow_write.is_empty() {
        pin_matches(&mut plan, &rules.deny_read, Rule::DenyRead)?;
        pin_matches(&mut plan, &rules.deny_write, Rule::DenyWrite)?;
        protect_by_name(&mut plan, rules);
    }
    Ok(plan)
}

/// Seatbelt compares a rule with the path that the disk has, which may differ from the settings' in case or in Unicode form.
fn as_on_disk(path: &Path) -> PathBuf {
    let (existing, missing) = split_at_missing(path);
    existing.components().chain(missing.components()).collect()
}

/// The part of `path` that exists, as the disk spells it, and the rest.
fn split_at_missing(path: &Path) -> (PathBuf, PathBuf) {
    let path = real(path);
    let split = |part: &Path| Some((part.canonicalize().ok()?, path.strip_prefix(part).ok()?.into()));
    path.ancestors().find_map(split).unwrap_or_else(|| (path.clone(), PathBuf::new()))
}

fn allowed(entry: &Pattern) -> Place {
    Place { glob: entry.wildcard.clone().map(|glob| (glob, Case::Exact)), ..Place::tree(as_on_disk(&entry.base)) }
}

/// `path`, and any spelling of the part that does not exist yet.
fn any_spelling(path: &Path) -> Place {
    let (existing, missing) = split_at_missing(path);
    match missing.to_str() {
        Some("") => Place::tree(existing),
        None => Place::tree(existing.join(&missing)),
        Some(missing) => Place::matching(&existing, globset::escape(missing).replace('\\', r"\\"), Case::Any),
    }
}

/// Pins the way to `path`, and returns the restriction of `path` itself.
fn restrict(plan: &mut Plan, path: &Path, rule: Rule) -> Option<Restriction> {
    let resolved = resolve::resolve(path, &[])?;
    let mut pins = Vec::new();
    for (link, _) in &resolved.links {
        let (folder, name) = link.parent().zip(link.file_name())?;
        pins.push(Place::tree(as_on_disk(folder).join(name)));
    }
    let ends = resolved.links.iter().map(|(link, _)| link).chain([&resolved.path]);
    pins.extend(ends.flat_map(|end| end.ancestors().skip(1)).map(any_spelling));
    for pin in pins.into_iter().map(Place::itself) {
        if plan.writable.iter().any(|place| may_overlap(place, &pin))
            && plan.pinned.iter().all(|other| other.place != pin)
        {
            plan.pinned.push(Restriction::new(pin, rule));
        }
    }
    Some(Restriction::new(any_spelling(&resolved.path), rule))
}

fn may_overlap(writable: &Place, pin: &Place) -> bool {
    pin.base.starts_with(&writable.base) || (pin.glob.is_some() && writable.base.starts_with(&pin.base))
}

/// As `restrict`, for an entry of a deny list.
fn restrict_entry(plan: &mut Plan, entry: &Pattern, rule: Rule) -> Option<Restriction> {
    let Some(glob) = &entry.wildcard else { return restrict(plan, &entry.written, rule) };
    // Any name below the glob's base serves to pin that base.
    restrict(plan, &entry.written.join("any"), rule)?;
    let base = as_on_disk(&entry.base);
    // So must each folder stay that the glob names on the way, such as `keys` in `**/keys/*.pem`.
    let folders = Path::new(glob).ancestors().skip(1).filter_map(Path::to_str);
    let folders = folders.filter(|folder| !folder.is_empty() && !folder.ends_with("**"));
    plan.pinned
        .extend(folders.map(|folder| Restriction::new(Place::matching(&base, folder, Case::Any).itself(), rule)));
    Some(Restriction::new(Place::matching(&base, glob, Case::Any), rule))
}

/// Keeps a folder with a match in it from being moved to where the glob does not reach.
fn pin_matches(plan: &mut Plan, list: &Patterns, rule: Rule) -> Result<()> {
    let mut in_reach = list.clone();
    in_reach.entries.retain(|entry| {
        let base = as_on_disk(&entry.base);
        entry.wildcard.is_some()
            && plan.writable.iter().any(|it| it.base.starts_with(&base) || base.starts_with(&it.base))
    });
    let found = deny_lists::expand(&in_reach, None)?;
    for path in found.matches {
        restrict(plan, &path, rule);
    }
    for guard in found.unsearchable {
        let hidden = restrict(plan, guard.path.path(), guard.rule);
        plan.hidden.extend(hidden);
    }
    Ok(())
}

/// The nearer of a `denyRead` and an `allowRead` wins, and a tie allows. `own` stays readable in any case.
fn hide(plan: &mut Plan, rules: &PathRules, entry: &Pattern, own: &[Place]) {
    let Some(mut hidden) = restrict_entry(plan, entry, Rule::DenyRead) else { return };
    let written = rules.allow_write.entries.iter().filter(|it| it.wildcard.is_none() && it.base != entry.base);
    for open in rules.allow_read.entries.iter().chain(written).map(allowed) {
        if open.glob.is_some() {
            // Below a match, something may be nearer to the denial. The match itself never is.
            let is_nearer =
                entry.wildcard.is_none() && !hidden.place.base.ancestors().skip(1).any(|above| open.has(above));
            hidden.except.push(if is_nearer { open } else { open.itself() });
        } else if hidden.place.has(&open.base) {
            // A glob that crosses folders can match again within what is opened.
            if let Some(deeper) = entry.wildcard.as_ref().and_then(|glob| glob.get(glob.find("**")?..)) {
                let except = rules.allow_read.entries.iter().map(|open| allowed(open).itself()).collect();
                plan.hidden.push(Restriction {
                    except,
                    ..Restriction::new(Place::matching(&open.base, deeper, Case::Any), Rule::DenyRead)
                });
            }
            hidden.except.push(open);
        }
    }
    hidden.except.extend(own.iter().filter(|place| hidden.place.has(&place.base)).cloned().collect::<Vec<_>>());
    plan.hidden.push(hidden);
}

/// Protects the names that the host runs at any depth below the base folder, whether or not they exist yet. Packages come
/// with such files, and the host runs none of those.
fn protect_by_name(plan: &mut Plan, rules: &PathRules) {
    let base = as_on_disk(&rules.workspace);
    let anywhere = |name: &str, rule| Restriction {
        place: Place::matching(&base, format!("**/{name}"), Case::Any),
        except: vec![Place::matching(&base, "**/node_modules", Case::Exact)],
        rule,
    };
    let pin = |name: &str, rule| {
        let found = anywhere(name, rule);
        Restriction { place: found.place.itself(), ..found }
    };
    let mut names: Vec<&str> =
        [RunBy::Tool, RunBy::RunFormat(IfMissing::Reserve)].into_iter().flat_map(classify::run_by_host).collect();
    names.push(".gitmodules");
    names.sort_unstable();
    names.dedup();
    let mut folders: Vec<&str> = names.iter().filter_map(|name| Some(name.split_once('/')?.0)).collect();
    folders.dedup();
    plan.pinned.push(pin(LOOKALIKES, Rule::Protected));
    plan.sealed.extend(names.iter().map(|name| anywhere(name, Rule::Protected)));
    plan.pinned.extend(folders.iter().map(|folder| pin(folder, Rule::Protected)));

    for name in classify::run_by_host(RunBy::Git).filter(|name| *name == "hooks" || !rules.allow_git_config) {
        plan.sealed
            .extend([".git", ".git/modules/*"].map(|folder| anywhere(&format!("{folder}/{name}"), Rule::GitConfig)));
    }
    plan.pinned.extend([".git", ".git/modules", ".git/modules/*"].map(|folder| pin(folder, Rule::GitConfig)));
}
