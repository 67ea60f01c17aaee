//! A container image that is named by its digest.

use serde::{Deserialize, Serialize};

/// `name@sha256:…`. It is never taken for a flag, a file or another transport.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PinnedImage(String);

impl TryFrom<String> for PinnedImage {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (name, digest) = text.split_once("@sha256:").ok_or(
            "`image` must end in `@sha256:` and a digest, since a tag can be moved; `podman images --digests` lists them",
        )?;
        if digest.len() != 64 || !digest.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f')) {
            return Err("the digest in `image` must be 64 hexadecimal digits in lower case");
        }
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.bytes().all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c))
        };
        // A colon comes only before a registry's port or a tag.
        let (registry, rest) = name.split_once('/').unwrap_or(("", name));
        let has_port = registry.split_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok());
        let has_tag = rest.split_once(':').is_none_or(|(_, tag)| is_word(tag));
        match has_port && has_tag && name.split(['/', ':']).all(is_word) {
            true => Ok(Self(text)),
            false => Err("`image` must start with an image's name, such as `registry.example/team/dev`"),
        }
    }
}

impl PinnedImage {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0.split_once('@').unwrap_or_default().0
    }

    pub fn digest(&self) -> &str {
        self.0.split_once('@').unwrap_or_default().1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_with_a_whole_digest_is_an_image() {
        let pinned = |name: &str| PinnedImage::try_from(format!("{name}@sha256:{}", "a".repeat(64)));
        for name in ["debian", "localhost/dev", "r.example:5000/team/dev:1.2"] {
            assert_eq!(pinned(name).unwrap().name(), name);
        }
        for name in ["", "--privileged", "./dev", "/dev", "oci-archive:/tmp/x", "dir:tmp/x", "docker://dev", "a b"] {
            assert!(pinned(name).is_err(), "{name}");
        }
        for text in ["debian:12", "debian@sha256:abc"] {
            assert!(PinnedImage::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
