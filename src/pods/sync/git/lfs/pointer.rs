//! The small file that stands for an LFS file in a commit.

use std::io;

const VERSIONS: [&str; 3] =
    ["https://git-lfs.github.com/spec/v1", "https://hawser.github.com/spec/v1", "http://git-media.io/v/2"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Pointer {
    /// The file's SHA-256.
    pub oid: String,
    pub size: u64,
}

impl Pointer {
    pub const MAX_BYTES: u64 = 1024;

    /// Returns `None` for a file that was committed with its real contents.
    pub fn parse(contents: &[u8]) -> io::Result<Option<Self>> {
        let text = String::from_utf8_lossy(contents);
        let fields: Vec<(&str, &str)> = text.lines().filter_map(|line| line.trim().split_once(' ')).collect();
        if !matches!(fields.first(), Some(("version", version)) if VERSIONS.contains(version)) {
            return Ok(None);
        }
        if fields.iter().any(|(key, _)| key.starts_with("ext-")) {
            return Err(io::Error::other("its LFS pointer needs an extension, which is a program of its author's"));
        }
        let field = |name| fields.iter().find(|(key, _)| *key == name).map(|(_, value)| *value);
        let is_hash = |oid: &&str| oid.len() == 64 && oid.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let oid = field("oid").and_then(|oid| oid.strip_prefix("sha256:")).filter(is_hash);
        match (oid, field("size").and_then(|size| size.parse().ok())) {
            (Some(oid), Some(size)) => Ok(Some(Self { oid: oid.into(), size })),
            _ => Err(io::Error::other("its LFS pointer lacks a SHA-256 or a size")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_that_cannot_be_followed_is_an_error_and_not_a_file() {
        let (oid, parse) =
            ("a".repeat(64), |rest: &str| Pointer::parse(format!("version {}\r\n{rest}", VERSIONS[0]).as_bytes()));
        assert_eq!(parse(&format!("oid sha256:{oid}\nsize 3\n")).unwrap(), Some(Pointer { oid: oid.clone(), size: 3 }));
        assert!(parse("oid sha256:../../name\nsize 3\n").is_err());
        assert!(parse(&format!("ext-0-crypt sha256:{oid}\noid sha256:{oid}\nsize 3\n")).is_err());
        assert_eq!(Pointer::parse(b"version 2\n").unwrap(), None);
    }
}
