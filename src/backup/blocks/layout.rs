//! How a volume's chunks are arranged in trees. A span is a fixed range of the volume and has a tree of its own, so a
//! span in which nothing has changed adds nothing to the repository.

use crate::backup::restic::{
    id::Id,
    tree::{Node, Tree},
};

pub const BLOCKS: &str = "blocks";
pub const SPAN_CHUNKS: usize = 1024;
/// Small chunks make small increments. Larger volumes get larger chunks, since each takes memory in the index.
const SMALLEST_CHUNK: u64 = 256 << 10;
pub const LARGEST_CHUNK: usize = 4 << 20;
const USUAL_CHUNKS: u64 = 1 << 18;
/// A volume that grows keeps its chunk size up to this many chunks, since a new size means a full backup.
const MOST_CHUNKS: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    pub size: u64,
    pub chunk: u64,
}

impl Layout {
    /// `earlier` is the chunk size of the volume's last backup.
    pub fn new(size: u64, earlier: Option<u64>) -> Self {
        let sizes = SMALLEST_CHUNK..=LARGEST_CHUNK as u64;
        let fitting = (size / USUAL_CHUNKS).next_power_of_two().clamp(*sizes.start(), *sizes.end());
        let serves = |chunk: &u64| chunk.is_power_of_two() && sizes.contains(chunk) && size / chunk <= MOST_CHUNKS;
        Self { size, chunk: earlier.filter(serves).unwrap_or(fitting) }
    }

    pub fn span(self) -> u64 {
        self.chunk * SPAN_CHUNKS as u64
    }

    /// The number of the chunk that has this byte.
    pub fn chunk_at(self, offset: u64) -> usize {
        usize::try_from(offset / self.chunk).unwrap_or(usize::MAX)
    }

    /// Only the volume's last chunk can be short.
    pub fn length_at(self, offset: u64) -> u64 {
        self.chunk.min(self.size.saturating_sub(offset))
    }

    /// The tree of a span that has these chunks, which are in order of their offsets.
    pub fn tree_of(self, chunks: &[(u64, Id)]) -> Tree {
        let file = |run: &[(u64, Id)]| {
            let size = run.iter().map(|(offset, _)| self.length_at(*offset)).sum();
            Node::file(&name_of(run[0].0), size, run.iter().map(|(_, id)| *id).collect())
        };
        Tree { nodes: chunks.chunk_by(|(a, _), (b, _)| a + self.chunk == *b).map(file).collect() }
    }

    /// The reverse of `tree_of`. `None` if a name is no offset.
    pub fn chunks_in(self, tree: &Tree) -> Option<Vec<(u64, Id)>> {
        let mut chunks = Vec::new();
        for file in &tree.nodes {
            let start = offset_of(file)?;
            chunks.extend(file.chunks().iter().zip(0..).map(|(id, index)| (start + index * self.chunk, *id)));
        }
        Some(chunks)
    }
}

/// In decimal, with as many digits as make names sort like their offsets.
pub fn name_of(offset: u64) -> String {
    format!("{offset:016}")
}

pub fn offset_of(node: &Node) -> Option<u64> {
    str::from_utf8(&node.name.0).ok().filter(|name| name.len() <= 18)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_grow_with_the_volume_but_keep_their_size_while_they_can() {
        let kib = |gib: u64, earlier: Option<u64>| Layout::new(gib << 30, earlier.map(|kib| kib << 10)).chunk >> 10;
        assert_eq!([1, 64, 65, 1024, 1 << 16].map(|gib| kib(gib, None)), [256, 256, 512, 4096, 4096]);
        assert_eq!([256, 257].map(|gib| kib(gib, Some(256))), [256, 2048]);
        assert_eq!([0, 3, 1 << 20].map(|earlier| kib(1, Some(earlier))), [256; 3]);
    }

    #[test]
    fn each_run_of_chunks_is_a_file() {
        let layout = Layout { size: 450, chunk: 100 };
        let chunks = [0, 100, 300, 400].map(|offset: u64| (offset, Id::of(&offset.to_le_bytes())));
        let tree = layout.tree_of(&chunks);
        let files: Vec<_> = tree.nodes.iter().map(|file| (offset_of(file).unwrap(), file.size)).collect();
        assert_eq!(files, [(0, 200), (300, 150)]);
        assert_eq!(layout.chunks_in(&tree).unwrap(), chunks);
    }
}
