//! Backs up a local snapshot. A chunk is read only if it may hold data, and no earlier tree is known to have it.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use super::layout::{BLOCKS, Layout, SPAN_CHUNKS, name_of, offset_of};
use crate::{
    backup::{
        error::{BackupError, Result, unless_damaged},
        restic::{
            id::Id,
            pack::Kind,
            tree::{Node, Tree},
        },
        upload::{Contents, Upload, WORKERS, Workshop},
    },
    host::{
        direct::{Buffer, Disk},
        extents::Extents,
        zero::is_zeros,
    },
    model::{backup::upload::Checkpoint, id::VolumeId, size::Bytes},
    work::{
        pipeline::{self, Pipeline},
        tasks::locked,
    },
};

/// An upload that is cut short reads this much work again, and sends again only the packs that were not whole.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);

pub struct BlockSource {
    pub disk: Disk,
    pub allocated: Extents,
    /// An earlier snapshot of the volume that was backed up, and the ranges in which this one differs from it.
    pub base: Option<(VolumeId, Extents)>,
    /// Whether the volume has never been formatted. It then counts as zeros.
    pub blank: bool,
}

pub fn save_blocks(upload: Upload, source: &BlockSource) -> Result<()> {
    upload.run(|shop, description| {
        let checkpoint = shop.meter.reached().checkpoint;
        let earlier =
            checkpoint.as_ref().map(|at| at.chunk).or(shop.earlier.last().and_then(|it| it.description.chunk));
        let layout = Layout::new(source.disk.size, earlier.map(|chunk| chunk.0));
        description.size = Bytes(layout.size);
        description.chunk = Some(Bytes(layout.chunk));
        description.sector = Some(source.disk.sector_size);
        description.blank = source.blank;

        let plan = Plan::new(shop, source, layout, checkpoint.filter(|at| at.chunk.0 == layout.chunk))?;
        let mut spans =
            Spans { shop, layout, done: Vec::new(), chunks: Vec::new(), bytes: 0, saved_at: Instant::now() };
        let buffers = Mutex::new(Vec::new());
        let work = |job| match job {
            Step::Read(offset) => read_chunk(shop, &source.disk, layout, offset, &buffers),
            step => Ok(step),
        };
        pipeline::run(WORKERS, |pipeline| plan.feed(pipeline), work, |step| spans.take(step))?;

        let size = format!("{}\n", layout.size);
        let size = Node::file("size", size.len() as u64, vec![shop.writer.save(Kind::Data, size.as_bytes())?]);
        let blocks = Node::directory(BLOCKS, shop.writer.save_tree(Tree { nodes: spans.done })?);
        Ok(Contents { root: Tree { nodes: vec![blocks, size] }, bytes: spans.bytes })
    })
}

enum Step {
    /// The chunk at this offset is to be read. A worker turns this into `Stored`.
    Read(u64),
    /// These chunks are in the repository.
    Stored(Vec<(u64, Id)>),
    /// Every chunk of the span that starts here has been dealt with.
    SpanEnd(u64),
}

fn read_chunk(shop: &Workshop, disk: &Disk, layout: Layout, offset: u64, buffers: &Mutex<Vec<Buffer>>) -> Result<Step> {
    let length = |bytes: u64| usize::try_from(bytes).unwrap_or_default();
    let mut buffer = locked(buffers).pop().unwrap_or_else(|| Buffer::new(length(layout.chunk)));
    let bytes = &mut buffer[..length(layout.length_at(offset))];
    shop.writer.check_wanted()?;
    disk.read(bytes, offset).map_err(BackupError::io("read the snapshot"))?;
    let stored = if is_zeros(bytes) { Vec::new() } else { vec![(offset, shop.writer.save(Kind::Data, bytes)?)] };
    shop.meter.count(bytes.len());
    locked(buffers).push(buffer);
    Ok(Step::Stored(stored))
}

/// Which chunks must be read, and which trees have the others.
struct Plan<'a> {
    shop: &'a Workshop<'a>,
    layout: Layout,
    /// For each chunk.
    is_allocated: Vec<bool>,
    /// The spans of the base's backup, and for each chunk whether it has changed since.
    base: Option<(HashMap<u64, Id>, Vec<bool>)>,
    /// The spans that an earlier attempt has finished, and where they end.
    resumed: (HashMap<u64, Id>, u64),
}

impl<'a> Plan<'a> {
    fn new(shop: &'a Workshop, source: &BlockSource, layout: Layout, checkpoint: Option<Checkpoint>) -> Result<Self> {
        let is_allocated = touched(layout, Some(&source.allocated).filter(|_| !source.blank))?;
        let mut plan = Self { shop, layout, is_allocated, base: None, resumed: (HashMap::new(), 0) };
        if let Some((tree, end)) = checkpoint.and_then(|at| Some((Id::parse(&at.tree)?, at.offset.0))) {
            plan.resumed = plan.spans_in(tree)?.map_or(plan.resumed, |spans| (spans, end));
        }
        if let Some((base, changes)) = &source.base
            && let Some(backup) = shop.earlier.iter().find(|backup| backup.description.id == *base)
            && backup.description.chunk == Some(Bytes(layout.chunk))
            && !backup.description.blank
            && let Some(root) = unless_damaged(shop.reader.tree(backup.snapshot.tree))?
            && let Some(tree) = root.child(BLOCKS).and_then(|blocks| blocks.subtree)
        {
            plan.base = plan.spans_in(tree)?.zip(Some(touched(layout, Some(changes))?));
        }
        let is_due =
            |index: &usize| plan.is_allocated[*index] && plan.base.as_ref().is_none_or(|(_, changed)| changed[*index]);
        let sum = |end: usize| {
            Bytes((0..end).filter(is_due).map(|index| layout.length_at(index as u64 * layout.chunk)).sum())
        };
        let chunks = plan.is_allocated.len();
        let (read, total) = (sum(layout.chunk_at(plan.resumed.1).min(chunks)), sum(chunks));
        shop.meter.note(|reached| (reached.read, reached.total) = (read, total));
        Ok(plan)
    }

