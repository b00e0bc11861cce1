//! How versions follow each other in the target directory.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::{http::archive, servers::Server, support::Site};

/// Version `n` has the files `a` and `b` with that number in them, and one that no other version has.
fn versions(site: &Site, count: usize) -> Server {
    site.sh(&format!("for n in $(seq {count}); do echo $n | tee a b >only-$n; tar -cf www/$n a b only-$n; done"));
    Server::web(site, false)
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_reader_sees_a_whole_old_tree_or_a_whole_new_one() {
    let site = Site::new();
    let (server, done) = (versions(&site, 12), AtomicBool::new(false));
    site.publishes(&archive(&server, "1"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for n in 2..=12 {
                assert!(site.command(&archive(&server, &n.to_string()), &[]).output().is_ok());
            }
            done.store(true, Ordering::SeqCst);
        });
        while !done.load(Ordering::SeqCst) {
            let tree = fs::canonicalize(site.path("the volume/..data")).unwrap();
            assert_eq!(fs::read(tree.join("a")).unwrap(), fs::read(tree.join("b")).unwrap());
        }
    });
    assert_eq!(
        site.sh("cd 'the volume'; for name in *; do readlink $name; done | xargs"),
        "..data/a ..data/b ..data/only-12"
    );
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn an_old_tree_stays_for_a_while_and_nothing_else_is_ever_removed() {
    let site = Site::new();
    let server = versions(&site, 3);
    site.sh("mkdir -p 'the volume'/{lost+found,..tree-mine}; echo mine >'the volume/only-3'");
    site.publishes(&archive(&server, "1"));
    let old = site.sh("readlink 'the volume/..data'");
    site.publishes(&archive(&server, "2"));
    site.finds_no_change(&archive(&server, "2"));
    assert_eq!(site.sh(&format!("cat 'the volume/{old}/a'")), "1");

    site.sh(&format!("cd 'the volume/..cistern'; jq '.replacedAt -= 300' {old}.json >aged; mv aged {old}.json"));
    site.refuses(&archive(&server, "3"), &[], "no sync put it there");
    site.sh(&format!(
        "cd 'the volume'; [[ ! -e {old} && ! -e ..cistern/{old}.json && -d lost+found && -d ..tree-mine ]]"
    ));
    assert_eq!(site.files(), "a=2 b=2 only-2=2 only-3=mine");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_tree_that_was_deleted_or_damaged_is_fetched_again() {
    let site = Site::new();
    let server = versions(&site, 1);
    for damage in [":", "rm -r $(readlink ..data)", "rm ..data/a", "echo 9 >b", "rm ..data", "rm -r ..cistern"] {
        site.sh(&format!("mkdir -p 'the volume'; cd 'the volume'; {damage}"));
        site.publishes(&archive(&server, "1"));
        assert_eq!(site.files(), "a=1 b=1 only-1=1", "{damage}");
    }
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn two_syncs_never_share_a_directory() {
    let site = Site::new();
    let server = versions(&site, 2);
    site.publishes(&archive(&server, "1"));
    let lock = fs::File::open(site.path("the volume/..cistern/lock")).unwrap();
    lock.lock().unwrap();
    site.refuses(&archive(&server, "2"), &[], "another sync is running");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_sync_that_is_killed_at_any_step_leaves_a_whole_tree_and_the_next_one_finishes() {
    let site = Site::new();
    let server = versions(&site, 2);
    for step in 1.. {
        site.sh("rm -rf 'the volume'");
        site.publishes(&archive(&server, "1"));
        let sync = site.command(&archive(&server, "2"), &[]);
        let mut armed = std::process::Command::new("sh");
        armed
            .args(["-c", &format!(r#"printf "$$ {step}" >countdown; exec "$@""#), "sh"])
            .arg(sync.get_program())
            .args(sync.get_args());
        if armed.env("CISTERN_CRASH_COUNTDOWN", "countdown").current_dir(&site.home).output().unwrap().status.success()
        {
            return assert!(step > 3, "it has too few crash points");
        }
        assert!(["1 1", "2 2"].contains(&site.sh("cd 'the volume'; cat a b | xargs").as_str()));
        assert!(site.command(&archive(&server, "2"), &[]).output().unwrap().status.success());
        assert_eq!(site.sh("ls 'the volume' | xargs; cat 'the volume/a'"), "a b only-2\n2");
    }
}
