//! `cistern sync` against real servers on loopback: lighttpd, git, OpenSSH and SeaweedFS. Run it with `make sync-tests`.

mod archives;
mod buckets;
mod git;
mod http;
mod layout;
mod mock;
mod mock_bucket;
mod nested;
mod readers;
mod s3;
mod servers;
mod ssh;
mod support;
mod trees;
mod web;
