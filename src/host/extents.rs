//! The ranges of a volume that hold data, or that have changed. Ranges are streamed, and never all held in memory.

use std::{
    fs::File,
    io::{self, BufReader, Seek},
    ops::Range,
};

use quick_xml::events::{BytesStart, Event};
use rustix::{
    fs::{SeekFrom, seek},
    io::Errno,
};

use super::direct::ALIGNMENT;

pub enum Extents {
    All,
    /// A sparse file's data, without its holes.
    Sparse(File),
    /// A thin device's mapped blocks: the output of `thin_delta` for any device, and then this one.
    Mapped(File),
    /// The blocks in which two thin devices differ: the output of `thin_delta` for the pair.
    Changed(File),
}

type Visit<'a> = &'a mut dyn FnMut(Range<u64>) -> io::Result<()>;

impl Extents {
    /// For the blocks in which a device differs from its base, that device's mapped blocks.
    pub fn mapped_of_changed(&self) -> io::Result<Option<Self>> {
        if let Self::Changed(file) = self { file.try_clone().map(Self::Mapped).map(Some) } else { Ok(None) }
    }

    /// Visits the extents in order, clipped to `within` and with neighbours joined.
    pub fn walk(&self, within: Range<u64>, mut visit: impl FnMut(Range<u64>) -> io::Result<()>) -> io::Result<()> {
        let mut held = within.start..within.start;
        let mut join = |found: Range<u64>| {
            let found = found.start.max(within.start)..found.end.min(within.end);
            if found.is_empty() {
                Ok(())
            } else if found.start <= held.end {
                held.end = held.end.max(found.end);
                Ok(())
            } else {
                let earlier = std::mem::replace(&mut held, found);
                if earlier.is_empty() { Ok(()) } else { visit(earlier) }
            }
        };
        match self {
            Self::All => join(within.clone()),
            Self::Sparse(file) => walk_data(file, within.clone(), &mut join),
            Self::Mapped(file) => walk_delta(file, "left_only", &mut join),
            Self::Changed(file) => walk_delta(file, "same", &mut join),
        }?;
        if held.is_empty() { Ok(()) } else { visit(held) }
    }
}

fn walk_data(file: &File, Range { mut start, end }: Range<u64>, visit: Visit) -> io::Result<()> {
    const UNIT: u64 = ALIGNMENT as u64;
    while start < end {
        let data = match seek(file, SeekFrom::Data(start)) {
            Err(Errno::NXIO) => break,
            data => data?,
        };
        start = seek(file, SeekFrom::Hole(data))?.max(data + 1).next_multiple_of(UNIT);
        visit(data - data % UNIT..start)?;
    }
    Ok(())
}

/// Parses the output of `thin_delta`. Anything unknown is an error, since a skipped range would be data
/// that is not copied.
fn walk_delta(mut file: &File, left_out: &str, visit: Visit) -> io::Result<()> {
    file.rewind()?;
    let (mut reader, mut buffer) = (quick_xml::Reader::from_reader(BufReader::new(file)), Vec::new());
    let (mut block, mut reached) = (0, 0);
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer).map_err(io::Error::other)? {
            Event::Start(element) | Event::Empty(element) => match element.name().as_ref() {
                "superblock" => block = number(&element, "data_block_size")?.saturating_mul(512),
                "diff" => {}
                name @ ("same" | "different" | "left_only" | "right_only") => {
                    let start = number(&element, "begin")?.saturating_mul(block);
                    if block == 0 || start < reached {
                        return Err(unreadable("its ranges are out of order"));
                    }
                    reached = start.saturating_add(number(&element, "length")?.saturating_mul(block));
                    if name != left_out {
                        visit(start..reached)?;
                    }
                }
                name => return Err(unreadable(&format!("<{name}> is unknown"))),
            },
            Event::End(element) if element.name().as_ref() == "superblock" => return Ok(()),
            Event::Eof => return Err(unreadable("it is cut short")),
            _ => {}
        }
    }
}

fn number(element: &BytesStart, name: &str) -> io::Result<u64> {
    let value = element.try_get_attribute(name).ok().flatten();
    let number = value.and_then(|value| value.value.parse().ok());
    number.ok_or_else(|| unreadable(&format!("{name} is not a number")))
}

fn unreadable(problem: &str) -> io::Error {
    io::Error::other(format!("the output of thin_delta is unreadable: {problem}"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const DELTA: &str = r#"<superblock uuid="" time="1" data_block_size="128"><diff left="1" right="2">
        <same begin="0" length="2"/> <different begin="2" length="1"/> <right_only begin="3" length="1"/>
        <same begin="4" length="1"/> <left_only begin="9" length="3"/></diff></superblock>"#;

    fn chunks(kind: fn(File) -> Extents, text: &str, within: Range<u64>) -> io::Result<Vec<Range<u64>>> {
        let (mut file, mut found) = (tempfile::tempfile().unwrap(), Vec::new());
        file.write_all(text.as_bytes()).unwrap();
        kind(file).walk(within.start << 16..within.end << 16, |range| {
            found.push(range.start >> 16..range.end >> 16);
            Ok(())
        })?;
        Ok(found)
    }

    #[test]
    fn ranges_are_joined_and_clipped() {
        assert_eq!(chunks(Extents::Changed, DELTA, 0..99).unwrap(), [2..4, 9..12]);
        assert_eq!(chunks(Extents::Changed, DELTA, 3..10).unwrap(), [3..4, 9..10]);
        assert_eq!(chunks(Extents::Mapped, DELTA, 0..99).unwrap(), [Range { start: 0, end: 5 }]);
        assert_eq!(chunks(Extents::Changed, DELTA, 4..9).unwrap(), []);
    }

    #[test]
    fn output_that_may_hide_a_change_is_refused() {
        for (old, new, words) in [
            ("</diff></superblock>", "", "cut short"),
            ("<different", "<moved", "<moved> is unknown"),
            ("begin=\"9\"", "begin=\"1\"", "out of order"),
            ("length=\"3\"", "length=\"-3\"", "length is not a number"),
        ] {
            let error = chunks(Extents::Changed, &DELTA.replace(old, new), 0..99).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
