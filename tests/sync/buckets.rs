//! Objects and keys as real buckets hold them, on stores that are busy, odd or being written to.

use std::{collections::BTreeSet, fs};

use serde_json::json;

use crate::{
    mock::{Mock, Reply, Request},
    mock_bucket::{Bucket, Dialect, Objects},
    support::Site,
    trees::gzip,
};

fn numbered(
    count: usize,
    mut intercept: impl FnMut(&str) -> Option<Reply> + Send + 'static,
    dialect: Dialect,
) -> Bucket {
    let bucket = Bucket::start(&[], dialect, move |key, _, _| intercept(key));
    bucket.objects().extend((0..count).map(|n| (format!("{n:03}"), format!("{n}\n").into())));
    bucket
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_store_that_throttles_and_drops_connections_is_synced_in_one_go() {
    let (site, mut count) = (Site::new(), 0);
    let faults = move |_: &str| {
        count += 1;
        match count % 50 {
            0 => Some(Reply::status(503).with("Retry-After", "0")),
            10 => Some(Reply::status(500)),
            20 => Some(Reply::none()),
            30 => Some(Reply::ok("1\n").cut_short()),
            _ => None,
        }
    };
    let bucket = numbered(120, faults, Dialect::default());
    site.publishes(&bucket.source);
    assert_eq!(site.sh("cat 'the volume'/*"), site.sh("seq 0 119"));
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn the_next_sync_goes_on_from_what_has_arrived() {
    let (site, mut refusals) = (Site::new(), 0..10);
    let is_down = move |key: &str| {
        (key == "100" && refusals.next().is_some()).then(|| Reply::status(503).with("Retry-After", "0"))
    };
    let bucket = numbered(120, is_down, Dialect::default());
    site.refuses(&bucket.source, &[], "s3://bucket/100: the server answered 503");
    let arrived: BTreeSet<String> = bucket.downloads().into_iter().filter(|key| key != "100").collect();
    bucket.objects().insert("000".into(), b"new\n".into());
    site.publishes(&bucket.source);
    let again: Vec<String> = bucket.downloads().into_iter().filter(|key| arrived.contains(key)).collect();
    assert!(arrived.len() >= 100 && again == ["000"], "{again:?}");
    assert_eq!(
        site.sh("cat 'the volume'/000; ls 'the volume' | wc -l; ls 'the volume/..cistern' | grep -c partial || true"),
        "new\n120\n0"
    );
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_wait_that_is_longer_than_the_sync_may_take_is_not_begun() {
    let bucket = numbered(1, |_| Some(Reply::status(429).with("Retry-After", "86400")), Dialect::default());
    Site::new().refuses(&bucket.source, &[], "429 Too Many Requests");
    assert_eq!(bucket.downloads(), ["000"]);
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn every_key_that_a_tree_can_hold_arrives() {
    let site = Site::new();
    let names =
        [" lead", "%41 +&=?#;", "./dot/./a", "/root", "a\\b", "bell\u{7}", "end ", "img/a", "logs//a", "ü\u{301}\r"];
    let bucket = Bucket::of(&[("img", b""), ("/", b""), ("empty/", b""), ("logs", b""), ("x_$folder$", b"")]);
    bucket.objects().extend(names.map(|name| (name.into(), name.into())));
    site.publishes(&bucket.source);
    for name in names {
        assert_eq!(fs::read_to_string(site.path(&format!("the volume/{name}"))).unwrap(), name);
    }
    site.sh("cd 'the volume'; [[ -d empty && -f 'x_$folder$' ]]");
    site.finds_no_change(&bucket.source);
    site.publishes(&bucket.at("logs"));
    assert_eq!(site.files(), "a=logs//a");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn no_object_is_lost_to_another_of_the_same_path() {
    let site = Site::new();
    for (key, words) in [
        ("logs/day//a", r#"the keys "logs/day//a" and "logs/day/a" would be the same file"#),
        ("logs/./day/a", "would be the same file"),
        ("logs/", "it has contents"),
        ("logs/day", r#""logs/day" is a folder, and yet it has contents"#),
        ("logs/../a", "out of the volume"),
    ] {
        let bucket = Bucket::of(&[(key, b"1\n"), ("logs/day/a", b"2\n")]);
        site.refuses(&bucket.source, &[], words);
        assert!(bucket.downloads().is_empty());
    }
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_store_with_the_old_listing_or_without_etags_is_followed() {
    let zeros = "<ETag>\"00000000000000000000000000000000-1\"</ETag>";
    for (is_old, e_tag) in [(true, None), (false, Some("")), (false, Some("<ETag></ETag>")), (false, Some(zeros))] {
        let (site, bucket) = (Site::new(), numbered(120, |_| None, Dialect { is_old, e_tag }));
        bucket.objects().insert("a+b%41".into(), b"x\n".into());
        site.publishes(&bucket.source);
        bucket.objects().insert("005".into(), b"6\n".into());
        bucket.downloads();
        site.publishes(&bucket.source);
        assert_eq!(bucket.downloads(), ["005"]);
        assert_eq!(site.sh("cd 'the volume'; ls | wc -l; cat 005 a+b%41"), "121\n6\nx");
    }
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn an_object_arrives_as_it_is_stored_whatever_its_headers() {
    let (site, stored) = (Site::new(), gzip(b"text\n"));
    let objects = [("gzip", &stored[..]), ("proxied", b"text\n"), ("odd", b"text\n")];
    let bucket = Bucket::start(&objects, Dialect::default(), |key, request, objects| {
        let takes_gzip = request.headers.get("accept-encoding").is_some_and(|codings| codings == "gzip");
        Some(match key {
            // As Google's store does.
            "gzip" if !takes_gzip => Reply::ok("text\n"),
            "gzip" => Reply::ok(objects[key].clone()).with("Content-Encoding", "gzip"),
            "proxied" => Reply::ok(gzip(&objects[key])).with("Content-Encoding", "gzip"),
            _ => Reply::ok("text\n")
                .with("Expires", "0")
                .with("Last-Modified", "never")
                .with("x-amz-meta-by", b"Andr\xe9"),
        })
    });
    site.publishes(&bucket.source);
    let read = |name| fs::read(site.path(&format!("the volume/{name}"))).unwrap();
    assert_eq!(["gzip", "proxied", "odd"].map(read), [stored, b"text\n".into(), b"text\n".into()]);
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn requests_are_signed_for_the_region_as_it_is_written_and_only_with_keys() {
    let signature = |_: &str, request: &Request, _: &mut Objects| {
        let is_right =
            request.authorization().is_some_and(|text| text.contains("=me/") && text.contains("/Any_Region/s3/"));
        (!is_right).then(|| Reply::status(if request.authorization().is_none() { 401 } else { 403 }))
    };
    let (site, mut bucket) = (Site::new(), Bucket::start(&[("a", b"1\n")], Dialect::default(), signature));
    site.refuses(&bucket.source, &[], "401 Unauthorized");
    (bucket.source["s3"]["accessKey"], bucket.source["s3"]["secretKey"]) = ("me".into(), "hunter2".into());
    site.publishes(&bucket.source);
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_refusal_names_its_cause() {
    let site = Site::new();
    let error = |status, code: &str| {
        Reply::ok(format!("<Error><Code>{code}</Code><Message>No.</Message></Error>")).with_status(status)
    };
    let store = Mock::start(move |request| match request.path.split(['/', '?']).nth(1).unwrap() {
        "far" => error(301, "PermanentRedirect").with("x-amz-bucket-region", "eu-west-1"),
        "hosted" => error(403, "SecondLevelDomainForbidden"),
        "console" => Reply::ok("<!doctype html><html></html>"),
        _ => Reply::ok(" ".repeat(17 << 20)),
    });
    for (name, words) in [
        ("far", "the bucket is in the region \"eu-west-1\""),
        ("hosted", "set virtualHost: true"),
        ("console", "not a listing; check endpointUrl"),
        ("endless", "larger than 16 MiB"),
    ] {
        site.refuses(&json!({"s3": {"endpointUrl": store.url, "bucketName": name, "region": "any"}}), &[], words);
    }
    let archived = numbered(1, move |_| Some(error(403, "InvalidObjectState")), Dialect::default());
    site.refuses(
        &archived.source,
        &[],
        "s3://bucket/000: the server answered 403 Forbidden (\"InvalidObjectState: No.\")",
    );
    site.refuses(
        &json!({"s3": {"endpointUrl": "http://127.0.0.1:1", "bucketName": "b", "region": "any"}}),
        &[],
        "Connection refused",
    );
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_tree_never_mixes_two_uploads_to_a_bucket() {
    let (site, mut downloads) = (Site::new(), 0);
    // The listing catches an upload halfway, and the rest of it lands after the last download.
    let bucket = Bucket::start(&[("a", b"new\n"), ("b", b"old\n")], Dialect::default(), move |_, _, objects| {
        downloads += 1;
        if downloads == 2 {
            objects.extend(["b", "c"].map(|key| (key.into(), b"new\n".into())));
        }
        None
    });
    site.publishes(&bucket.source);
    assert_eq!(site.files(), "a=new b=new c=new");
    assert_eq!(bucket.downloads().iter().filter(|key| *key == "a").count(), 1);

    let replaced = Bucket::start(&[("a", b"1\n"), ("b", b"old\n")], Dialect::default(), |key, _, objects| {
        let old = objects.insert("b".into(), b"newer\n".into());
        (key == "b" && old.unwrap() == b"old\n").then(|| Reply::status(412))
    });
    site.publishes(&replaced.source);
    assert_eq!(site.files(), "a=1 b=newer");
    let growing = Bucket::start(&[("log", b"")], Dialect::default(), |_, _, objects| {
        objects.get_mut("log").unwrap().push(b'x');
        None
    });
    site.refuses(&growing.source, &[], "changed during each of 4 passes");
}
