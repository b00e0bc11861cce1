//! `writer DEVICE ADDRESS`: the pod of the chaos test. It writes the blocks that the test names, and answers once the
//! kernel has, so the log of acknowledged writes is outside the guest.
//!
//! | Request | Answer |
//! |---|---|
//! | `write BLOCK STAMP` | `ok` once it is flushed |
//! | `scribble BLOCK STAMP` | `ok` once it is written, with no flush |
//! | `read` | the stamp of every block, after a flush |

use std::{
    error::Error,
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::{FileExt, OpenOptionsExt},
};

const BLOCK: usize = 4096;
/// The stamp that a block reads as if its ends differ.
const TORN: u64 = u64::MAX;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Result<()> {
    let [_, device, address] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: DEVICE ADDRESS".into());
    };
    for connection in TcpListener::bind(address)?.incoming() {
        let (device, connection) = (device.clone(), connection?);
        std::thread::spawn(move || serve(&device, &connection));
    }
    Ok(())
}

fn serve(device: &str, mut connection: &TcpStream) -> Result<()> {
    let device = File::options().read(true).write(true).custom_flags(nix::libc::O_DIRECT).open(device)?;
    let mut memory = vec![0; 257 * BLOCK];
    let start = memory.as_ptr().align_offset(BLOCK);
    for request in BufReader::new(connection).lines() {
        let answer = answer(&device, &mut memory[start..][..256 * BLOCK], &request?);
        connection.write_all((answer.unwrap_or_else(|error| error.to_string()) + "\n").as_bytes())?;
    }
    Ok(())
}

fn answer(mut device: &File, buffer: &mut [u8], request: &str) -> Result<String> {
    if let [verb, block, stamp] = request.split(' ').collect::<Vec<_>>()[..] {
        let bytes = stamp.parse::<u64>()?.to_le_bytes();
        buffer[..BLOCK].copy_from_slice(&bytes.repeat(BLOCK / bytes.len()));
        device.write_all_at(&buffer[..BLOCK], block.parse::<u64>()? * BLOCK as u64)?;
        if verb == "write" {
            device.sync_data()?;
        }
        return Ok("ok".into());
    }
    device.sync_data()?;
    let mut stamps = Vec::new();
    for offset in (0..device.seek(SeekFrom::End(0))?).step_by(buffer.len()) {
        device.read_exact_at(buffer, offset)?;
        for block in buffer.chunks(BLOCK) {
            let stamp =
                if block[..8] == block[BLOCK - 8..] { u64::from_le_bytes(block[..8].try_into()?) } else { TORN };
            stamps.push(stamp.to_string());
        }
    }
    Ok(stamps.join(" "))
}
