//! Judges one setting at a time, whatever the format of its file.

use super::names;
use super::url::{self, Url};
use crate::policy::credential::has_random_run;
use crate::policy::dotenv;
use crate::protocol::text::shorten;
use base64::prelude::*;
use percent_encoding::percent_decode_str;

/// What stands for a part of a URL that may be a secret. Without the setting, the tool would ask a public registry.
const REMOVED: &str = "removed-by-realm";
const SWITCHES: [&str; 7] = ["", "true", "false", "yes", "no", "0", "1"];
/// The starts of the properties that Gradle and its usual plugins define.
const KNOWN_PROPERTIES: [&str; 5] = ["org.gradle.", "systemProp.", "kotlin.", "android.", "maven."];
/// What goes with a token that is given as the user's name.
const FILLER_PASSWORDS: [&str; 2] = ["", "x-oauth-basic"];
const LABEL_CHARS: usize = 60;
/// Later ones are taken out too, but are not named.
const FINDINGS: usize = 1_000;

/// Gives the placeholder of a value, if that is a bound secret's.
pub type Placeholders<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A secret in a tool's settings.
#[derive(Clone)]
pub struct Finding {
    /// Unique in its file, and fit to name a variable.
    pub name: String,
    /// With its port, where the file says whose it is.
    pub host: Option<String>,
    /// As the tool would send it.
    pub value: String,
    pub is_bound: bool,
}

#[derive(Default)]
pub struct Findings {
    pub secrets: Vec<Finding>,
    /// The keys whose values were taken out because they might be secrets.
    pub unsure: Vec<String>,
    /// The paths that settings name, each after its key in `names::canonical` form.
    pub paths: Vec<(String, String)>,
}

/// Where a value stands in its file.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub section: &'a str,
    pub key: &'a str,
    /// True where the user chooses the keys. Only what looks like a setting passes there.
    pub is_open: bool,
}

pub struct Scrubber<'a> {
    placeholders: Placeholders<'a>,
    pub findings: Findings,
}

impl<'a> Scrubber<'a> {
    pub fn new(placeholders: Placeholders<'a>) -> Self {
        Self { placeholders, findings: Findings::default() }
    }

    /// What commands get for `value`. `None` leaves the setting out.
    pub fn value(&mut self, place: Place<'_>, value: &str) -> Option<String> {
        // Only Realm's own proxy can be reached, and the variables name that.
        let key = self.key(place.key).filter(|key| !names::is_http_proxy(key))?;
        if SWITCHES.iter().any(|switch| value.eq_ignore_ascii_case(switch)) || is_reference(value) {
            return Some(value.into());
        }
        // A version manager's keys are the names of programs, such as `git-secret`.
        if names::is_secret(key) && place.section != "tools" {
            return self.whole_secret(place, value);
        }
        if let Some(placeholder) = (self.placeholders)(value) {
            return Some(placeholder);
        }
        if is_certificate(value) {
            return Some(value.into());
        }
        if place.is_open && !is_plain_setting(key, value) {
            return self.unsure(key);
        }
        let kept = self.words(key, value)?;
        if is_path(&kept) {
            self.findings.paths.push((names::canonical(key), kept.clone()));
        }
        Some(kept)
    }

    /// As `value`, for a program's options. A file that one names may not be there inside, and the program would not start.
    pub fn options(&mut self, name: &str, value: &str) -> Option<String> {
        if value.contains('/') { self.unsure(name) } else { self.words(name, value) }
    }

