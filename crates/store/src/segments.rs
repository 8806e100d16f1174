//! Records in files of bounded size, mapped into memory for a search.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use memmap2::MmapOptions;
use parking_lot::Mutex;
use veilmatch_base::format::SEGMENT;
use veilmatch_base::{Error, Result, Secret};
use veilmatch_disk::{At, files};
use veilmatch_gallery::{Reading, Records, Run, record_bytes};
use veilmatch_os::start_writeback;
use veilmatch_sharing::{Setup, Side};

use crate::shares::{Erasure, Shares};

const HEADER_BYTES: u64 = 64;
/// Large enough for a hundred million templates to take a few thousand mappings.
const SEGMENT_BYTES: u64 = 64 << 20;

/// Segment `n` has the slots from `n * capacity`. Every segment but the last is full, or is gone
/// because all of its records were erased.
pub struct Segments {
    folder: PathBuf,
    /// The part of the header that all segments have in common.
    header: Vec<u8>,
    record_bytes: u64,
    capacity: u64,
    mapped: Mutex<HashMap<u64, Mapped>>,
}

#[derive(Clone)]
struct Mapped {
    /// The inode and the length of the file when it was mapped.
    identity: (u64, u64),
    bytes: Bytes,
}

impl Segments {
    pub fn new(folder: PathBuf, setup: &Setup, side: Side) -> Self {
        let record_bytes = record_bytes(&setup.spec) as u64;
        let fields = [SEGMENT.current, side as u32].map(u32::to_le_bytes).concat();
        let header =
            [&b"VEILSEGM"[..], &fields, &setup.gallery.0, &record_bytes.to_le_bytes()].concat();
        let capacity = SEGMENT_BYTES / record_bytes;
        Self { folder, header, record_bytes, capacity, mapped: Mutex::default() }
    }

    /// Writes records into a folder that is being filled, in any slots. [`Self::finish`] follows.
    pub fn put(&self, records: &Records) -> Result<()> {
        for (first, records) in &records.extents {
            let (slots, mut rest) =
                (*first..first + records.len() as u64 / self.record_bytes, &records[..]);
            for (segment, bytes) in self.spans(slots) {
                let part = rest.split_off(..(bytes.end - bytes.start) as usize).unwrap_or_default();
                self.start(segment)?.write_all_at(part, bytes.start).at(&self.path(segment))?;
            }
        }
        Ok(())
    }

    /// Makes durable what was put, with the other slots before `end` as if they had been erased.
    pub fn finish(&self, end: u64) -> Result<()> {
        self.open_segment(end).map(|(segment, _)| self.start(segment)).transpose()?;
        for segment in self.listed_from(0)? {
            let (file, len) = (self.start(segment)?, self.offset(segment, end));
            file.set_len(len).and_then(|()| file.sync_all()).at(&self.path(segment))?;
        }
        files::sync(&self.folder)
    }

    /// Opens a segment for writing, and makes it if need be.
    fn start(&self, segment: u64) -> Result<File> {
        let path = &self.path(segment);
        let file = files::private().create(true).open(path).at(path)?;
        file.write_all_at(&self.header(segment), 0).at(path).map(|()| file)
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.folder.join(format!("{segment:08}.seg"))
    }

    fn header(&self, segment: u64) -> Vec<u8> {
        let mut header = [&self.header[..], &segment.to_le_bytes()].concat();
        header.resize(HEADER_BYTES as usize, 0);
        header
    }

    /// Each segment that `slots` reach, with their bytes in its file.
    fn spans(&self, slots: Range<u64>) -> impl Iterator<Item = (u64, Range<u64>)> {
        let segments = slots.start / self.capacity..slots.end.div_ceil(self.capacity);
        segments.filter(move |_| slots.start < slots.end).map(move |segment| {
            (segment, self.offset(segment, slots.start)..self.offset(segment, slots.end))
        })
    }

    /// Where `slot` starts in a segment's file; for a slot of another segment, the nearer end.
    fn offset(&self, segment: u64, slot: u64) -> u64 {
        HEADER_BYTES
            + slot.saturating_sub(segment * self.capacity).min(self.capacity) * self.record_bytes
    }

