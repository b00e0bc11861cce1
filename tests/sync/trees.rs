//! Sources that are easy to get wrong: the tree is right, or the sync fails and says why.

use std::{
    fs,
    io::{Cursor, Write},
};

use flate2::{Compression, write::GzEncoder};
use serde_json::json;
use zip::{System, ZipWriter, write::SimpleFileOptions};

use crate::{
    mock::{Mock, Reply},
    servers::Server,
    support::Site,
};

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_tree_never_mixes_two_uploads_to_an_ssh_server() {
    let site = Site::new();
    let server = Server::ssh(&site, None);
    // After each pass, the next line of `uploads` is run.
    site.sh(
        r#"echo new >www/a; echo old >www/b; echo 'echo newer >b' >uploads; chown -R 1000 www; chmod 777 .
           printf '%s\n' '$SSH_ORIGINAL_COMMAND' 'line=$(head -1 uploads); sed -i 1d uploads; cd www; eval "$line"' >serve
           sed -i 's/^/command="sh serve" /' key.pub"#,
    );
    let ssh = json!({"host": "127.0.0.1", "port": server.port, "user": "tenant", "path": "www", "privateKey": site.sh("cat key")});
    let source = json!({"ssh": ssh});
    site.publishes(&source);
    assert_eq!(site.files(), "a=new b=newer");
    site.sh("echo more >>www/a; for n in {1..5}; do echo 'echo more >>a'; done >uploads");
    site.refuses(&source, &[], "changed during each of 4 passes");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn compression_in_transit_is_undone_and_a_files_own_is_kept() {
    let site = Site::new();
    let server = Mock::start(|request| match request.path.as_str() {
        "/twice.gz" => Reply::ok(gzip(&gzip(b"text\n"))).with("Content-Encoding", "gzip"),
        "/mislabelled" => Reply::ok("text\n").with("Content-Encoding", "gzip"),
        "/utf8" => Reply::ok("text\n").with("Content-Encoding", "utf8"),
        "/raw" => Reply::ok(*b"\x01\x05\0\xfa\xfftext\n").with("Content-Encoding", "deflate"),
        "/zlib" => Reply::ok(*b"\x78\x01\x01\x05\0\xfa\xfftext\n\x06\x37\x01\xd0").with("Content-Encoding", "deflate"),
        "/brotli" => Reply::ok("?").with("Content-Encoding", "br"),
        "/large" => Reply::ok(gzip(&vec![0; 200_000])).with("Content-Encoding", "gzip"),
        "/short" => Reply::ok(&gzip(b"text\n")[..14]).with("Content-Encoding", "gzip"),
        _ => Reply::ok(gzip(b"text\n")).with("Content-Encoding", "GZIP"),
    });
    let source = |name: &str| json!({"http": {"url": format!("{}/{name}", server.url)}});
    site.publishes(&source("page"));
    assert_eq!(fs::read(site.path("the volume/page")).unwrap(), b"text\n");
    site.refuses(&source("brotli"), &[], r#"Content-Encoding "br""#);
    site.refuses(&source("large"), &["--max-size", "100Ki"], "larger than 100Ki");
    site.refuses(&source("short"), &[], "cannot download");
    for name in ["once.gz", "twice.gz"] {
        site.publishes(&source(name));
        assert_eq!(fs::read(site.path(&format!("the volume/{name}"))).unwrap(), gzip(b"text\n"));
    }

    for name in ["mislabelled", "utf8", "raw", "zlib"] {
        site.publishes(&source(name));
        assert_eq!(site.files(), format!("{name}=text"));
    }
}

/// Text gets the flag for UTF-8, and bytes are put in as they are.
fn zip(system: System, flagged: &[&str], raw: &[&[u8]]) -> Vec<u8> {
    let placeholder = |index: usize| ["X", "Y"][index].repeat(raw[index].len());
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for name in flagged.iter().map(|name| (*name).to_owned()).chain((0..raw.len()).map(placeholder)) {
        writer.start_file(name, SimpleFileOptions::default().system(system)).unwrap();
        writer.write_all(b"1\n").unwrap();
    }
    let mut bytes = writer.finish().unwrap().into_inner();
    for (index, name) in raw.iter().enumerate() {
        while let Some(at) = bytes.windows(name.len()).position(|found| found == placeholder(index).as_bytes()) {
            bytes[at..at + name.len()].copy_from_slice(name);
        }
    }
    bytes
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn the_encoding_of_a_zips_names_is_never_guessed() {
    let site = Site::new();
    let server = Server::web(&site, false);
    let source = |archive: Vec<u8>, encoding: Option<&str>| {
        fs::write(site.path("www/zip"), archive).unwrap();
        let mut source = crate::http::archive(&server, "zip");
        source["http"].as_object_mut().unwrap().extend(encoding.map(|name| ("nameEncoding".into(), name.into())));
        source
    };
    // The second byte of 表 is a backslash, and рад in CP866 is also a character in UTF-8.
    for (name, encoding, files) in [
        (&b"\x95\x5c\\\x83\x5c.txt"[..], "cp932", "ü=1 表/ソ.txt=1"),
        (b"\xe0\xa0\xa4.txt", "CP866", "ü=1 рад.txt=1"),
        (b"caf\x82.txt", "cp437", "café.txt=1 ü=1"),
    ] {
        let archive = zip(System::Dos, &["ü"], &[name]);
        site.refuses(&source(archive.clone(), None), &[], "name it in http.nameEncoding");
        site.publishes(&source(archive, Some(encoding)));
        assert_eq!(site.files(), files);
    }
    site.refuses(&source(zip(System::Dos, &[], &[b"name\x95"]), Some("cp932")), &[], "is not Shift_JIS");
    site.refuses(&source(zip(System::Dos, &["a/b", "a\\b"], &[]), None), &[], "has the same path");
    site.publishes(&source(zip(System::Unix, &["a\\b"], &["café".as_bytes()]), None));
    assert_eq!(site.files(), "a\\b=1 café=1");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_tree_of_an_earlier_release_is_downloaded_once_more_and_kept_if_it_was_right() {
    let site = Site::new();
    let server = Server::web(&site, false);
    site.sh("echo text >www/file");
    let source = json!({"http": {"url": format!("http://127.0.0.1:{}/file", server.port)}});
    site.publishes(&source);
    site.forget_checks();
    site.finds_no_change(&source);
    site.finds_no_change(&source);
    assert_eq!(server.sent(&site), 10);
}
