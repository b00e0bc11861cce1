//! What a volume must hold. Between two checks each block is written at most once, so no write hides the loss of another.

use std::collections::HashMap;

pub const BLOCKS: usize = 16384;
/// The blocks in one region of md's bitmap.
pub const REGION: usize = 1024;

pub struct Ledger {
    /// The stamp of each block at the last check.
    checked: Vec<u64>,
    /// The stamp that each block has been sent since, and whether that was acknowledged.
    sent: HashMap<usize, (u64, bool)>,
    stamps: u64,
    pub acknowledged: u64,
}

impl Ledger {
    pub fn new() -> Self {
        Self { checked: vec![0; BLOCKS], sent: HashMap::new(), stamps: 0, acknowledged: 0 }
    }

    /// Returns the first free block from `start` on, and its new stamp.
    pub fn issue(&mut self, start: usize) -> Option<(usize, u64)> {
        let block = (start..BLOCKS).chain(0..start).find(|block| !self.sent.contains_key(block))?;
        self.stamps += 1;
        self.sent.insert(block, (self.stamps, false));
        Some((block, self.stamps))
    }

    pub fn acknowledge(&mut self, block: usize, stamp: u64) {
        self.acknowledged += 1;
        self.sent.insert(block, (stamp, true));
    }

    /// Returns the blocks that hold what they must not.
    pub fn check(&mut self, found: Vec<u64>) -> Vec<usize> {
        assert_eq!(found.len(), BLOCKS);
        let is_right = |block: &usize| match self.sent.get(block) {
            Some(&(stamp, is_acknowledged)) => {
                found[*block] == stamp || !is_acknowledged && found[*block] == self.checked[*block]
            }
            None => found[*block] == self.checked[*block],
        };
        let wrong = (0..BLOCKS).filter(|block| !is_right(block)).collect();
        self.sent.clear();
        self.checked = found;
        wrong
    }
}