    /// Opens a segment that must be ours and at least `len` bytes long.
    fn open(&self, segment: u64, len: u64, write: bool) -> Result<(File, Metadata)> {
        let path = &self.path(segment);
        let file = File::options().read(true).write(write).open(path).at(path)?;
        let metadata = file.metadata().at(path)?;
        if metadata.len() < len {
            return Err(truncated(path, metadata.len(), len));
        }
        let mut header = [0; HEADER_BYTES as usize];
        file.read_exact_at(&mut header, 0).at(path)?;
        if header[..] != self.header(segment) {
            return Err(Error::corrupt(path.display(), "its header is wrong, or is another's"));
        }
        Ok((file, metadata))
    }

    /// The first `len` bytes of a segment. The file is looked at every time: to touch a mapping
    /// past the end of a truncated file would kill the process.
    fn map(&self, segment: u64, len: u64, cached: Option<Mapped>) -> Result<Mapped> {
        let (file, metadata) = self.open(segment, len, false)?;
        let identity = (metadata.ino(), len);
        if let Some(cached) = cached.filter(|cached| cached.identity == identity) {
            return Ok(cached);
        }
        // SAFETY: committed records change only by erasure, which waits for all readers. Whatever
        // else writes to the file is damage, which the checksum of each record is there to catch.
        #[allow(unsafe_code)]
        let map = unsafe { MmapOptions::new().len(len as usize).populate().map(&file) };
        Ok(Mapped { identity, bytes: Bytes::from_owner(map.at(&self.path(segment))?) })
    }

    fn sweep(&self, runs: &[Run]) -> Result<Vec<(u64, Bytes)>> {
        let spans = runs.iter().flat_map(|run| self.spans(run.slots()));
        let lens: BTreeMap<_, _> = spans.map(|(segment, bytes)| (segment, bytes.end)).collect();
        let mut mapped = self.mapped.lock();
        let mut cached = std::mem::take(&mut *mapped);
        let extent = |(segment, len)| {
            let map = self.map(segment, len, cached.remove(&segment))?;
            let records = map.bytes.slice(HEADER_BYTES as usize..);
            mapped.insert(segment, map);
            Ok((segment * self.capacity, records))
        };
        lens.into_iter().map(extent).collect()
    }

    /// Plain reads, since a fault in a mapping would read the neighbours too.
    fn pick(&self, runs: &[Run]) -> Result<Vec<(u64, Bytes)>> {
        let extent = |(segment, bytes): (u64, Range<u64>)| {
            let (file, _) = self.open(segment, bytes.end, false)?;
            let mut records = Secret::<u8>::zeroed((bytes.end - bytes.start) as usize);
            file.read_exact_at(&mut records, bytes.start).at(&self.path(segment))?;
            let first = segment * self.capacity + (bytes.start - HEADER_BYTES) / self.record_bytes;
            Ok((first, records.into()))
        };
        runs.iter().flat_map(|run| self.spans(run.slots())).map(extent).collect()
    }

    /// The segments in the folder from `first` on.
    fn listed_from(&self, first: u64) -> Result<Vec<u64>> {
        let mut segments = Vec::new();
        for entry in fs::read_dir(&self.folder).at(&self.folder)? {
            let path = entry.at(&self.folder)?.path();
            let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            segments.extend(number.filter(|&number| number >= first && path == self.path(number)));
        }
        Ok(segments)
    }

    /// The last segment and its length, if it has room for more.
    fn open_segment(&self, end: u64) -> Option<(u64, u64)> {
        let segment = end / self.capacity;
        (!end.is_multiple_of(self.capacity)).then(|| (segment, self.offset(segment, end)))
    }

    fn remove(&self, segment: u64) -> Result<()> {
        let path = &self.path(segment);
        self.mapped.lock().remove(&segment);
        fs::remove_file(path).at(path)?;
        files::sync_parent(path)
    }

    /// Erases byte ranges of one segment, each given with the gap around it.
    fn erase_in(&self, segment: u64, ranges: &[[Range<u64>; 2]]) -> Result<()> {
        let path = &self.path(segment);
        let file = match File::options().write(true).open(path) {
            // An erasure that was cut short is done again, and may have got this far.
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
            opened => opened.at(path)?,
        };
        let len = file.metadata().at(path)?.len();
        let zeros = vec![0; 1 << 20];
        for [bytes, _] in ranges {
            for start in (bytes.start..bytes.end.min(len)).step_by(zeros.len()) {
                let zeros = &zeros[..zeros.len().min((bytes.end.min(len) - start) as usize)];
                file.write_all_at(zeros, start).at(path)?;
            }
        }
        // The zeros must reach the disk before their blocks are given up.
        file.sync_data().at(path)?;
        for [_, gap] in ranges {
            if gap.end - gap.start == self.capacity * self.record_bytes {
                return self.remove(segment);
            }
            release(&file, gap);
        }
        Ok(())
    }
}

