//! `methods` and `paths`: which HTTP requests a host may be sent.

use crate::protocol::text::shorten;
use globset::{GlobBuilder, GlobMatcher};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

/// A list that is absent allows anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestLimits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub methods: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paths: Option<Vec<String>>,
}

impl RequestLimits {
    pub fn is_unlimited(&self) -> bool {
        self.methods.is_none() && self.paths.is_none()
    }

    pub fn check(&self) -> Result<(), String> {
        self.paths.iter().flatten().try_for_each(|pattern| compile(pattern).map(drop))
    }

    /// A pattern that `check` refuses matches nothing.
    pub fn matcher(&self) -> RequestMatcher {
        RequestMatcher {
            methods: self.methods.as_ref().map(|methods| methods.iter().map(|name| name.to_uppercase()).collect()),
            paths: self.paths.as_ref().map(|paths| paths.iter().filter_map(|pattern| compile(pattern).ok()).collect()),
        }
    }
}

fn compile(pattern: &str) -> Result<GlobMatcher, String> {
    let fault = |why: &dyn std::fmt::Display| format!("`paths`: `{}` {why}", shorten(pattern, 100));
    if !pattern.starts_with('/') && !pattern.starts_with("**") {
        return Err(fault(&"does not start with `/`"));
    }
    let glob = GlobBuilder::new(&decoded(pattern)).literal_separator(true).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|error| fault(&format_args!("is no glob: {}", error.kind())))
}

pub struct RequestMatcher {
    methods: Option<Vec<String>>,
    paths: Option<Vec<GlobMatcher>>,
}

impl RequestMatcher {
    pub fn limits_anything(&self) -> bool {
        self.methods.is_some() || self.limits_paths()
    }

    pub fn limits_paths(&self) -> bool {
        self.paths.is_some()
    }

    /// `methods` are the request's own and any that a header asks for in its place. `path` is `normalised`.
    pub fn matches(&self, methods: &[&str], path: &str) -> bool {
        let has_method = |allowed: &Vec<String>| methods.iter().all(|method| allowed.iter().any(|one| one == method));
        let has_path = |globs: &Vec<GlobMatcher>| {
            let fits = |reading: &String| globs.iter().any(|glob| glob.is_match(reading));
            fits(&decoded(path)) && laxest_reading(path).as_ref().is_some_and(fits)
        };
        self.methods.as_ref().is_none_or(has_method) && self.paths.as_ref().is_none_or(has_path)
    }
}

/// `path` with no empty segment, and with each `.` and `..` applied, however it is spelt.
pub fn normalised(path: &str) -> String {
    let (mut kept, mut is_folder) = (Vec::new(), false);
    for segment in path.split('/') {
        is_folder = true;
        match &*decoded(segment) {
            "" | "." => {}
            ".." => drop(kept.pop()),
            _ => {
                kept.push(segment);
                is_folder = false;
            }
        }
    }
    kept.extend(is_folder.then_some(""));
    format!("/{}", kept.join("/"))
}

/// Where `path` leads on a server that decodes twice, takes a backslash for a slash, and drops `;parameters`. `None` if
/// that brings out a `..`, since servers that do only some of this would each resolve it to another place.
fn laxest_reading(path: &str) -> Option<String> {
    let path = decoded(&decoded(path)).replace('\\', "/");
    let segments: Vec<&str> =
        path.split('/').filter_map(|segment| segment.split([';', '\0', '?', '#']).next()).collect();
    (!segments.iter().any(|segment| segment.trim() == "..")).then(|| normalised(&segments.join("/")))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(pattern: &str, path: &str) -> bool {
        RequestLimits { methods: None, paths: Some(vec![pattern.into()]) }
            .matcher()
            .matches(&["GET"], &normalised(path))
    }

    #[test]
    fn every_spelling_of_a_path_is_judged_as_that_path() {
        for path in ["/v1/a", "/v1//a/", "/x/../v1/a", "/%76%31/a", "/v1/@scope%2fname", "/v1/a;v=1"] {
            assert!(allows("/v1/**", path), "{path}");
        }
        for path in [
            "/v2",
            "/v1/../x",
            "/v1/%2e%2E/x",
            "/v1/..%2fx",
            "/v1/..%5cx",
            "/v1/..;/x",
            "/v1/%252e%252e/x",
            "/V1/a",
            "/v1/a%5cb%5cc/..%2f..%2fx",
        ] {
            assert!(!allows("/v1/**", path), "{path}");
        }
        assert!(allows("/v1/*", "/v1/a") && !allows("/v1/*", "/v1/a/b") && !allows("/v1/*", "/v1/a%2Fb"));
    }
}