    /// `None` if the key, and all below it, is to be left out.
    pub fn key<'k>(&mut self, key: &'k str) -> Option<&'k str> {
        if names::lists_proxies(key) {
            return None;
        }
        let has_user_info =
            key.split("//").skip(1).any(|rest| rest.split('/').next().is_some_and(|it| it.contains('@')));
        if has_user_info || has_random_run(key) || key.contains('=') {
            return self.unsure("a key");
        }
        Some(key)
    }

    /// Notes that what is at `label` is left out.
    pub fn unsure<T>(&mut self, label: &str) -> Option<T> {
        let (label, unsure) = (shorten(label, LABEL_CHARS).into_owned(), &mut self.findings.unsure);
        if unsure.len() < FINDINGS && !unsure.contains(&label) {
            unsure.push(label);
        }
        None
    }

    /// Notes a secret, and returns its placeholder if it has one. Without a host, `label` names it.
    pub fn secret(&mut self, host: Option<&str>, label: &str, value: &str) -> Option<String> {
        let placeholder = (self.placeholders)(value).or_else(|| {
            let token = value.strip_prefix("Bearer ")?;
            Some(format!("Bearer {}", (self.placeholders)(token)?))
        });
        let (secrets, stem) = (&mut self.findings.secrets, names::secret_name(host.unwrap_or(label)));
        let earlier = || secrets.iter().filter(|earlier| earlier.name.starts_with(&stem));
        if secrets.len() < FINDINGS && !earlier().any(|earlier| earlier.value == value) {
            let is_taken = earlier().any(|earlier| earlier.name == stem);
            let name = if is_taken { format!("{stem}_{}", earlier().count() + 1) } else { stem };
            let (host, is_bound) = (host.map(String::from), placeholder.is_some());
            secrets.push(Finding { name, host, value: value.into(), is_bound });
        }
        placeholder
    }

    fn whole_secret(&mut self, Place { section, key, .. }: Place<'_>, value: &str) -> Option<String> {
        let host = url::host_in(key).or_else(|| url::host_in(section));
        let label = if section.is_empty() { key } else { section };
        // Yarn encodes this one before it sends it.
        if let Some((user, password)) = value.split_once(':').filter(|_| names::canonical(key).ends_with("authident")) {
            let password = self.secret(host, label, password)?;
            return if has_random_run(user) { self.unsure(key) } else { Some(format!("{user}:{password}")) };
        }
        // npm decodes this one before it sends it.
        let is_encoded = key == "_password" || key.ends_with(":_password");
        match BASE64_STANDARD.decode(value).ok().filter(|_| is_encoded).and_then(|it| String::from_utf8(it).ok()) {
            Some(decoded) => self.secret(host, label, &decoded).map(|placeholder| BASE64_STANDARD.encode(placeholder)),
            None => self.secret(host, label, value),
        }
    }

    /// For a value that is no secret itself, but may have one in it, as a list of URLs or of options may.
    fn words(&mut self, key: &str, value: &str) -> Option<String> {
        let is_separator = |c: char| c.is_whitespace() || ",|'\"".contains(c);
        let mut kept = String::new();
        let mut has_url = false;
        for piece in value.split_inclusive(is_separator) {
            let word = piece.strip_suffix(is_separator).unwrap_or(piece);
            let before_url = word.split("://").next().unwrap_or_default();
            // The second is the rest of a password that has a separator in it.
            let is_doubtful = may_hold_secret(before_url) || (has_url && before_url.contains('@'));
            let scrubbed = match word.contains("://") {
                _ if is_doubtful => None,
                true => self.url(key, word),
                false => Some(word.to_owned()),
            };
            has_url |= word.contains("://");
            let Some(scrubbed) = scrubbed else {
                let is_address = value.split(is_separator).next().is_some_and(|first| first.contains("://"));
                return self.unsure(key).or_else(|| is_address.then(|| format!("https://{REMOVED}.invalid/")));
            };
            kept.extend([&scrubbed, piece.strip_prefix(word).unwrap_or_default()]);
        }
        Some(kept)
    }

    fn url(&mut self, key: &str, text: &str) -> Option<String> {
        let Url { start, user_info, host, path, tail } = Url::parse(text)?;
        let user_info = user_info.and_then(|user_info| self.user_info(start, user_info, host));
        let mut kept = format!("{start}{}{host}", user_info.map(|kept| kept + "@").unwrap_or_default());
        let mut before = "";
        for part in path.split('/').skip(1) {
            // conda has its token after `/t/`.
            let is_doubtful = has_random_run(part) || (before == "t" && !is_reference(part)) || part.contains('=');
            kept.extend(["/", if is_doubtful { self.unsure(key).unwrap_or(REMOVED) } else { part }]);
            before = part;
        }
        if !tail.is_empty() {
            self.unsure::<()>(key);
        }
        Some(kept)
    }

    fn user_info(&mut self, start: &str, user_info: &str, host: &str) -> Option<String> {
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        let is_login_name = start.ends_with("ssh://") && password.is_empty();
        if is_login_name || is_reference(user_info) || (is_reference(password) && !has_random_run(user)) {
            return Some(user_info.into());
        }
        let host = url::host_in(&format!("//{host}")).map(String::from);
        let mut swap = |text| self.secret(host.as_deref(), "url", &percent_decode_str(text).decode_utf8_lossy());
        if FILLER_PASSWORDS.contains(&password) {
            return Some(format!("{}:{password}", swap(user)?));
        }
        let password = swap(password)?;
        let user = if has_random_run(user) { swap(user)? } else { user.into() };
        Some(format!("{user}:{password}"))
    }
}

/// Such as `--token`, `-Dproxy.password=x`, `Bearer` or a random word. A path may have a hash in it.
fn may_hold_secret(word: &str) -> bool {
    let mut pieces = word.rsplit(['=', ':']);
    let last = pieces.next().unwrap_or_default();
    let is_flag = last.starts_with('-') && names::is_secret(last);
    let is_scheme = ["bearer", "basic", "sshpass"].iter().any(|scheme| last.eq_ignore_ascii_case(scheme));
    let is_assigned = pieces.any(|name| !is_path(name) && names::is_secret(name)) && !is_reference(last);
    is_flag || is_scheme || is_assigned || word.split(['=', ':']).any(|piece| has_random_run(piece) && !is_path(piece))
}

/// `${NAME}`, Maven's `${env.NAME}`, or `$SOME_NAME`. A default, as in `${NAME:-value}`, may be a secret.
fn is_reference(text: &str) -> bool {
    let Some(name) = text.strip_prefix('$') else { return false };
    match name.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Some(name) => name
            .trim_end_matches(['?', '-', ':'])
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte)),
        None => name.contains('_') && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_'),
    }
}

fn is_path(text: &str) -> bool {
    ["/", "~/", "${user.home}/", "${HOME}/", "$HOME/"].iter().any(|start| text.starts_with(start))
        && text.matches('/').count() + usize::from(!text.starts_with('/')) > 1
        && !text.contains(['+', '\n'])
}

fn is_certificate(value: &str) -> bool {
    let has_only_certificates = value.matches("-----BEGIN").count() == value.matches("-----BEGIN CERTIFICATE-").count();
    value.starts_with("-----BEGIN CERTIFICATE-")
        && value.trim_end_matches("\\n").trim_end().ends_with("-----")
        && has_only_certificates
}

/// Whether a value under a key of the user's own is safe to judge word by word.
fn is_plain_setting(key: &str, value: &str) -> bool {
    let is_address = value.contains("://") && !names::canonical(key).contains("hook");
    KNOWN_PROPERTIES.iter().any(|start| key.starts_with(start))
        || ["FLAGS", "_OPTS", "_OPTIONS"].iter().any(|end| key.ends_with(end))
        || names::is_user(key)
        || is_address
        || is_path(value)
        || dotenv::is_harmless(key, value)
}
