//! The pass over the stored records: a server's share of every score.

use std::ops::Range;

use veilmatch_base::codec::digest;
use veilmatch_base::{Compute, Result};
use veilmatch_kernels::Word;

use super::Server;
use super::session::Session;
use crate::circuit::pieces;
use crate::layout::Layout;
use crate::setup::in_ring;
use crate::shape::Shape;
use crate::shards::{Errand, Shards};
use crate::sweep::{Probes, Products, Sink, tile_rows};
use crate::{Reading, Records, Run};

/// A check reads so much of the store at a time on each thread.
const CHECKED_BYTES: usize = 8 << 20;

/// The records of a search.
pub struct View<'a> {
    pub layout: &'a Layout,
    /// None of them, if `shards` have them.
    pub records: Records,
    shards: Option<&'a Shards>,
}

impl Server {
    pub(super) fn view<'a>(&'a self, layout: &'a Layout, reading: Reading) -> Result<View<'a>> {
        let shards = self.shards.as_ref().filter(|_| reading == Reading::Sweep);
        let records = match shards {
            Some(_) => Records { extents: Vec::new() },
            None => self.store.records(layout.runs(), reading)?,
        };
        Ok(View { layout, records, shards })
    }

    /// The probes, ready to share a pass with other searches of the same records.
    pub(super) fn probes<W: Word>(&self, session: &Session, view: &View, words: &[W]) -> Probes {
        let less_norms = session.spec.encoding().subtracts_norms;
        let subject = (session.standing.committed.history, view.layout.digest(), less_norms);
        Probes::new(
            Shape::of(&self.setup.spec),
            words,
            digest("veilmatch gallery records", &subject),
        )
    }

    /// This server's share of each product, less the record's squared norm if `less_norms`, plus
    /// twice the product of the skews.
    pub(super) fn products<W: Word>(
        &self,
        session: &Session,
        view: &View,
        probes: &Probes,
        rows: Range<usize>,
        less_norms: bool,
    ) -> Result<Products> {
        let View { layout, records, shards } = view;
        let scan = |rows, sink: &mut Sink<W>| {
            self.format.scan(&*self.store, (layout, records), rows, less_norms, sink)
        };
        let shards = shards.map(|shards| Errand { shards, layout, less_norms });
        self.sweeps.run((session.compute, session.meter), probes, rows, shards, scan)
    }

    /// Has the workers, if any, load their parts of the gallery as it is now and drop all else.
    /// Returns the bytes on each. Searches do not depend on this, as a worker loads what it lacks.
    ///
    /// `reading` is what keeps commits out. It is dropped before the loading, which may take minutes.
    #[doc(hidden)]
    pub fn tend_shards(&self, reading: impl Sized) -> Result<Vec<u64>> {
        let Some(shards) = &self.shards else { return Ok(Vec::new()) };
        let runs = self.runs()?;
        drop(reading);
        shards.hold(&runs)
    }

    /// The records of the gallery as it is now. Commits must be kept out meanwhile.
    #[doc(hidden)]
    pub fn runs(&self) -> Result<Vec<Run>> {
        Ok(self.layout(&self.state()?)?.runs().to_vec())
    }

    /// Whether no change is under way, or has left anything behind.
    #[doc(hidden)]
    pub fn is_tidy(&self) -> Result<bool> {
        self.store.is_tidy()
    }

    pub(super) async fn check(&self, session: &mut Session<'_>) -> Result<()> {
        self.check_store()?;
        session.agree_on_rows(Layout::new(self.store.runs()?)?.digest()).await
    }

    /// Reads this server's whole catalogue and every record for damage, in the store itself.
    #[doc(hidden)]
    pub fn check_store(&self) -> Result<()> {
        self.store.check()?;
        let (layout, format, store) =
            (Layout::new(self.store.runs()?)?, &self.format, &*self.store);
        let (compute, record_bytes) = (Compute::current()?, format.record_bytes());
        let sum = |_, records: &[u8], sums: &mut [u64]| {
            compute.backend.checksums(format.entries(records), format.key(), sums)
        };
        let check = |rows: Range<usize>| {
            let runs: Vec<_> = layout.tiles(rows.clone(), usize::MAX).map(|(_, run)| run).collect();
            let (records, tiles) =
                (store.records(&runs, Reading::Pick)?, layout.tiles(rows, tile_rows(record_bytes)));
            in_ring!(self.setup.spec, W => format.for_each_tile::<W>(store, &records, tiles, sum))
        };
        let parts = pieces(0..layout.rows(), (CHECKED_BYTES / record_bytes).max(1));
        compute.for_each(layout.rows() * record_bytes, parts.collect(), check)
    }
}
