//! Files and archives over HTTP.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use serde_json::{Value, json};

use crate::{
    mock::{Mock, Reply},
    servers::Server,
    support::{PASSWORD, Site},
};

pub fn archive(server: &Server, path: &str) -> Value {
    json!({"http": {"url": format!("http://127.0.0.1:{}/{path}", server.port), "unpack": true}})
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_file_is_downloaded_again_only_when_it_has_changed() {
    let site = Site::new();
    let server = Server::web(&site, false);
    site.sh("mkdir www/untagged; echo one >'www/a model'; echo old >www/untagged/file; touch -d 2020-01-01 www/untagged/file");
    for (path, file, first) in
        [("moved/a%20model", "a model", "a model=one"), ("untagged/file", "untagged/file", "file=old")]
    {
        let source = json!({"http": {"url": format!("http://127.0.0.1:{}/{path}", server.port)}});
        let hash = site.sh(&format!("sha256sum <'www/{file}' | cut -d' ' -f1"));
        assert_eq!(site.publishes(&source), format!("published sha256:{hash}\n"));
        assert_eq!((site.files().as_str(), server.sent(&site)), (first, 4));
        site.finds_no_change(&source);
        assert_eq!(server.sent(&site), 0);
        site.sh(&format!("touch -d 2021-01-01 'www/{file}'"));
        site.finds_no_change(&source);
        site.finds_no_change(&source);
        assert_eq!(server.sent(&site), 4);

        site.sh(&format!("echo changed >'www/{file}'"));
        site.publishes(&source);
        assert!(site.files().ends_with("=changed") && server.sent(&site) == 8);
    }
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_redirect_that_is_rolled_back_to_an_older_file_is_a_change() {
    let site = Site::new();
    site.sh("mkdir www/untagged; for n in 1 2; do echo $n >a; tar --format=v7 -cf www/untagged/$n a; touch -d 202$n-01-01 www/untagged/$n; done");
    let (server, latest) = (Server::web(&site, false), TcpListener::bind("127.0.0.1:0").unwrap());
    let source = json!({"http": {"url": format!("http://{}/latest", latest.local_addr().unwrap()), "unpack": true}});
    let port = server.port;
    std::thread::spawn(move || {
        for (client, n) in latest.incoming().zip([2, 1, 1]) {
            let mut client = client.unwrap();
            assert!(client.read(&mut [0; 4096]).unwrap() > 0);
            let reply = format!(
                "HTTP/1.1 302 Found\r\nConnection: close\r\nContent-Length: 0\r\nLocation: http://127.0.0.1:{port}/untagged/{n}\r\n\r\n"
            );
            client.write_all(reply.as_bytes()).unwrap();
        }
    });
    for files in ["a=2", "a=1"] {
        site.publishes(&source);
        assert_eq!(site.files(), files);
    }
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn certificates_and_passwords_are_checked() {
    let site = Site::new();
    let server = Server::web(&site, true);
    site.sh("mkdir www/private; echo text >www/private/file");
    let (authority, port) = (site.sh("cat ca.crt"), server.port);
    let source = |host: &str, path: &str, password: &str, authority: Option<&str>| json!({"http": {"url": format!("https://{host}:{port}/{path}?token=hunter2"), "user": "me", "password": password, "caCertificate": authority}});
    site.publishes(&source("localhost", "moved/private/file", PASSWORD, Some(&authority)));
    assert_eq!(site.files(), "file=text");
    site.refuses(&source("localhost", "private/file", PASSWORD, None), &[], "certificate");
    site.refuses(&source("127.0.0.1", "private/file", PASSWORD, Some(&authority)), &[], "certificate");
    site.refuses(&source("localhost", "private/file", PASSWORD, Some("nonsense")), &[], "no certificate in PEM");
    site.refuses(&source("localhost", "private/file", "hunter2", Some(&authority)), &[], "401 Unauthorized");
    site.refuses(&source("localhost", "absent", PASSWORD, Some(&authority)), &[], "404 Not Found");
    site.refuses(&source("localhost", "downgrade", PASSWORD, Some(&authority)), &[], "from HTTPS to HTTP");
    site.refuses(&source("localhost", "loop", PASSWORD, Some(&authority)), &[], "redirects");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_password_follows_no_redirect_to_another_port() {
    let site = Site::new();
    let store = Mock::start(|request| match (request.path.as_str(), request.authorization()) {
        (_, Some(_)) => Reply::status(400),
        ("/file?signature=1", None) => Reply::ok("text\n"),
        _ => Reply::status(401),
    });
    let elsewhere = store.url.clone();
    let front = Mock::start(move |request| match (request.path.as_str(), request.authorization()) {
        (_, None) => Reply::status(401),
        ("/latest/file", _) => Reply::redirect("../file"),
        (path, _) => Reply::redirect(&format!("{elsewhere}{path}?signature=1")),
    });
    let source = |path| json!({"http": {"url": format!("{}/{path}", front.url), "user": "me", "password": PASSWORD}});
    site.publishes(&source("latest/file"));
    assert_eq!(site.files(), "file=text");
    site.refuses(&source("private"), &[], "credentials go only to the scheme, host and port");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn each_kind_of_archive_gives_the_same_tree_which_all_may_read_and_none_may_write() {
    let site = Site::new();
    let server = Server::web(&site, false);
    let long = "n".repeat(150);
    site.sh(&format!(
        "mkdir -p tree/{{bin,empty,{long}}}; cd tree; echo a >.hidden; echo b >bin/run; echo c >'{long}/ü x'; ln bin/run twin; ln -s bin/run link
         chmod 4777 bin/run; chmod 600 .hidden; chmod 500 bin
         tar -cf ../www/gnu . ./.hidden; tar --format=pax -czf ../www/pax .; zip -qry ../www/zip.zip ."
    ));
    for name in ["gnu", "pax", "zip.zip"] {
        site.publishes(&archive(&server, name));
        assert_eq!(site.files(), format!(".hidden=a bin/run=b link=b {long}/ü x=c twin=b"), "{name}");
        let modes = site.sh("cd 'the volume/..data'; stat -c %a . .hidden bin bin/run empty | xargs; readlink link");
        assert_eq!(modes, "755 644 755 755 755\nbin/run", "{name}");
    }
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_bad_archive_writes_nothing_outside_and_leaves_the_last_good_tree() {
    let site = Site::new();
    let server = Server::web(&site, false);
    site.sh("mkdir outside; echo good >file; tar -cf www/good file; echo canary >outside/canary");
    site.publishes(&archive(&server, "good"));
    for (make, flags, words) in [
        ("tar -cPf www/bad --transform 's|^|../../../../outside/|' file", &[][..], "out of the volume"),
        ("tar -cPf www/bad --transform \"s|^|$PWD/outside/|\" file", &[], "out of the volume"),
        (
            "ln -s $PWD/outside door; tar -cf www/bad door --transform 's|^file|door/file|' file",
            &[],
            "through a file or a symlink",
        ),
        (
            "ln file twin; tar -cPf www/bad file twin --transform \"s|^file|$PWD/outside/canary|RSh\"",
            &[],
            "out of the volume",
        ),
        ("(cd outside; zip -q - ../file) >www/bad", &[], "out of the volume"),
        ("truncate -s 1T holes; tar --format=pax -Scf www/bad holes", &["--max-size", "1Mi"], "larger than 1Mi"),
        ("mkfifo pipe; tar -cf www/bad pipe", &[], "neither a file"),
        ("tar -cf www/bad --transform 's|file|..data|' file", &[], "reserved"),
        ("tar -cf www/bad --transform \"s|^|$(printf 'd/%.0s' {1..200})|\" file", &[], "directories deep"),
        ("head -c 9M /dev/zero >big; tar -czf www/bad big", &["--max-size", "1Mi"], "larger than 1Mi"),
        ("zip -q - big >www/bad", &["--max-size", "1Mi"], "larger than 1Mi"),
        ("tar -cf www/bad big", &["--max-size", "1Mi"], "larger than 1Mi"),
        ("mkdir many; touch many/{1..20}; tar -cf www/bad many", &["--max-entries", "10"], "more than 10 entries"),
        ("tar -cf whole big; head -c 5000 whole >www/bad", &[], "cut short"),
        ("tar -cf whole file big; head -c 1024 whole >www/bad", &[], "cut short"),
        ("tar -cz file | head -c -8 >www/bad; printf 12345678 >>www/bad", &[], "checksum"),
        ("echo '<html>Sign in</html>' >www/bad", &[], "not a tar"),
        (": >www/bad", &[], "not a tar"),
    ] {
        site.sh(make);
        site.refuses(&archive(&server, "bad"), flags, words);
    }
    assert_eq!(site.sh("ls outside; stat -c %h outside/canary"), "canary\n1");
    assert_eq!(site.files(), "file=good");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_server_that_stalls_publishes_nothing() {
    let (site, listener) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let source = json!({"http": {"url": format!("http://{}/file", listener.local_addr().unwrap())}});
    let answer_in_part = || {
        let mut client = listener.accept().unwrap().0;
        // On a busy machine the sync can give up before it has sent anything.
        let _ = client.read(&mut [0; 4096]);
        let _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\npart");
        client
    };
    std::thread::scope(|scope| {
        let stalled = scope.spawn(answer_in_part);
        site.refuses(&source, &["--timeout", "1s"], "did not finish within 1s");
        // The second can even pass before the sync connects, and the server would wait for ever.
        TcpStream::connect(listener.local_addr().unwrap()).unwrap().write_all(b"\n").unwrap();
        stalled.join().unwrap();
    });
    assert_eq!(fs::read_dir(site.path("the volume")).unwrap().count(), 1);
}
