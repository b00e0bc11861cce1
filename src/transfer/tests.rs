//! Tests of the sender and the receiver together, on files and over loopback.

use std::{fs, io::Write, os::unix::fs::FileExt, path::Path, sync::Arc};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use proptest::prelude::*;

use super::{
    chunks::{CHUNK, digests_of},
    client::RemotePeer,
    error::Result,
    peer::{Caller, PeerApi},
    receive::Receiver,
    send::{DiskSource, send_pieces},
    server::Listener,
    source::{Answers, Digests, header_of},
    tls::PeerIdentity,
    wire::{MapRequest, Method, Order, Piece, answer::Body, piece::Kind},
};
use crate::{
    host::{direct::Disk, extents::Extents},
    model::{error::ModelError, failure::Failure, intake::Progress, node::NodeReport},
    work::{stop::Stop, tasks::Tasks},
};

/// Writes an image and returns its bytes. Each of `chunks` is 0 for a hole, or one more than the byte to fill it with.
fn image(path: &Path, chunks: &[u8], tail: usize) -> Vec<u8> {
    let file = fs::File::create(path).unwrap();
    for (index, fill) in chunks.iter().enumerate().filter(|(_, fill)| **fill > 0) {
        file.write_all_at(&vec![fill - 1; CHUNK], (index * CHUNK) as u64).unwrap();
    }
    file.set_len((chunks.len() * CHUNK + tail) as u64).unwrap();
    fs::read(path).unwrap()
}

fn allocated(disk: &Disk) -> Extents {
    Extents::Sparse(disk.image().unwrap().unwrap())
}

fn source(path: &Path) -> DiskSource {
    let disk = Disk::open(path).unwrap();
    DiskSource { extents: Some(allocated(&disk)), disk, blank: false, stop: Stop::when(|| false) }
}

fn receiver(path: &Path, method: Method) -> Receiver {
    let disk = Arc::new(Disk::open_for_writing(path).unwrap());
    let mut receiver = Receiver::new(disk, method, Progress::default());
    receiver.verifies = true;
    receiver
}

async fn pieces(from: &Path, to: &Path, receiver: &Receiver) -> Vec<Piece> {
    let disk = Arc::new(Disk::open(to).unwrap());
    let (start, end, method) = (receiver.progress.offset.0, disk.size, receiver.method);
    let order = Order { method: method.into(), start, end, ..Order::default() };
    let mut answers = send_pieces(source(from), &order, digests_of(disk.clone(), allocated(&disk), true, start..end));
    header_of(&mut answers).await.unwrap();
    answers
        .map_ok(|body| if let Body::Piece(piece) = body { piece } else { panic!("{body:?}") })
        .try_collect()
        .await
        .unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..crate::model::seeded() })]

    #[test]
    fn a_transfer_that_is_interrupted_anywhere_ends_equal_and_sends_only_what_it_must(
        pairs in prop::collection::vec((0..4_u8, 0..4_u8), 1..24),
        tail in 0..3_usize,
        is_level: bool,
        compare: bool,
        stop_after in 0..8_usize,
    ) {
        let (directory, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
        let (from, to) = (directory.path().join("from"), directory.path().join("to"));
        let (theirs, ours): (Vec<u8>, Vec<u8>) = pairs.iter().copied().unzip();
        // The copy is larger, or else both end in part of a chunk, which only the source has written.
        let (mut expected, written_tail) = (image(&from, &theirs, 0), if is_level { tail * 4096 } else { 0 });
        fs::File::options().append(true).open(&from).unwrap().write_all(&vec![9; written_tail]).unwrap();
        expected.extend(vec![9; written_tail]);
        let more = if is_level { vec![] } else { vec![3] };
        expected.resize(image(&to, &[ours, more].concat(), tail * 4096).len(), 0);

        let (mut receiver, mut data) = (receiver(&to, if compare { Method::Compare } else { Method::Whole }), 0);
        for most in [stop_after, usize::MAX] {
            for piece in runtime.block_on(pieces(&from, &to, &receiver)).iter().take(most) {
                receiver.take(piece).unwrap();
                data += piece.data.len();
            }
        }
        prop_assert!(receiver.is_complete() && fs::read(&to).unwrap() == expected);
        let needed = pairs.iter().filter(|(theirs, ours)| *theirs > 1 && !(compare && theirs == ours)).count();
        prop_assert_eq!(data, needed * CHUNK + written_tail);
    }
}

type Damage = fn(&mut Piece);

#[tokio::test]
async fn a_damaged_piece_is_refused_and_nothing_of_it_is_written() {
    let directory = tempfile::tempdir().unwrap();
    let (from, to) = (directory.path().join("from"), directory.path().join("to"));
    let (_, before) = (image(&from, &[2], 0), image(&to, &[3], 0));
    let mut receiver = receiver(&to, Method::Whole);
    let sound = pieces(&from, &to, &receiver).await.remove(0);
    let damages: [(Damage, &str); 6] = [
        (|piece| piece.data[9] ^= 1, "checksum"),
        (|piece| piece.offset = 4096, "where 0 was next"),
        (|piece| piece.length = u64::MAX, "where 0 was next"),
        (|piece| piece.data.truncate(4096), "wrong length"),
        (|piece| piece.kind = 9, "unknown kind"),
        (|piece| piece.set_kind(Kind::Same), "does not fit"),
    ];
    for (damage, words) in damages {
        let mut piece = sound.clone();
        damage(&mut piece);
        let error = receiver.take(&piece).unwrap_err().to_string();
        assert!(error.contains(words) && fs::read(&to).unwrap() == before, "{error}");
    }
}

/// A server that reports each caller's fingerprint back to it.
struct Echo;

#[async_trait]
impl PeerApi for Echo {
    async fn read(self: Arc<Self>, _: Caller, _: Order, _: Digests) -> Result<Answers> {
        Ok(stream::empty().boxed())
    }

    async fn map(self: Arc<Self>, caller: Caller, _: MapRequest) -> Result<Answers> {
        let Caller::Peer(fingerprint) = caller else { panic!("a call from the network counted as the process's own") };
        Err(ModelError::NoSuchSnapshot(fingerprint).into())
    }
}

#[tokio::test]
async fn each_side_knows_the_other_by_its_fingerprint() {
    let (server, client) = (PeerIdentity::generate().unwrap(), PeerIdentity::generate().unwrap());
    let listener = Listener::bind(([127, 0, 0, 1], 0).into(), &server).await.unwrap();
    let mut report = NodeReport { peer: Some(listener.peer.clone()), ..NodeReport::default() };
    listener.serve(&Tasks::default(), Arc::new(Echo));

    let remote = RemotePeer::connect(&client, "a", Some(report.clone())).await.unwrap();
    let mut answers = remote.map(Caller::ThisProcess, MapRequest::default()).await.unwrap();
    let error = header_of(&mut answers).await.unwrap_err();
    assert_eq!(error.to_string(), format!("on node a: snapshot {} does not exist", client.fingerprint()));
    assert_eq!(error.reason(), crate::model::failure::Reason::NotFound);

    report.peer.as_mut().unwrap().fingerprint = client.fingerprint();
    let error = RemotePeer::connect(&client, "a", Some(report)).await.err().unwrap().to_string();
    assert!(error.contains("its certificate is not the one in its NodePools"), "{error}");
}
