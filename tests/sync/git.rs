//! git over HTTPS, plain files and SSH.

use serde_json::json;

use crate::{
    servers::Server,
    support::{PASSWORD, Site},
};

/// Returns the commit.
fn commit(site: &Site, changes: &str) -> String {
    site.sh(&format!(
        "git init -q -b main clone; git init -q --bare -b main www/site.git; cd clone; {changes}
         git add -A; git -c user.name=test -c user.email=test@example.invalid commit -qm change
         git push -qf --tags ../www/site.git HEAD; git -C ../www/site.git update-server-info; git rev-parse HEAD"
    ))
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn over_https_each_commit_brings_only_what_it_changed() {
    let site = Site::new();
    let server = Server::web(&site, true);
    let first = commit(
        &site,
        "head -c 1M /dev/urandom >big; echo 1 >a; echo x >gone; echo '$Format:%H$' >subst; chmod +x a; ln -s a link
         printf '%s\n' 'a export-ignore' 'subst export-subst' '.gitattributes eol=crlf' >.gitattributes",
    );
    let url = format!("https://localhost:{}/git/site.git", server.port);
    let source =
        json!({"git": {"url": url, "user": "me", "password": PASSWORD, "caCertificate": site.sh("cat ca.crt")}});
    assert_eq!(site.publishes(&source), format!("published {first}\n"));
    let same_as_clone = "diff -r --no-dereference -x .git clone 'the volume/..data/'; [[ -x 'the volume/a' && ! -e 'the volume/..data/.git' ]]";
    site.sh(same_as_clone);
    assert!(server.sent(&site) > 1 << 20);
    site.finds_no_change(&source);
    assert!(server.sent(&site) < 5_000);

    for changes in ["echo 2 >a; rm gone", "git reset -q --soft HEAD~; echo rewritten >a"] {
        let next = commit(&site, changes);
        assert_eq!(site.publishes(&source), format!("published {next}\n"));
        site.sh(same_as_clone);
        assert!(server.sent(&site) < 10_000);
    }

    let with = |key: &str, value: serde_json::Value| {
        let mut changed = source.clone();
        changed["git"][key] = value;
        changed
    };
    site.refuses(&with("caCertificate", json!(null)), &[], "certificate");
    site.refuses(&with("password", json!("hunter2")), &[], "does not accept those given");
    site.refuses(&with("branch", json!("absent")), &[], "no branch or tag \"absent\"");
    site.refuses(&with("url", json!(url.replace("/git/", "/moved/git/"))), &[], "give the final URL");
    commit(&site, "echo 4 >a");
    site.refuses(&source, &["--max-size", "100Ki"], "larger than 100Ki");
    // With the big file in the cache, the fetch is small and it is the export that runs into the limits.
    site.publishes(&source);
    commit(&site, "echo 5 >a");
    site.refuses(&source, &["--max-size", "1", "--max-entries", "1"], "over the limits");
    site.publishes(&source);
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_branch_or_a_tag_can_be_followed_even_on_a_server_of_plain_files() {
    let site = Site::new();
    let server = Server::web(&site, false);
    let tagged = commit(&site, "echo 1 >a");
    commit(&site, "git -c user.name=test -c user.email=test@example.invalid tag -am one v1; echo 2 >a");
    commit(&site, "git checkout -qb team/next; echo 3 >a");
    let source =
        |branch| json!({"git": {"url": format!("http://127.0.0.1:{}/site.git", server.port), "branch": branch}});
    assert_eq!(site.publishes(&source("v1")), format!("published {tagged}\n"));
    site.finds_no_change(&source("v1"));
    for (branch, files) in [("team/next", "a=3"), ("main", "a=2")] {
        site.publishes(&source(branch));
        assert_eq!(site.files(), files);
    }
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn over_ssh_the_key_and_the_host_are_checked() {
    let site = Site::new();
    let server = Server::ssh(&site, None);
    commit(&site, "echo 1 >a");
    site.sh("chown -R 1000 www");
    let url = format!("ssh://tenant@127.0.0.1:{}{}", server.port, site.path("www/site.git"));
    let source = |known: String| json!({"git": {"url": url, "privateKey": site.sh("cat key"), "knownHosts": known}});
    site.refuses(&source(format!("[127.0.0.1]:{} {}", server.port, site.sh("cat key.pub"))), &[], "host key");
    site.publishes(&source(server.known_host(&site)));
    site.finds_no_change(&source(server.known_host(&site)));
    assert_eq!(site.files(), "a=1");
}
