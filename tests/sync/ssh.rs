//! A directory on an OpenSSH server.

use serde_json::{Value, json};

use crate::{
    servers::Server,
    support::{PASSWORD, Site},
};

fn source(server: &Server, path: &str, more: &Value) -> Value {
    let mut fields = json!({"host": "127.0.0.1", "port": server.port, "user": "tenant", "path": path});
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"ssh": fields})
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn only_changed_files_are_fetched_and_the_old_tree_is_not_touched() {
    let site = Site::new();
    let server = Server::ssh(&site, None);
    let directory = "www/a $(touch ran) dir";
    site.sh(&format!("mkdir -p '{directory}/sub'; cd '{directory}'; echo 1 >a; echo x >gone; echo s >sub/same; chmod 400 sub/same; mkfifo pipe; chown -R 1000 . ../.."));
    let key = site.sh("cat key").replace('\n', "\r\n");
    let source =
        source(&server, &site.path(directory), &json!({"privateKey": key, "knownHosts": server.known_host(&site)}));
    site.publishes(&source);
    assert_eq!(site.files(), "a=1 gone=x sub/same=s");
    site.finds_no_change(&source);

    let (same, old) = (site.inode_of("sub/same"), site.sh("readlink 'the volume/..data'"));
    site.sh(&format!("cd '{directory}'; echo 2 >a; rm gone"));
    site.refuses(&source, &["--max-entries", "2"], "more than 2 entries");
    site.publishes(&source);
    assert_eq!((site.files().as_str(), site.inode_of("sub/same")), ("a=2 sub/same=s", same));
    assert_eq!(site.sh(&format!("cat 'the volume/{old}/a'; ls ran 2>/dev/null || true")), "1");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn without_known_hosts_the_first_key_is_the_only_one_and_a_password_is_never_an_argument() {
    let site = Site::new();
    let server = Server::ssh(&site, None);
    site.sh("echo 1 >www/a");
    let by_password =
        |server: &Server, password: &str, path: &str| source(server, path, &json!({"password": password}));
    site.refuses(&by_password(&server, "hunter2", "www"), &[], "Permission denied");
    site.refuses(&by_password(&server, PASSWORD, "absent"), &[], "No such file");

    site.sh(r#"mkdir bin; for name in ssh rsync; do printf '#!/bin/sh\n(echo "$@"; env) >>%s/seen\nexec %s "$@"\n' $PWD $(type -P $name) >bin/$name; done; chmod +x bin/*"#);
    let path = format!("{}:{}", site.path("bin"), std::env::var("PATH").unwrap());
    assert!(
        site.command(&by_password(&server, PASSWORD, "www"), &[]).env("PATH", path).output().unwrap().status.success()
    );
    let seen = site.sh("cat seen");
    assert!(site.files() == "a=1" && seen.contains("--server") && !seen.contains("hunter2"), "{seen}");

    let port = server.port;
    drop(server);
    let impostor = Server::ssh(&site, Some(port));
    site.refuses(&by_password(&impostor, PASSWORD, "www"), &[], "host key");
    site.finds_no_change(&source(
        &impostor,
        "www",
        &json!({"password": PASSWORD, "knownHosts": impostor.known_host(&site)}),
    ));
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_symlink_that_becomes_a_directory_does_not_bring_this_machines_files_in() {
    let site = Site::new();
    let server = Server::ssh(&site, None);
    site.sh("mkdir local; echo local >local/file; ln -s $PWD/local www/door");
    let source = source(&server, "~/www", &json!({"password": PASSWORD}));
    site.publishes(&source);
    site.sh("rm www/door; mkdir www/door; echo other >www/door/file; touch -r local/file www/door/file");
    site.publishes(&source);
    assert_eq!(site.files(), "door/file=other");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_transfer_is_stopped_at_the_limit() {
    let site = Site::new();
    let server = Server::ssh(&site, None);
    // The server falls silent after 4 MiB, so only a sync that stops by itself can name the size.
    site.sh(
        r#"cd www; head -c 6M /dev/urandom >big; git init -q; git add .; git -c user.name=test -c user.email=test@example.invalid commit -qm big
           cd ..; chown -R 1000 www
           echo 'sh -c "$SSH_ORIGINAL_COMMAND" | { stdbuf -o0 head -c 4M; [ $(wc -c) = 0 ] || sleep 30; }' >serve; sed -i 's/^/command="sh serve" /' key.pub"#,
    );
    let key = json!({"privateKey": site.sh("cat key")});
    let url = format!("ssh://tenant@127.0.0.1:{}{}", server.port, site.path("www"));
    let mut git = json!({"git": key});
    git["git"]["url"] = url.into();
    site.refuses(
        &source(&server, "www", &key),
        &["--max-size", "1Mi"],
        "cannot accept the download: it is larger than 1Mi",
    );
    site.refuses(
        &source(&server, "www", &key),
        &["--max-entries", "2"],
        "cannot accept the download: it has more than 2 entries",
    );
    site.refuses(&git, &["--max-size", "1Mi"], "cannot accept the download: it is larger than 1Mi");
}
