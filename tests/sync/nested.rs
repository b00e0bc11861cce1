//! What a git commit only points to: submodules and LFS files.

use std::fs;

use serde_json::{Value, json};

use crate::{
    mock::{Mock, Reply, Request},
    servers::Server,
    support::{PASSWORD, Site},
};

/// `module PATH URL REPOSITORY` adds a submodule at that repository's last commit. `lfs PATH TEXT` adds an LFS file,
/// whose contents go to `objects/`.
const TOOLS: &str = r#"
    module() {
      git config -f .gitmodules "submodule.$1.path" "$1"; git config -f .gitmodules "submodule.$1.url" "$2"; mkdir -p "$1"
      git update-index --add --cacheinfo "160000,$(git -C ../$3 rev-parse HEAD),$1"
    }
    lfs() {
      oid=$(echo "$2" | sha256sum | cut -c-64); mkdir -p ../objects "$(dirname "$1")"; echo "$2" >../objects/$oid
      printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' $oid $((${#2} + 1)) >"$1"
      echo '*.bin filter=lfs' >"$(dirname "$1")/.gitattributes"
    }"#;

fn commit(site: &Site, name: &str, changes: &str) {
    site.sh(&format!(
        "{TOOLS}
         git init -q -b main {name}; git init -q --bare -b main www/{name}.git; cd {name}; {changes}
         git add -A; git -c user.name=test -c user.email=test@example.invalid commit -qm change
         git push -qf ../www/{name}.git HEAD; git -C ../www/{name}.git update-server-info"
    ));
}

fn files(site: &Site) -> String {
    site.sh(r"cd 'the volume/..data'; find . -type f ! -name '.*' -printf '%P=' -exec head -1 {} \; | LC_ALL=C sort | paste -sd' '")
}

fn plain_file(home: &str, request: &Request) -> Reply {
    let path = request.path.split('?').next().unwrap();
    fs::read(format!("{home}{path}")).map_or(Reply::status(404), Reply::ok)
}

