//! The names that the binary answers to, and completion.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::{Command, CommandFactory, FromArgMatches};
use clap_complete::Shell;

use super::{args::Cli, console::say};

/// Parses the command line. Returns `None` if kubectl has only asked for completions, which are then printed.
pub fn parse() -> Result<Option<Cli>> {
    let program = std::env::args_os().next().map(PathBuf::from);
    let command = match program.as_deref().and_then(Path::file_name).and_then(|name| name.to_str()) {
        Some("kubectl-cistern") => Cli::command().bin_name("kubectl cistern"),
        Some("kubectl_complete-cistern") => {
            let words: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
            // The last line tells kubectl not to offer files.
            return candidates(&words).iter().try_for_each(say).and_then(|()| say(":4")).map(|()| None);
        }
        _ => Cli::command(),
    };
    Ok(Some(Cli::from_arg_matches(&command.get_matches())?))
}

pub fn print_completion(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "cistern", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// Returns the completions of the last of `words`, which may be empty.
fn candidates(words: &[String]) -> Vec<String> {
    let mut root = Cli::command();
    root.build();
    let (typed, before) = words.split_last().map_or(("", words), |(typed, before)| (typed.as_str(), before));
    let chosen = before.iter().find_map(|word| root.find_subcommand(word));
    let flags = chosen.unwrap_or(&root).get_arguments();
    let is_named = |long: Option<&str>, short: Option<char>| {
        let names = [long.map(|long| format!("--{long}")), short.map(|short| format!("-{short}"))];
        before.last().is_some_and(|last| names.contains(&Some(last.clone())))
    };
    let awaited = chosen.unwrap_or(&root).get_arguments().find(|flag| is_named(flag.get_long(), flag.get_short()));
    let mut all: Vec<String> = match awaited.filter(|flag| flag.get_action().takes_values()) {
        Some(flag) => flag.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
        None if typed.starts_with('-') => flags.filter_map(|flag| Some(format!("--{}", flag.get_long()?))).collect(),
        None if chosen.is_some() => Vec::new(),
        None => {
            root.get_subcommands().filter(|sub| !sub.is_hide_set()).map(Command::get_name).map(String::from).collect()
        }
    };
    all.retain(|word| word.starts_with(typed));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_flags_and_their_values_are_completed() {
        for (line, expected) in [
            ("s", "snapshots shares standalone sync"),
            ("-n a volumes --o", "--output"),
            ("pools -o ", "wide json yaml"),
            ("move ", ""),
        ] {
            assert_eq!(candidates(&line.split(' ').map(String::from).collect::<Vec<_>>()).join(" "), expected);
        }
    }
}
