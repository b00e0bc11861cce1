//! Mount options, split and validated once, and kept as text.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    error::{ModelError, Result},
    id::digest,
};

/// CSI's limit on mount flags, and the most that `mount(2)` can carry.
const MAX_BYTES: usize = 4096;

/// Options that would make the call something other than one mount of the volume.
const FORBIDDEN: [&str; 15] = [
    "bg",
    "bind",
    "loop",
    "move",
    "private",
    "rbind",
    "remount",
    "rprivate",
    "rshared",
    "rslave",
    "runbindable",
    "shared",
    "slave",
    "sloppy",
    "unbindable",
];

/// Mount options, one to an entry. Values may be sensitive, so logs and messages show only the names.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct MountOptions(Vec<String>);

impl MountOptions {
    /// Parses CSI's mount flags, each of which may be a comma-separated list. Commas inside double
    /// quotes belong to the value.
    pub fn parse(flags: &[impl AsRef<str>]) -> Result<Self> {
        let invalid = |problem: &str| ModelError::invalid("mount options", problem);
        if flags.iter().map(|flag| flag.as_ref().len() + 1).sum::<usize>() > MAX_BYTES {
            return Err(invalid("they are longer than 4 KiB"));
        }
        let mut options = Vec::new();
        for flag in flags.iter().map(AsRef::as_ref) {
            if flag.contains(char::is_control) {
                return Err(invalid("one holds a control character"));
            }
            if flag.matches('"').count() % 2 != 0 {
                return Err(invalid("one has a quote that is not closed"));
            }
            let mut quoted = false;
            let parts = flag.split(|c| {
                quoted ^= c == '"';
                c == ',' && !quoted
            });
            options.extend(parts.map(str::trim).filter(|part| !part.is_empty()).map(String::from));
        }
        match options.iter().find(|option| FORBIDDEN.contains(&name_of(option))) {
            Some(option) => Err(invalid(&format!("{} cannot be used on a volume; remove it", name_of(option)))),
            None => Ok(Self(options)),
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, name: &str) -> bool {
        self.iter().any(|option| name_of(option) == name)
    }

    /// The SELinux context, without its quotes.
    pub fn context(&self) -> Option<&str> {
        self.iter().rev().find_map(|option| option.strip_prefix("context=")).map(|context| context.trim_matches('"'))
    }

    pub fn read_only(&self) -> bool {
        self.iter().rfind(|option| matches!(*option, "ro" | "rw")) == Some("ro")
    }

    pub fn read_only_if(self, read_only: bool) -> Self {
        if read_only { self.without(&["ro", "rw"]).with_default("ro") } else { self }
    }

    /// Adds `option` unless one of that name is there.
    pub fn with_default(mut self, option: &str) -> Self {
        if !self.has(name_of(option)) {
            self.0.push(option.into());
        }
        self
    }

    /// Appends the options of a comma-separated list.
    pub fn with_list(self, list: &str) -> Result<Self> {
        Self::parse(&[&self.joined(), list])
    }

    pub fn without(self, names: &[&str]) -> Self {
        self.only(|name| !names.contains(&name))
    }

    pub fn only(mut self, has_wanted_name: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|option| has_wanted_name(name_of(option)));
        self
    }

    pub fn joined(&self) -> String {
        self.0.join(",")
    }

    /// A hash that tells two sets of options apart without revealing their values.
    pub fn fingerprint(&self) -> String {
        digest(&[&self.joined()])
    }
}

fn name_of(option: &str) -> &str {
    option.split_once('=').map_or(option, |(name, _)| name)
}

impl fmt::Display for MountOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.iter().map(name_of).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Debug for MountOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_quoted_comma_does_not_split() {
        let options = MountOptions::parse(&["noatime, nosuid", r#"context="u:r:t:s0:c1,c2",ro"#]).unwrap();
        assert_eq!(options.0, ["noatime", "nosuid", r#"context="u:r:t:s0:c1,c2""#, "ro"]);
    }

    #[test]
    fn the_last_of_ro_and_rw_wins_unless_read_only_is_forced() {
        let options = MountOptions::parse(&["ro", "rw"]).unwrap();
        assert!(!options.read_only());
        assert!(options.read_only_if(true).read_only());
    }

    #[test]
    fn values_are_never_shown() {
        let options = MountOptions::parse(&["password=hunter2"]).unwrap();
        assert_eq!(format!("{options} {options:?}"), "[password] [password]");
    }

    #[test]
    fn malformed_and_dangerous_options_are_refused() {
        for flag in ["ro,bind", "remount", "context=\"a", "a\nb", "a\0", &"x".repeat(4096)] {
            assert!(MountOptions::parse(&[flag]).is_err(), "{flag}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn joining_and_splitting_again_changes_nothing(flags in prop::collection::vec("[a-c=, \"]{0,12}", 0..4)) {
            if let Ok(options) = MountOptions::parse(&flags) {
                prop_assert_eq!(MountOptions::parse(&[options.joined()]).unwrap().0, options.0);
            }
        }
    }
}
