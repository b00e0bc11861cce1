//! A bucket on SeaweedFS.

use serde_json::json;

use crate::{
    servers::{Server, eventually},
    support::Site,
};

/// Files go in through SeaweedFS's own interface, so that nothing here depends on signing.
const FILER: &str = "curl -sf --noproxy '*' -o /dev/null http://127.0.0.1:8888/buckets/models";

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_folder_or_one_object_is_fetched_and_then_only_what_has_changed() {
    let site = Site::new();
    let server = Server::s3(&site);
    let put = |key: &str, text: &str| {
        site.sh(&format!("echo {text} >upload; {FILER}/{key} -T upload && echo done || true")) == "done"
    };
    eventually("the store take a file", || put("v1/a", "1"));
    assert!(put("v1/sub/b%20%2B%26%C3%BC", "b") && put("v1/gone", "x") && put("v10/other", "o"));
    let source = |path: &str, secret: &str| {
        let endpoint = format!("http://127.0.0.1:{}", server.port);
        json!({"s3": {"endpointUrl": endpoint, "bucketName": "models", "region": "any", "path": path, "accessKey": "me", "secretKey": secret}})
    };
    let folder = source("/v1/", "hunter2");
    site.publishes(&folder);
    assert_eq!(site.files(), "a=1 gone=x sub/b +&ü=b");
    site.finds_no_change(&folder);

    let same = site.inode_of("sub/b +&ü");
    assert!(put("v1/a", "2"));
    site.sh(&format!("{FILER}/v1/gone -X DELETE"));
    site.publishes(&folder);
    assert_eq!((site.files().as_str(), site.inode_of("sub/b +&ü")), ("a=2 sub/b +&ü=b", same));

    site.refuses(&source("v1", "wrong"), &[], "SignatureDoesNotMatch");
    site.refuses(&source("v", "hunter2"), &[], "no object there");
    site.refuses(&source("", "hunter2"), &["--max-entries", "2"], "more than 2 entries");
    site.publishes(&source("v10/other", "hunter2"));
    assert_eq!(site.files(), "other=o");

    // More than one page of a listing.
    site.sh("seq 1050 | sed 's|.*|url = http://127.0.0.1:8888/buckets/models/many/&\\nupload-file = upload|' | curl -sf --noproxy '*' -K - >/dev/null");
    site.publishes(&source("many", "hunter2"));
    assert_eq!(site.sh("ls 'the volume' | wc -l"), "1050");
}