/// The answer of an LFS server whose files are at `store`, for the bearer of a token.
fn offers(request: &Request, store: &str) -> Reply {
    let asked: Value = serde_json::from_slice(&request.body).unwrap();
    let offer = |object: &Value| {
        let href = format!("{store}/objects/{}", object["oid"].as_str().unwrap());
        let download = json!({"href": href, "header": {"Authorization": "Bearer file"}});
        json!({"oid": object["oid"], "size": object["size"], "actions": {"download": download}})
    };
    Reply::ok(
        json!({"objects": asked["objects"].as_array().unwrap().iter().map(offer).collect::<Vec<_>>()}).to_string(),
    )
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn submodules_arrive_at_their_commits_and_only_the_sources_server_gets_its_password() {
    let site = Site::new();
    let (server, www) = (Server::web(&site, false), site.path("www"));
    let other = Mock::start(move |request| match request.path.strip_prefix("/renamed") {
        Some(rest) => Reply::redirect(&format!("/deep.git{rest}")),
        None => plain_file(&www, request),
    });
    commit(&site, "deep", "echo 1 >d");
    commit(&site, "lib", &format!("echo 1 >l; module inner {}/renamed deep", other.url));
    commit(&site, "top", "echo 1 >t; module 'vendor/a lib' ../lib.git lib");
    commit(&site, "deep", "echo 2 >d");
    commit(&site, "lib", "echo 2 >l");
    let url = format!("http://127.0.0.1:{}/git/top.git", server.port);
    let mut source = json!({"git": {"url": url, "user": "me", "password": PASSWORD}});
    site.publishes(&source);
    assert_eq!(files(&site), "t=1 vendor/a lib/inner/d=1 vendor/a lib/l=1");
    assert!(other.requests().iter().all(|request| request.authorization().is_none()));
    site.finds_no_change(&source);
    site.forget_checks();
    site.publishes(&source);

    commit(
        &site,
        "top",
        "module 'vendor/a lib' ../lib.git lib; module unused ../absent.git lib; git config -f .gitmodules submodule.unused.update none",
    );
    site.publishes(&source);
    assert_eq!((files(&site).as_str(), other.requests().len()), ("t=1 vendor/a lib/inner/d=1 vendor/a lib/l=2", 0));

    for (url, words) in
        [("../deep.git", "it has no commit"), (&site.path("www/lib.git"), "local paths are not allowed")]
    {
        commit(&site, "top", &format!("module broken {url} lib"));
        site.refuses(&source, &[], words);
    }
    source["git"]["submodules"] = false.into();
    site.publishes(&source);
    assert_eq!(files(&site), "t=1");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn lfs_files_replace_their_pointers_and_are_downloaded_once() {
    let site = Site::new();
    let (home, www) = (site.home.clone(), site.path("www"));
    let store = Mock::start(move |request| match request.authorization() {
        Some(_) => Reply::status(400),
        None => plain_file(&home, request),
    });
    let signed = store.url.clone();
    let gateway = Mock::start(move |request| match request.authorization() {
        Some("Bearer file") => Reply::redirect(&format!("{signed}{}", request.path)),
        _ => Reply::status(403),
    });
    let server = Mock::start(move |request| match request.authorization() {
        None => Reply::status(401),
        Some(_) if request.path.ends_with(".git/info/lfs/objects/batch") => offers(request, &gateway.url),
        Some(_) => plain_file(&www, request),
    });
    commit(&site, "lib", "lfs c.bin three");
    commit(
        &site,
        "top",
        "lfs a.bin one; lfs 'in here/b.bin' one; lfs run.bin one; chmod +x run.bin; lfs example.txt none
         echo plain >plain.bin; module lib ../lib.git lib",
    );
    let mut source = json!({"git": {"url": format!("{}/top.git", server.url), "user": "me", "password": PASSWORD}});
    site.publishes(&source);
    let pointer = "version https://git-lfs.github.com/spec/v1";
    let rest = format!("example.txt={pointer} in here/b.bin=one lib/c.bin=three plain.bin=plain run.bin=one");
    assert_eq!(files(&site), format!("a.bin=one {rest}"));
    assert_eq!(site.sh("cd 'the volume'; stat -Lc %a a.bin run.bin | xargs"), "644 755");

    store.requests();
    commit(&site, "top", "lfs a.bin two");
    site.publishes(&source);
    assert_eq!((files(&site), store.requests().len()), (format!("a.bin=two {rest}"), 1));
    site.sh("echo changed >'the volume/run.bin'");
    site.publishes(&source);
    assert_eq!(files(&site), format!("a.bin=two {rest}"));

    commit(&site, "top", "lfs a.bin four; echo 4444 >../objects/$oid");
    site.refuses(&source, &[], "its pointer's SHA-256");
    commit(&site, "top", "sed -i 's/^size.*/size 2000000/' a.bin");
    site.refuses(&source, &["--max-size", "1Mi"], "larger than 1Mi");
    let elsewhere = Mock::start(|_| Reply::status(401));
    commit(&site, "top", &format!("git config -f .lfsconfig lfs.url {}/lfs", elsewhere.url));
    site.refuses(&source, &[], "credentials go only to");
    let asked = elsewhere.requests().remove(0);
    assert_eq!((asked.path.as_str(), asked.authorization()), ("/lfs/objects/batch", None));
    source["git"]["lfs"] = false.into();
    site.publishes(&source);
    assert!(files(&site).starts_with(&format!("a.bin={pointer}")));
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn over_ssh_submodules_use_the_key_and_lfs_the_servers_token() {
    let site = Site::new();
    let (server, home) = (Server::ssh(&site, None), site.home.clone());
    let store = Mock::start(move |request| plain_file(&home, request));
    let batch = Mock::start(move |request| match request.authorization() {
        Some("Bearer batch") => offers(request, &store.url),
        _ => Reply::status(401),
    });
    commit(&site, "lib", "echo 1 >l");
    commit(&site, "top", "lfs a.bin one; module lib ../lib.git lib");
    fs::write(site.path("token"), json!({"href": batch.url, "header": {"Authorization": "Bearer batch"}}).to_string())
        .unwrap();
    site.sh(
        r#"chown -R 1000 www; sed -i 's/^/command="sh serve" /' key.pub
           echo 'case $SSH_ORIGINAL_COMMAND in "git-lfs-authenticate "*"/top.git download") cat token;; *) eval "$SSH_ORIGINAL_COMMAND";; esac' >serve"#,
    );
    let url = format!("ssh://tenant@127.0.0.1:{}{}", server.port, site.path("www/top.git"));
    site.publishes(&json!({"git": {"url": url, "privateKey": site.sh("cat key")}}));
    assert_eq!(files(&site), "a.bin=one lib/l=1");
}
