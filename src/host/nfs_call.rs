//! Single RPCs to an NFSv4 server, for facts that the kernel's client does not expose.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

const LAST_FRAGMENT: u32 = 1 << 31;
const MAX_REPLY_BYTES: u32 = 1024;
const DEADLINE: Duration = Duration::from_secs(5);

const PUTROOTFH: u32 = 24;
const GETATTR: u32 = 9;
const EXCHANGE_ID: u32 = 42;
const FSID: u32 = 1 << 8;

/// Whether the server's root is on the filesystem with this id.
pub async fn has_root_on(server: SocketAddr, (major, minor): (u64, u64)) -> io::Result<bool> {
    let reply = compound(server, 0, &[&[PUTROOTFH], &[GETATTR, 1, FSID]]).await?;
    // Only a reply in which both operations succeeded ends in an fsid.
    Ok(reply.ends_with(&[major.to_be_bytes(), minor.to_be_bytes()].concat()))
}

/// The name by which clients tell this server from others: the major id of its `server_owner4` (RFC 8881).
pub async fn server_name(server: SocketAddr) -> io::Result<String> {
    // A verifier, a client name of four bytes, no flags, no state protection and no implementation id.
    // The client is never confirmed, so the server forgets it.
    let arguments = [EXCHANGE_ID, 0, 0, 4, u32::from_be_bytes(*b"who?"), 0, 0, 0];
    let reply = compound(server, 1, &[&arguments]).await?;
    name_in(&reply).ok_or_else(|| io::Error::other("the server did not give its name"))
}

fn name_in(reply: &[u8]) -> Option<String> {
    const STATUS_WORD: usize = 6;
    const LENGTH_WORD: usize = 18;
    let word = |index: usize| Some(u32::from_be_bytes(*reply.get(index * 4..)?.first_chunk()?));
    let length = word(LENGTH_WORD).filter(|_| word(STATUS_WORD) == Some(0))?;
    let name = reply.get((LENGTH_WORD + 1) * 4..)?.get(..length as usize)?;
    Some(String::from_utf8_lossy(name).into())
}

async fn compound(server: SocketAddr, minor_version: u32, operations: &[&[u32]]) -> io::Result<Vec<u8>> {
    let count = u32::try_from(operations.len()).map_err(io::Error::other)?;
    let words = [
        // An RPC call to NFS 4's COMPOUND.
        &[1, 0, 2, 100_003, 4, 1][..],
        // AUTH_SYS as root, and no verifier.
        &[1, 20, 0, 0, 0, 0, 0, 0, 0],
        // An empty tag, the minor version, and the number of operations.
        &[0, minor_version, count],
        &operations.concat(),
    ]
    .concat();
    let call: Vec<u8> = words.into_iter().flat_map(u32::to_be_bytes).collect();
    let exchange = async {
        let mut stream = TcpStream::connect(server).await?;
        let header = LAST_FRAGMENT | u32::try_from(call.len()).map_err(io::Error::other)?;
        stream.write_all(&[&header.to_be_bytes()[..], &call].concat()).await?;
        let mut reply = vec![0; (stream.read_u32().await? & !LAST_FRAGMENT).min(MAX_REPLY_BYTES) as usize];
        stream.read_exact(&mut reply).await.map(|_| reply)
    };
    timeout(DEADLINE, exchange).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_and_successful_reply_has_a_name() {
        let words = [1, 1, 0, 0, 0, 0, 0, 0, 1, EXCHANGE_ID, 0, 7, 7, 1, 0, 0, 0, 0, 5];
        let mut reply: Vec<u8> = words.into_iter().flat_map(u32::to_be_bytes).chain(*b"share\0\0\0").collect();
        assert_eq!(name_in(&reply).as_deref(), Some("share"));
        assert!((0..reply.len() - 3).all(|cut| name_in(&reply[..cut]).is_none()));
        reply[27] = 13;
        assert_eq!(name_in(&reply), None);
    }
}
