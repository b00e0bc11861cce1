//! `cistern sync` against real servers on loopback: lighttpd, git, OpenSSH and SeaweedFS. Run it with `make sync-tests`.

mod git;
mod http;
mod layout;
mod mock;
mod nested;
mod s3;
mod servers;
mod ssh;
mod support;
mod trees;
