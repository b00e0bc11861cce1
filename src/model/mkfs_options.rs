//! The options that a class gives to mkfs.

use super::error::{ModelError, Result};

pub const MKFS_OPTIONS: &str = "mkfsOptions";
/// They are kept in the label, and an LV's tag is short.
const MAX_BYTES: usize = 256;

/// Returns the options with single spaces between them. No path passes, since mkfs would overwrite what that names.
pub fn parse(text: &str) -> Result<String> {
    let options = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_plain = |character: char| character.is_ascii_alphanumeric() || " -_=,.:^+".contains(character);
    let problem = if options.len() > MAX_BYTES {
        format!("they are longer than {MAX_BYTES} bytes")
    } else if let Some(character) = options.chars().find(|character| !is_plain(*character)) {
        format!("they hold {character:?}; quotes and paths are not taken")
    } else if !options.starts_with('-') {
        "they must start with an option, as in \"-i 8192\"".into()
    } else {
        return Ok(options);
    };
    Err(ModelError::invalid(MKFS_OPTIONS, problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_words_and_never_a_path() {
        assert_eq!(parse(" -O ^has_journal\n\t-i  8192\n").unwrap(), "-O ^has_journal -i 8192");
        for (text, words) in [("-l logdev=/dev/sdb", "'/'"), ("-L 'a b'", "quotes"), ("sdb", "start with")] {
            assert!(parse(text).unwrap_err().to_string().contains(words), "{text}");
        }
        assert!(parse(&"-q ".repeat(100)).is_err());
    }
}
