//! Readers that write into a published tree, or hold a part of it, while the sync is not root.

use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::{
    http::archive,
    servers::Server,
    support::{PASSWORD, Site},
};

const TENANT: u32 = 1000;
const AGE: &str = r#"for file in 'the volume'/..cistern/..tree-*.json; do
    jq 'if .replacedAt then .replacedAt -= 300 else . end' "$file" >aged; cat aged >"$file"
done"#;

/// Returns what the sync printed, on standard output and then on standard error.
fn sync_as_tenant(site: &Site, source: &Value) -> String {
    let sync = site.command(source, &[]);
    // The program may lie where only root can reach it.
    site.sh(&format!("[[ -e cistern ]] || cp '{}' cistern; chown {TENANT} .", sync.get_program().display()));
    let mut command = std::process::Command::new(site.path("cistern"));
    let output = command.args(sync.get_args()).current_dir(&site.home).uid(TENANT).gid(TENANT).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{said}");
    said
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_tree_that_cannot_be_removed_is_reported_and_holds_up_nothing() {
    let site = Site::new();
    let server = Server::web(&site, false);
    site.sh("mkdir app; for n in 1 2 3; do echo $n >app/main.py; tar -cf www/$n app; done");
    let sync = |version| sync_as_tenant(&site, &archive(&server, version));
    sync("1");
    let old = site.sh("cd 'the volume'; mkdir app/__pycache__; mkdir -m 700 app/private; touch app/{__pycache__,private}/x; readlink ..data");
    assert!(sync("1").starts_with("unchanged"));
    sync("2");
    site.sh(AGE);
    let said = sync("3");
    assert!(
        said.starts_with("published") && said.contains(&format!("warning: cannot remove the old tree {old}")),
        "{said}"
    );
    assert_eq!(site.files(), "app/main.py=3");
    assert_eq!(site.sh(&format!("ls 'the volume/{old}/app' | xargs")), "__pycache__ private");

    site.sh(&format!("{AGE}; rm -r 'the volume/{old}'/app/*"));
    assert!(!sync("3").contains("warning"));
    assert_eq!(site.sh("ls -d 'the volume'/..tree-* | wc -l"), "1");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn what_a_reader_has_left_is_not_carried_into_the_next_tree() {
    let site = Site::new();
    let server = Server::ssh(&site, None);
    site.sh("mkdir www/app; echo 1 >www/app/main.py");
    let source = json!({"ssh": {"host": "127.0.0.1", "port": server.port, "user": "tenant", "path": "www", "password": PASSWORD}});
    site.publishes(&source);
    site.sh(&format!("cd 'the volume/app'; touch .nfs{:024x}; install -o {TENANT} -d __pycache__", 1));
    site.finds_no_change(&source);
    site.sh("echo 22 >www/app/main.py");
    site.publishes(&source);
    assert_eq!(site.sh("ls -A 'the volume/app/'"), "main.py");
}
