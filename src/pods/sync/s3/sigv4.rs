//! Signs a GET request to S3, by AWS Signature Version 4.

use hmac::{Hmac, Mac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use crate::model::source::credentials::Secret;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// The parts of a request exactly as they are sent: `path` and `query` are escaped, and the query is sorted by key.
pub struct Request<'a> {
    pub host: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    pub region: &'a str,
    /// As `20130524T000000Z`.
    pub time: &'a str,
}

impl Request<'_> {
    /// Returns the signed headers, and the `authorization` header with their signature.
    pub fn headers(&self, access_key: &str, secret_key: &Secret) -> Vec<(String, String)> {
        const SIGNED: &str = "host;x-amz-content-sha256;x-amz-date";
        let Self { host, path, query, region, time } = self;
        let (no_body, day) = (hex::encode(Sha256::digest("")), time.split('T').next().unwrap_or_default());
        let canonical = format!(
            "GET\n{path}\n{query}\nhost:{host}\nx-amz-content-sha256:{no_body}\nx-amz-date:{time}\n\n{SIGNED}\n{no_body}"
        );
        let scope = format!("{day}/{region}/s3/aws4_request");
        let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hex::encode(Sha256::digest(canonical)));
        let first_key = format!("AWS4{}", secret_key.expose()).into_bytes();
        let signature =
            hex::encode(scope.split('/').chain([text.as_str()]).fold(first_key, |key, part| hmac(&key, part)));
        let authorization =
            format!("AWS4-HMAC-SHA256 Credential={access_key}/{scope},SignedHeaders={SIGNED},Signature={signature}");
        let headers = [
            ("host", (*host).into()),
            ("x-amz-content-sha256", no_body),
            ("x-amz-date", (*time).into()),
            ("authorization", authorization),
        ];
        headers.map(|(name, value)| (name.into(), value)).into()
    }
}

fn hmac(key: &[u8], text: &str) -> Vec<u8> {
    // HMAC takes a key of any length.
    Hmac::<Sha256>::new_from_slice(key)
        .map(|mac| mac.chain_update(text).finalize().into_bytes().to_vec())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_signature_of_amazons_published_example() {
        let request = Request {
            host: "examplebucket.s3.amazonaws.com",
            path: "/",
            query: "max-keys=2&prefix=J",
            region: "us-east-1",
            time: "20130524T000000Z",
        };
        let headers = request.headers("id", &String::from("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY").into());
        assert!(headers[3].1.ends_with("=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"));
    }
}
