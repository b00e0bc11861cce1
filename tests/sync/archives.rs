//! Archives as other systems' tools write and pad them. Each must give the tree that GNU tar or unzip gives.

use std::{
    fs,
    io::{Cursor, Write},
};

use zip::{
    CompressionMethod, System, ZipWriter,
    write::{FullFileOptions, SimpleFileOptions},
};

use crate::{http::archive, servers::Server, support::Site};

/// `edit OFFSET TEXT` writes into the first header of the tar `a`, and corrects its checksum.
const EDIT: &str = r#"edit() {
    put() { printf "$2" | dd of=a bs=1 seek=$1 conv=notrunc status=none; }
    put $1 "$2"; put 148 '        '
    put 148 "$(printf %06o $(($(od -An -tu1 -v -N512 a | xargs | tr ' ' +))))\\0 "
}"#;

fn assert_same_as(site: &Site, server: &Server, unpack: &str, makers: &[&str]) {
    site.sh("mkdir -p tree/d; cd tree; echo a >d/a; echo b >d/b; ln d/a twin; ln -s d/a link
             for at in 1 40 41 300; do echo $at | dd of=holes bs=4k seek=$at conv=notrunc status=none; done; truncate -s 2M holes");
    for (index, make) in makers.iter().enumerate() {
        site.sh(&format!("{EDIT}\nrm -rf a expected; mkdir expected; {make}; mv a www/{index}; cd expected; {unpack} ../www/{index} || (($? == 1))"));
        println!("{make}");
        site.publishes(&archive(server, &index.to_string()));
        site.sh("[[ -s expected/d/a ]]; diff -r --no-dereference expected 'the volume/..data/' >&2");
    }
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_tar_gives_what_gnu_tar_gives() {
    let site = Site::new();
    let makers = [
        "tar -C tree -V 'Monday backup' -cf a .",
        "tar -C tree -V label --format=pax -czf a .",
        "tar -C tree -g $PWD/snar -cf a .",
        "tar -C tree -G --format=pax -cf a .",
        "tar -C tree -Scf a .",
        "tar -C tree --sparse-version=0.0 --format=pax -Scf a .",
        "tar -C tree --sparse-version=0.1 --format=pax -Scf a .",
        "tar -C tree --format=pax -Scf a .",
        "tar -C tree -b 8192 -czf a .",
        "tar -C tree --mtime=1960-01-01 --owner=:3000000 -cf a .",
        "tar -C tree --mtime=1960-01-01 --format=pax -cf a .",
        r"tar -C tree --format=pax --pax-option=$'SCHILY.xattr.com.apple.x:=a\n\n\xff' --transform s/b/$(printf 'b%.0s' {1..150})/ -cf a d",
        // bsdtar stores holes by itself, and pads what it compresses to a pipe.
        "bsdtar -C tree -czf - . | cat >a",
        "bsdtar -C tree --format=ustar -cf a .",
        "tar -C tree -b 1 -c . | head -c -512 >a",
        "tar -C tree -b 1 -c . | head -c -1024 | gzip >a",
        "tar -C tree -c . | split -b 100k --filter gzip >a",
        r"tar -C tree -cf a d; edit 124 '00000002000\0'",
        r"tar -C tree -cf a d/a d/b; edit 100 '\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0'",
        "cp tree/d/a tree/d/._a; tar -C tree -cf a d",
    ];
    assert_same_as(&site, &Server::web(&site, false), "tar -xf", &makers);
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_zip_gives_what_unzip_gives() {
    let site = Site::new();
    let makers = [
        "(cd tree; zip -qr - . | cat) >a",
        "(cd tree; zip -qr -fz ../a.zip .); mv a.zip a",
        "(cd tree; zip -qrD0 ../a.zip .); echo comment | zip -qz a.zip; mv a.zip a",
        "(echo '#!/bin/sh'; cd tree; zip -qr - .) | cat >a",
        "(printf PK00; cd tree; zip -qr - .) | cat >a",
        "bsdtar -C tree --format=zip -cf - d holes | cat >a",
        "(cd tree; 7z a -tzip -mm=Deflate64 ../a.zip d holes >/dev/null); mv a.zip a",
    ];
    assert_same_as(&site, &Server::web(&site, false), "unzip -q", &makers);
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn what_cannot_be_unpacked_is_named() {
    let site = Site::new();
    let server = Server::web(&site, false);
    site.sh("seq 1000 >file");
    for (make, words) in [
        ("bsdtar -cJf www/bad file", "compressed with xz"),
        ("bsdtar -cjf www/bad file", "compressed with bzip2"),
        ("bsdtar --zstd -cf www/bad file", "compressed with zstd"),
        ("gzip <file >www/bad", "another file that is compressed with gzip"),
        ("(tar -cz file; echo junk) >www/bad", "other data follows"),
        ("printf '\n<!DOCTYPE html>' >www/bad", "a web page"),
        ("zip -qP secret - file >www/bad", "it is encrypted"),
        ("zip -qZ bzip2 - file >www/bad", "make the zip with deflate"),
        ("zip -q - file | head -c -30 >www/bad", "damaged or cut short"),
        ("zip -q0 a.zip file; sed s/^999$/888/ a.zip >www/bad", "checksum"),
    ] {
        site.sh(make);
        site.refuses(&archive(&server, "bad"), &[], words);
    }
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn hard_links_count_once_against_the_size() {
    let site = Site::new();
    let server = Server::web(&site, false);
    site.sh("mkdir d; head -c 600k /dev/zero >d/0; for n in {1..20}; do ln d/0 d/$n; done; tar -cf www/links d");
    assert!(site.command(&archive(&server, "links"), &["--max-size", "1Mi"]).output().unwrap().status.success());
    assert_eq!(site.sh("stat -c '%h %s' 'the volume/d/20'"), "21 614400");
}

/// A zip of three files, whose end says that it has `count`.
fn zip_that_counts(count: u16) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for name in ["a", "b", "c"] {
        writer.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        writer.write_all(b"1\n").unwrap();
    }
    let mut bytes = writer.finish().unwrap().into_inner();
    let at = bytes.len() - 14;
    bytes[at..at + 4].copy_from_slice(&count.to_le_bytes().repeat(2));
    bytes
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_zip_is_refused_by_its_count_and_unpacked_by_its_directory() {
    let site = Site::new();
    let server = Server::web(&site, false);
    let serve = |count| fs::write(site.path("www/zip"), zip_that_counts(count)).unwrap();
    serve(60_000);
    site.refuses(&archive(&server, "zip"), &["--max-entries", "1000"], "more than 1000 entries");
    site.refuses(&archive(&server, "zip"), &[], "its directory is cut short");
    // As a count that has wrapped at 65,536 is.
    serve(1);
    site.refuses(&archive(&server, "zip"), &["--max-entries", "2"], "more than 2 entries");
    site.publishes(&archive(&server, "zip"));
    assert_eq!(site.files(), "a=1 b=1 c=1");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_name_that_winzip_repeats_in_utf8_needs_no_encoding() {
    let site = Site::new();
    let server = Server::web(&site, false);
    // The writer takes no such field, so it is put in the place of a comment of its length.
    let field = [b"up\x0a\0\x01", &crc32fast::hash(b"caf?").to_le_bytes()[..], "café".as_bytes()].concat();
    let (mut writer, comment) = (ZipWriter::new(Cursor::new(Vec::new())), "x".repeat(field.len()));
    writer.start_file("caf?", FullFileOptions::default().system(System::Dos).with_file_comment(comment)).unwrap();
    writer.write_all(b"1\n").unwrap();
    let mut bytes = writer.finish().unwrap().into_inner();
    let header = bytes.windows(4).position(|found| found == b"PK\x01\x02").unwrap();
    bytes[header + 30..header + 34].rotate_left(2);
    bytes[header + 50..][..field.len()].copy_from_slice(&field);
    fs::write(site.path("www/zip"), bytes).unwrap();
    site.publishes(&archive(&server, "zip"));
    assert_eq!(site.files(), "café=1");
}
