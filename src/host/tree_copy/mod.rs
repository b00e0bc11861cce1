//! Copies a directory tree with its owners, modes, times, extended attributes, hard links and holes.
//!
//! The source is a tenant's and may be changing, so passes are repeated until one finds nothing to do. The copy then
//! equals the source as it was when that pass began. The target must be Cistern's alone until the copy is done.

mod entry;
mod pass;

use std::{
    io,
    time::{Duration, Instant},
};

use self::pass::{History, Outcome, Pass, is_race};
use super::dir::Dir;
use crate::work::stop::Stop;

/// The pauses between passes. Each outlasts one tick of the clock with which the server stamps files.
const PAUSE: Duration = Duration::from_millis(200);
const PAUSE_FOR_COARSE_TIMES: Duration = Duration::from_millis(2100);
/// The copy gives up after at least this many passes, and at least this long after the bulk of the source was copied.
const MIN_PASSES: u32 = 8;
const MIN_RETRY_TIME: Duration = Duration::from_secs(15);
/// With `Consistency::Preferred`, the passes that wait for the source to stop changing.
const PASSES_BEFORE_FORCING: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consistency {
    /// The source is a snapshot, so one pass is enough.
    Given,
    Required,
    /// Files that keep changing are copied as they are found.
    Preferred,
}

/// Copies the source into `target`. Returns false if the source never stopped changing; the target is then useless.
///
/// `open_source` is called for each pass, and must give a view with nothing cached. `links` is an empty directory
/// beside `target`, which gets one name for each file with several hard links.
pub fn copy_in_passes(
    mut open_source: impl FnMut() -> io::Result<Dir>,
    target: &Dir,
    links: &Dir,
    consistency: Consistency,
    stop: &Stop,
) -> io::Result<bool> {
    let (mut history, mut bulk_copied_at, mut passes) = (History::default(), Instant::now(), 0);
    loop {
        stop.check()?;
        let is_forced = match consistency {
            Consistency::Given => true,
            Consistency::Required => false,
            Consistency::Preferred => passes >= PASSES_BEFORE_FORCING,
        };
        let source = open_source()?;
        let outcome = match Pass::new(&mut history, target.child(".")?, links, is_forced, stop).run(&source) {
            Ok(outcome) if is_forced || outcome == Outcome::Settled => return Ok(true),
            Err(error) if consistency != Consistency::Given && is_race(&error) => Outcome::Changed,
            outcome => outcome?,
        };
        passes += 1;
        // The first pass only takes stamps, and the second copies.
        if passes <= 2 {
            bulk_copied_at = Instant::now();
        }
        if outcome == Outcome::Changed {
            if passes >= MIN_PASSES && bulk_copied_at.elapsed() >= MIN_RETRY_TIME {
                return Ok(false);
            }
            std::thread::sleep(if history.has_coarse_times { PAUSE_FOR_COARSE_TIMES } else { PAUSE });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, process::Command};

    use super::*;

    fn shell(directory: &Path, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(directory).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs one script in the source before each pass, and compares the trees at the end. Returns the passes made.
    fn copy_while(consistency: Consistency, scripts: &[&str]) -> usize {
        let base = tempfile::tempdir().unwrap();
        shell(base.path(), "mkdir source target links");
        let (open, mut passes) = (|name| Dir::open(&base.path().join(name)), 0);
        let source = || {
            shell(&base.path().join("source"), scripts.get(passes).unwrap_or(&""));
            passes += 1;
            open("source")
        };
        let (target, links) = (open("target").unwrap(), open("links").unwrap());
        assert!(copy_in_passes(source, &target, &links, consistency, &Stop::when(|| false)).unwrap());
        shell(base.path(), "rm -r links");
        let list = "find . -printf '%p %y %m %n %T@ %l\\n' | sort; grep -r . | sort";
        assert_eq!(shell(&base.path().join("target"), list), shell(&base.path().join("source"), list));
        passes
    }

    const TREE: &str = "mkdir -p a/b c d; echo 1 >a/b/f; echo 2 >c/f; echo 3 >e; ln e d/twin; ln -s e link; echo 4 >g";

    #[test]
    fn a_still_tree_is_looked_at_copied_and_checked_and_a_snapshot_only_copied() {
        assert_eq!(copy_while(Consistency::Required, &[TREE]), 3);
        assert_eq!(copy_while(Consistency::Given, &[TREE]), 1);
    }

    #[test]
    fn every_kind_of_change_after_the_copy_reaches_the_target() {
        let same_size_and_time = "touch -r g ../time; echo 5 >g; touch -r ../time g";
        let changes = "echo 6 >>e; rm link; mkdir link; rm -r c; echo 7 >c; mv a/b d/b; chmod 750 a";
        copy_while(Consistency::Required, &[TREE, "", same_size_and_time, "", changes]);
    }

    #[test]
    fn a_directory_that_leaves_and_comes_back_unchanged_is_copied_again() {
        copy_while(Consistency::Required, &[TREE, "", "mv a ../away", "", "mv ../away a"]);
    }

    #[test]
    fn a_busy_tree_is_copied_as_it_is_found_only_where_that_is_allowed() {
        let scripts = [&[TREE][..], &["echo more >>g"; 5]].concat();
        assert_eq!(copy_while(Consistency::Preferred, &scripts), 5);
        assert_eq!(copy_while(Consistency::Required, &scripts), 8);
    }
}