    /// The tree of each span by its offset. `None` if a prune has taken the tree, or it is damaged.
    fn spans_in(&self, tree: Id) -> Result<Option<HashMap<u64, Id>>> {
        let tree = unless_damaged(self.shop.reader.tree(tree))?;
        Ok(tree.and_then(|tree| tree.nodes.iter().map(|span| offset_of(span).zip(span.subtree)).collect()))
    }

    fn feed(&self, pipeline: &mut Pipeline<Step, Step, BackupError>) -> Result<()> {
        for (span, is_allocated) in self.is_allocated.chunks(SPAN_CHUNKS).enumerate() {
            if !is_allocated.contains(&true) {
                continue;
            }
            let (first, start) = (span * SPAN_CHUNKS, span as u64 * self.layout.span());
            let (known, changed) = match &self.base {
                _ if start < self.resumed.1 => (self.chunks_of(&self.resumed.0, start)?, None),
                Some((spans, changed)) => (self.chunks_of(spans, start)?, Some(changed)),
                None => (None, None),
            };
            let mut kept = Vec::new();
            for index in (first..first + is_allocated.len()).filter(|index| self.is_allocated[*index]) {
                let offset = index as u64 * self.layout.chunk;
                let known = known.as_ref().filter(|_| changed.is_none_or(|changed| !changed[index]));
                match known.map(|known| known.get(&offset)) {
                    // It was zeros, and still is.
                    Some(None) => {}
                    Some(Some(id)) if self.is_stored(*id, offset) => kept.push((offset, *id)),
                    _ => pipeline.submit(Step::Read(offset))?,
                }
            }
            pipeline.submit(Step::Stored(kept))?;
            pipeline.submit(Step::SpanEnd(start))?;
        }
        Ok(())
    }

    /// `None` if the span's tree cannot be read.
    fn chunks_of(&self, spans: &HashMap<u64, Id>, start: u64) -> Result<Option<HashMap<u64, Id>>> {
        let Some(tree) = spans.get(&start) else { return Ok(Some(HashMap::new())) };
        let tree = unless_damaged(self.shop.reader.tree(*tree))?;
        Ok(tree.and_then(|tree| self.layout.chunks_in(&tree)).map(HashMap::from_iter))
    }

    /// A chunk whose pack is lost is read again, and so is a last chunk that has grown.
    fn is_stored(&self, id: Id, offset: u64) -> bool {
        let entry = self.shop.reader.index.find(Kind::Data, id);
        entry.is_some_and(|entry| entry.blob.plain_length() == self.layout.length_at(offset))
    }
}

/// Says for each chunk whether one of the extents reaches into it.
fn touched(layout: Layout, extents: Option<&Extents>) -> Result<Vec<bool>> {
    let mut chunks = vec![false; layout.chunk_at(layout.size.next_multiple_of(layout.chunk))];
    let touch = |range: std::ops::Range<u64>| {
        chunks[layout.chunk_at(range.start)..=layout.chunk_at(range.end - 1)].fill(true);
        Ok(())
    };
    extents
        .map_or(Ok(()), |extents| extents.walk(0..layout.size, touch))
        .map_err(BackupError::io("map the snapshot"))?;
    Ok(chunks)
}

/// Builds the spans' trees from the workers' results.
struct Spans<'a> {
    shop: &'a Workshop<'a>,
    layout: Layout,
    done: Vec<Node>,
    /// Those of the span that is being read.
    chunks: Vec<(u64, Id)>,
    bytes: u64,
    saved_at: Instant,
}

impl Spans<'_> {
    fn take(&mut self, step: Step) -> Result<()> {
        self.shop.note_sent();
        match step {
            Step::Read(_) => {}
            Step::Stored(chunks) => self.chunks.extend(chunks),
            Step::SpanEnd(start) => self.end_span(start)?,
        }
        Ok(())
    }

    fn end_span(&mut self, start: u64) -> Result<()> {
        let (writer, mut chunks) = (self.shop.writer, std::mem::take(&mut self.chunks));
        chunks.sort_unstable();
        if !chunks.is_empty() {
            let tree = self.layout.tree_of(&chunks);
            self.bytes += tree.nodes.iter().map(|file| file.size).sum::<u64>();
            self.done.push(Node::directory(&name_of(start), writer.save_tree(tree)?));
        }
        if self.saved_at.elapsed() >= CHECKPOINT_INTERVAL {
            // Packs of data need no flush: the next attempt looks for each chunk before it relies on it.
            let tree = writer.save_tree(Tree { nodes: self.done.clone() })?.to_string();
            writer.flush(Kind::Tree)?;
            let checkpoint =
                Checkpoint { offset: Bytes(start + self.layout.span()), tree, chunk: Bytes(self.layout.chunk) };
            self.shop.meter.note(|reached| reached.checkpoint = Some(checkpoint));
            self.saved_at = Instant::now();
        }
        Ok(())
    }
}
