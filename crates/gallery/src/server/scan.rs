//! The pass over the stored records: a server's share of every score.

use veilmatch_base::{Compute, Result};
use veilmatch_kernels::{Backend, Word};

use super::Server;
use super::session::Session;
use crate::layout::{self, Chunk, Layout};
use crate::setup::in_ring;
use crate::{Reading, Records};

/// Records are read this many bytes at a time, so that they are still in the cache for their
/// trailers and for the next probe.
const TILE_BYTES: usize = 256 << 10;

/// The records of a search.
pub struct View<'a> {
    pub layout: &'a Layout,
    pub records: Records,
}

impl Server {
    /// Writes, for each probe and then each row of the chunk, this server's share of the score
    /// plus twice the product of the skews. `probes` are skewed, and `norms` shares of their
    /// squared norms. With no probe it only checks the records.
    pub(super) fn scan<W: Word>(
        &self,
        backend: Backend,
        view: &View,
        chunk: &Chunk,
        (probes, norms): (&[W], &[W]),
        scores: &mut [W],
    ) -> Result<()> {
        let (format, store, spec) = (&self.format, &*self.store, &self.setup.spec);
        let mut sums = vec![0; chunk.rows.len()];
        for (tile_start, tile) in
            view.layout.tiles(chunk.rows.clone(), TILE_BYTES / format.record_bytes())
        {
            format.for_each_extent(store, &view.records, tile, |start, run, records| {
                let (rows, sums) = (format.entries(records), &mut sums[..run.len as usize]);
                if probes.is_empty() {
                    backend.checksums(rows, format.key(), sums);
                }
                let each_probe = probes.chunks(spec.dim()).zip(scores.chunks_mut(chunk.rows.len()));
                for (index, (probe, scores)) in each_probe.enumerate() {
                    let scores = &mut scores[tile_start + start..][..sums.len()];
                    match index {
                        0 => backend.checked_products(rows, probe, scores, format.key(), sums),
                        _ => backend.products(rows, probe, scores),
                    }
                    if spec.encoding().subtracts_norms {
                        for (score, (norm, _)) in scores.iter_mut().zip(format.trailers(records)) {
                            *score = score.minus(norm).minus(norms[index]);
                        }
                    }
                }
                format.verify::<W>(store, run, records, sums)
            })?;
        }
        Ok(())
    }

    pub(super) async fn check(&self, session: &mut Session<'_>) -> Result<()> {
        self.check_store()?;
        let layout = Layout::new(self.store.runs()?)?;
        session.agree_on_search(layout.digest(), |_| Vec::new()).await.map(drop)
    }

    /// Reads this server's whole catalogue and every record for damage.
    pub fn check_store(&self) -> Result<()> {
        self.store.check()?;
        let layout = Layout::new(self.store.runs()?)?;
        let view =
            View { records: self.store.records(layout.runs(), Reading::Sweep)?, layout: &layout };
        let (compute, bytes) = (Compute::current()?, layout.rows() * self.format.record_bytes());
        compute.for_each(bytes, layout::chunks(layout.rows()), |chunk| {
            in_ring!(self.setup.spec, W => self.scan::<W>(compute.backend, &view, &chunk, (&[], &[]), &mut []))
        })
    }
}