impl Shares for Segments {
    fn read(&self, runs: &[Run], reading: Reading) -> Result<Records> {
        let extents = match reading {
            Reading::Scan => self.sweep(runs)?,
            Reading::Pick => self.pick(runs)?,
        };
        Ok(Records { extents })
    }

    fn append(&self, end: u64, mut records: &[u8]) -> Result<()> {
        for (segment, bytes) in self.spans(end..end + records.len() as u64 / self.record_bytes) {
            let path = &self.path(segment);
            let file = if bytes.start == HEADER_BYTES {
                let file = files::private().create(true).truncate(true).open(path).at(path)?;
                file.write_all_at(&self.header(segment), 0).at(path)?;
                file
            } else {
                self.open(segment, bytes.start, true)?.0
            };
            let part = records.split_off(..(bytes.end - bytes.start) as usize).unwrap_or_default();
            file.write_all_at(part, bytes.start).at(path)?;
            if bytes.end == self.offset(segment, u64::MAX) {
                start_writeback(&file);
            }
        }
        Ok(())
    }

    fn sync(&self, slots: Range<u64>) -> Result<()> {
        for (segment, bytes) in self.spans(slots) {
            let path = &self.path(segment);
            self.open(segment, bytes.end, true)?.0.sync_data().at(path)?;
            if bytes.start == HEADER_BYTES {
                files::sync_parent(path)?;
            }
        }
        Ok(())
    }

    fn ends_at(&self, end: u64) -> Result<bool> {
        if let Some((segment, len)) = self.open_segment(end)
            && self.open(segment, len, false)?.1.len() > len
        {
            return Ok(false);
        }
        Ok(self.listed_from(end.div_ceil(self.capacity))?.is_empty())
    }

    fn truncate(&self, end: u64) -> Result<()> {
        // Where overwriting takes space and there is none, dropping them is still the lesser evil.
        let overwrite = |segment, from| self.erase_in(segment, &[[from..u64::MAX, 0..0]]).ok();
        for segment in self.listed_from(end.div_ceil(self.capacity))? {
            overwrite(segment, HEADER_BYTES);
            self.remove(segment)?;
        }
        if let Some((segment, len)) = self.open_segment(end) {
            let (file, metadata) = self.open(segment, len, true)?;
            if metadata.len() > len {
                overwrite(segment, len);
                file.set_len(len).and_then(|()| file.sync_all()).at(&self.path(segment))?;
            }
        }
        Ok(())
    }

    fn erase(&self, erasures: &[Erasure]) -> Result<()> {
        let mut by_segment = BTreeMap::<_, Vec<_>>::new();
        for Erasure { slots, gap } in erasures {
            for (segment, bytes) in self.spans(slots.clone()) {
                let gap = self.offset(segment, gap.start)..self.offset(segment, gap.end);
                by_segment.entry(segment).or_default().push([bytes, gap]);
            }
        }
        by_segment.into_iter().try_for_each(|(segment, ranges)| self.erase_in(segment, &ranges))
    }

    fn place_of(&self, slot: u64) -> String {
        self.path(slot / self.capacity).display().to_string()
    }
}

/// Gives back the whole blocks among erased bytes, where the file system can.
fn release(file: &File, bytes: &Range<u64>) {
    const BLOCK: u64 = 4096;
    let (start, end) = (bytes.start.next_multiple_of(BLOCK), bytes.end / BLOCK * BLOCK);
    if start < end {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{FallocateFlags as Flags, fallocate};
            fallocate(file, Flags::PUNCH_HOLE | Flags::KEEP_SIZE, start, end - start).ok();
        }
    }
}

fn truncated(path: &Path, len: u64, needed: u64) -> Error {
    Error::corrupt(path.display(), format_args!("it is truncated to {len} of {needed} bytes"))
}
