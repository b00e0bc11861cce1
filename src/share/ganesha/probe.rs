//! Asks the server, over NFS 4.0, which filesystem its root is on.

use std::{io, net::Ipv4Addr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use super::config::FILESYSTEM_ID;
use crate::model::share::NFS_PORT;

const LAST_FRAGMENT: u32 = 1 << 31;
const MAX_REPLY_BYTES: u32 = 1024;

pub async fn await_export() {
    while !matches!(timeout(Duration::from_secs(10), ask()).await, Ok(Ok(reply)) if shows_export(&reply)) {
        sleep(Duration::from_millis(500)).await;
    }
}

async fn ask() -> io::Result<Vec<u8>> {
    let words = [
        // An RPC call to NFS 4's COMPOUND.
        &[1, 0, 2, 100_003, 4, 1][..],
        // AUTH_SYS as root, and no verifier.
        &[1, 20, 0, 0, 0, 0, 0, 0, 0],
        // No tag, minor version 0, and two operations: PUTROOTFH, and GETATTR of fsid.
        &[0, 0, 2, 24, 9, 1, 1 << 8],
    ]
    .concat();
    let call: Vec<u8> = words.into_iter().flat_map(u32::to_be_bytes).collect();
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, NFS_PORT)).await?;
    stream.write_u32(LAST_FRAGMENT | u32::try_from(call.len()).map_err(io::Error::other)?).await?;
    stream.write_all(&call).await?;
    let mut reply = vec![0; (stream.read_u32().await? & !LAST_FRAGMENT).min(MAX_REPLY_BYTES) as usize];
    stream.read_exact(&mut reply).await.map(|_| reply)
}

/// Only a reply in which both operations succeeded ends in an fsid.
fn shows_export(reply: &[u8]) -> bool {
    reply.ends_with(&[FILESYSTEM_ID.0.to_be_bytes(), FILESYSTEM_ID.1.to_be_bytes()].concat())
}
