//! A tree: one directory's entries, in the JSON that restic's Go types give.

use std::{fmt::Write, io};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::id::Id;

/// The years 1 to 9999, which Go can read.
const SECONDS: (i64, i64) = (-62_135_596_800, 253_402_207_199);
/// The bits for set-user-id, set-group-id and sticky, in Unix and in Go.
const SPECIAL_BITS: [(u32, u32); 3] = [(0o4000, 1 << 23), (0o2000, 1 << 22), (0o1000, 1 << 20)];

#[derive(Default, Serialize, Deserialize)]
pub struct Tree {
    pub nodes: Vec<Node>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: Name,
    #[serde(rename = "type")]
    pub kind: NodeKind,
    mode: u32,
    pub mtime: Time,
    atime: Time,
    ctime: Time,
    pub uid: u32,
    pub gid: u32,
    /// Set only for a file that has several names, which all have the same number.
    #[serde(skip_serializing_if = "is_zero")]
    pub inode: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub links: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub size: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub device: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    linktarget: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    linktarget_raw: Option<Binary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extended_attributes: Vec<Attribute>,
    /// restic wants a list for every file, and none for anything else.
    pub content: Option<Vec<Id>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subtree: Option<Id>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeKind {
    #[default]
    File,
    Dir,
    Symlink,
    Dev,
    Chardev,
    Fifo,
    Socket,
    #[serde(other)]
    Irregular,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Attribute {
    pub name: String,
    pub value: Option<Binary>,
}

/// Bytes, stored in base64.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Binary(pub Vec<u8>);

/// A file's name, stored with the escapes of a Go string.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Name(pub Vec<u8>);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Time(pub Timestamp);

impl Tree {
    pub(super) fn encode(mut self) -> io::Result<Vec<u8>> {
        self.nodes.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let mut json = serde_json::to_vec(&self)?;
        json.push(b'\n');
        Ok(json)
    }

    pub fn child(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name.0 == name.as_bytes())
    }
}

impl Node {
    /// `permissions` are the low twelve bits of a Unix mode.
    pub fn new(name: &[u8], kind: NodeKind, permissions: u32, time: Time) -> Self {
        let type_bits = match kind {
            NodeKind::File | NodeKind::Irregular => 0,
            NodeKind::Dir => 1 << 31,
            NodeKind::Symlink => 1 << 27,
            NodeKind::Dev => 1 << 26,
            NodeKind::Chardev => 1 << 26 | 1 << 21,
            NodeKind::Fifo => 1 << 25,
            NodeKind::Socket => 1 << 24,
        };
        let special: u32 = SPECIAL_BITS.iter().filter(|(unix, _)| permissions & unix != 0).map(|(_, go)| go).sum();
        let (mode, content) = (type_bits | special | permissions & 0o777, (kind == NodeKind::File).then(Vec::new));
        Self { name: Name(name.into()), kind, mode, mtime: time, atime: time, ctime: time, content, ..Self::default() }
    }

    /// A file of root's from 1970, so that the same contents always give the same tree.
    pub fn file(name: &str, size: u64, content: Vec<Id>) -> Self {
        Self { size, content: Some(content), ..Self::new(name.as_bytes(), NodeKind::File, 0o600, Time::default()) }
    }

    /// Like `file`.
    pub fn directory(name: &str, subtree: Id) -> Self {
        Self { subtree: Some(subtree), ..Self::new(name.as_bytes(), NodeKind::Dir, 0o700, Time::default()) }
    }

    pub fn permissions(&self) -> u32 {
        let special: u32 = SPECIAL_BITS.iter().filter(|(_, go)| self.mode & go != 0).map(|(unix, _)| unix).sum();
        special | self.mode & 0o777
    }

    pub fn chunks(&self) -> &[Id] {
        self.content.as_deref().unwrap_or_default()
    }

    pub fn link_target(&self) -> &[u8] {
        self.linktarget_raw.as_ref().map_or(self.linktarget.as_bytes(), |raw| &raw.0)
    }

    pub fn set_link_target(&mut self, target: &[u8]) {
        self.linktarget = String::from_utf8_lossy(target).into();
        self.linktarget_raw = (self.linktarget.as_bytes() != target).then(|| Binary(target.into()));
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Time {
    pub fn now() -> Self {
        Self(Timestamp::now())
    }

    pub fn unix(seconds: i64, nanoseconds: i64) -> Self {
        Self(
            Timestamp::new(seconds.clamp(SECONDS.0, SECONDS.1), nanoseconds.try_into().unwrap_or(0))
                .unwrap_or_default(),
        )
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        time.0.to_string()
    }
}

impl TryFrom<String> for Time {
    type Error = k8s_openapi::jiff::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl From<Binary> for String {
    fn from(bytes: Binary) -> Self {
        BASE64.encode(bytes.0)
    }
}

impl TryFrom<String> for Binary {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64.decode(text).map(Self)
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        let mut text = Self::new();
        for part in name.0.utf8_chunks() {
            for c in part.valid().chars() {
                let _ = match c {
                    '"' | '\\' => write!(text, "\\{c}"),
                    _ if c.is_ascii_control() => write!(text, "\\x{:02x}", u32::from(c)),
                    _ => text.write_char(c),
                };
            }
            let _ = part.invalid().iter().try_for_each(|byte| write!(text, "\\x{byte:02x}"));
        }
        text
    }
}

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        unescape(&text).map(Self).ok_or("a name has an unknown escape")
    }
}

fn unescape(mut text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some((plain, escape)) = text.split_once('\\') {
        bytes.extend(plain.bytes());
        let (letter, rest) = escape.split_at_checked(1)?;
        let digits = match letter {
            "x" => 2,
            "u" => 4,
            "U" => 8,
            _ => 0,
        };
        let (number, rest) = rest.split_at_checked(digits)?;
        match letter {
            "x" => bytes.push(u8::from_str_radix(number, 16).ok()?),
            "u" | "U" => bytes.extend(char::from_u32(u32::from_str_radix(number, 16).ok()?)?.to_string().bytes()),
            _ => bytes.push(b"\x07\x08\t\n\x0b\x0c\r\"\\"["abtnvfr\"\\".find(letter)?]),
        }
        text = rest;
    }
    bytes.extend(text.bytes());
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_mode_link_and_time_comes_back() {
        let mut random = fastrand::Rng::with_seed(21);
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..random.usize(1..9)).map(|_| random.u8(1..)).collect();
            let (mode, time) = (random.u32(..0o10000), Time::unix(random.i64(-1 << 33..1 << 33), 5));
            let mut node = Node::new(&bytes, NodeKind::Symlink, mode, time);
            node.set_link_target(&bytes);
            let tree: Tree = serde_json::from_slice(&Tree { nodes: vec![node] }.encode().unwrap()).unwrap();
            let node = &tree.nodes[0];
            assert_eq!((&node.name.0, node.link_target()), (&bytes, &bytes[..]));
            assert_eq!((node.permissions(), node.mtime.0), (mode, time.0));
        }
    }

    #[test]
    fn what_go_writes_is_read_and_what_it_cannot_read_is_not_written() {
        assert_eq!(unescape(r#"a\n\"\u00a0\U0001f600\xff\\"#).unwrap(), b"a\n\"\xc2\xa0\xf0\x9f\x98\x80\xff\\");
        assert!([r"\", r"\q", r"\x1", r"\ud800", r"\é"].iter().all(|text| unescape(text).is_none()));
        assert_eq!(String::from(Time::unix(i64::MIN, 0)), "0001-01-01T00:00:00Z");
        assert!(String::from(Time::unix(i64::MAX, 0)).starts_with("9999-"));
    }
}
