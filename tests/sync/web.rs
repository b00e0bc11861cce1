//! Certificates, redirects and answers as real web servers give them. Each must give the file that curl gives.

use std::{
    io::{Read, Write},
    net::TcpListener,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    mock::{Mock, Reply},
    servers::Server,
    support::Site,
};

fn file_at(url: &str) -> Value {
    json!({"http": {"url": format!("{url}/file")}})
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn the_certificate_of_openssl_req_is_trusted_for_its_own_name_and_time() {
    let site = Site::new();
    site.sh("echo text >www/file");
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout web.key -out web.crt";
    let again = "openssl x509 -in web.crt -key web.key -days -1 -out old.crt; mv old.crt web.crt";
    for (make, refusal) in [
        (format!("{request} -subj /CN=localhost"), None),
        (format!("{request} -subj /CN=other -addext subjectAltName=DNS:localhost"), None),
        (format!("{request} -subj /CN=other"), Some("not valid for name")),
        (format!("{request} -subj /CN=localhost -addext subjectAltName=DNS:other"), Some("not valid for name")),
        (format!("{request} -subj /CN=localhost; {again}"), Some("Expired")),
        (
            format!("{request} -subj /CN=localhost; cp web.crt other.crt; {request} -subj /CN=localhost"),
            Some("that very certificate"),
        ),
    ] {
        site.sh(&format!("rm -rf 'the volume'; {make}"));
        let server = Server::web_with_own_certificate(&site);
        let mut source = file_at(&format!("https://localhost:{}", server.port));
        // As it is after being pasted on Windows.
        source["http"]["caCertificate"] = site.sh(r"(cat other.crt || cat web.crt) | sed 's/.*/  &\r/'").into();
        match refusal {
            Some(words) => site.refuses(&source, &[], words),
            None => drop(site.publishes(&source)),
        }
    }
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_redirect_is_followed_however_its_location_is_written() {
    let site = Site::new();
    for (location, path) in [
        (&b"/a b/caf\xc3\xa9"[..], "/a%20b/caf%C3%A9"),
        (b"/caf\xe9", "/caf%E9"),
        (b"next?name=\"a b\"&c=<d>|{e}", "/next?name=%22a%20b%22&c=%3Cd%3E|{e}"),
    ] {
        let server = Mock::start(move |request| match request.path.as_str() {
            "/file" => Reply::status(302).with("Location", location),
            found if found == path => Reply::ok("text\n").with("Odd Name ", "x"),
            _ => Reply::status(404),
        });
        site.publishes(&file_at(&server.url));
        assert_eq!(site.files(), "file=text");
    }
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_busy_server_and_a_broken_connection_are_tried_again() {
    let site = Site::new();
    let faults = [
        Reply::status(429).with("Retry-After", "0"),
        Reply::status(502),
        Reply::none(),
        Reply::ok("longer text\n").cut_short(),
    ];
    let mut faults = faults.into_iter();
    let server = Mock::start(move |_| faults.next().unwrap_or(Reply::ok("text\n")));
    site.publishes(&file_at(&server.url));
    assert_eq!((site.files().as_str(), server.requests().len()), ("file=text", 5));
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_body_without_a_length_that_ends_in_a_reset_is_not_taken_for_the_whole() {
    let (site, listener) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let source = file_at(&format!("http://{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        for (client, is_reset) in listener.incoming().zip([true, false]) {
            let mut client = client.unwrap();
            assert!(client.read(&mut [0; 4096]).unwrap() > 0);
            write!(client, "HTTP/1.0 200 OK\r\n\r\n{}", if is_reset { "te" } else { "text\n" }).unwrap();
            rustix::net::sockopt::set_socket_linger(&client, is_reset.then_some(Duration::ZERO)).unwrap();
        }
    });
    site.publishes(&source);
    assert_eq!(site.files(), "file=text");
}

#[test]
#[ignore = "needs servers: make sync-tests"]
fn a_change_is_seen_even_if_the_time_is_fixed_or_goes_back() {
    let (reproducible, new, old) =
        ("Thu, 01 Jan 1970 00:00:01 GMT", "Mon, 01 Jan 2024 00:00:00 GMT", "Sun, 01 Jan 2023 00:00:00 GMT");
    for times in [[reproducible; 2], [new, old]] {
        let (site, mut is_first) = (Site::new(), true);
        let server = Mock::start(move |request| match request.headers.get("if-modified-since") {
            _ if std::mem::take(&mut is_first) => Reply::ok("1\n").with("Last-Modified", times[0]),
            Some(_) => Reply::status(304).with("Last-Modified", times[1]),
            None => Reply::ok("2\n").with("Last-Modified", times[1]),
        });
        for files in ["file=1", "file=2"] {
            site.publishes(&file_at(&server.url));
            assert_eq!(site.files(), files);
        }
    }
}
