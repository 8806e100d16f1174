//! One worker of a party: it multiplies the rows that it is asked about, and decides nothing.
//!
//! What a server's worker holds is only a cache of the store. Every task names its records, and each
//! is tested against its checksum, so a worker that is new or behind is slow but never wrong.

use std::time::Duration;

use bytes::Bytes;
use veilmatch_base::{Compute, Frame, Result, Secret, ensure, wire};
use veilmatch_kernels::Word;
use veilmatch_os::cpu_time;
use veilmatch_sharing::{DealerKey, Setup, Shape, Side, in_ring};

use crate::layout::{Layout, Run};
use crate::protocol::dealt::Skews;
use crate::scan::workers::{Report, Task, frame};
use crate::scan::{self, RecordCache, RecordFormat, Sink};
use crate::storage::{Reading, Records, Store};

/// The most products in one task. A party's batches stay far below it.
const MAX_PRODUCT_BYTES: usize = 1 << 30;

/// A worker. It is trusted with all that its party knows.
pub struct Shard {
    setup: Setup,
    rows: Rows,
}

enum Rows {
    Records(Holder),
    /// They are expanded for each pass, so nothing is held.
    Skews(Box<Skews>),
}

struct Holder {
    format: RecordFormat,
    store: Box<dyn Store>,
    cache: RecordCache,
}

impl Shard {
    /// A worker of a server, which only reads `store`.
    pub fn of_server(setup: Setup, side: Side, store: Box<dyn Store>) -> Self {
        let format = RecordFormat::new(&setup, side);
        let cache = RecordCache::new(format.record_bytes());
        Self { setup, rows: Rows::Records(Holder { format, store, cache }) }
    }

    /// A worker of the dealer.
    pub fn of_dealer(setup: Setup, key: DealerKey) -> Result<Self> {
        Ok(Self { rows: Rows::Skews(Box::new(Skews::new(&setup, key)?)), setup })
    }

    /// Does a task that came through [`crate::Workers`].
    pub fn answer(&self, task: Frame) -> Result<Frame> {
        let start = cpu_time();
        let (mut held_bytes, mut products) = (0, Bytes::new());
        match (wire::read_whole(&task.head, &[], "its party", "a worker")?, &self.rows) {
            (Task::Hold(runs), Rows::Records(holder)) => {
                let layout = Layout::new(runs)?;
                holder.cache.keep(layout.runs());
                holder.records(layout.runs())?;
                held_bytes = holder.cache.bytes();
            }
            (Task::Hold(_), Rows::Skews(_)) => {}
            (Task::Multiply { runs, less_norms }, _) => {
                let layout = Layout::new(runs)?;
                products = in_ring!(self.setup.spec.encoding().ring, W => {
                    self.multiply::<W>(&layout, less_norms, &task.body)?
                });
            }
        }
        let cpu: Duration = cpu_time() - start;
        Ok(frame(&Report { cpu, held_bytes }, products))
    }

    /// Drops any records that are not among these, and loads none.
    pub fn keep(&self, runs: Vec<Run>) -> Result<()> {
        if let Rows::Records(holder) = &self.rows {
            holder.cache.keep(Layout::new(runs)?.runs());
        }
        Ok(())
    }

    /// The size of the records that it holds.
    pub fn held_bytes(&self) -> u64 {
        if let Rows::Records(holder) = &self.rows { holder.cache.bytes() } else { 0 }
    }

    fn multiply<W: Word>(&self, layout: &Layout, less_norms: bool, probes: &[u8]) -> Result<Bytes> {
        let (shape, rows) = (Shape::of(&self.setup.spec), layout.rows());
        let probe_bytes = shape.unrolled_width() * W::BYTES;
        let vectors = probes.len() / probe_bytes * shape.fan();
        ensure!(
            probes.len().is_multiple_of(probe_bytes)
                && (1..=MAX_PRODUCT_BYTES).contains(&vectors.saturating_mul(rows * W::BYTES)),
            Protocol,
            "a worker was sent {} bytes of probes for {rows} records",
            probes.len()
        );
        let (probes, mut products) =
            (Secret::<W>::from_bytes(probes), Secret::zeroed(vectors * rows));
        let (compute, outputs) = (Compute::current()?, products.chunks_mut(rows).collect());
        let vectors = shape.vectors(&probes).collect();
        match &self.rows {
            Rows::Records(holder) => {
                let (store, records) = (&*holder.store, holder.records(layout.runs())?);
                let scan = |rows, sink: &mut Sink<W>| {
                    holder.format.scan(store, (layout, &records), rows, less_norms, sink)
                };
                // Damage to the copy is mended by loading it again.
                scan::multiply(compute, shape, 0..rows, vectors, outputs, scan)
                    .inspect_err(|_| holder.cache.forget(layout.runs()))?;
            }
            Rows::Skews(skews) => {
                let scan = |rows, sink: &mut Sink<W>| skews.scan(layout, rows, sink);
                scan::multiply(compute, shape, 0..rows, vectors, outputs, scan)?;
            }
        }
        Ok(products.into())
    }
}

impl Holder {
    fn records(&self, runs: &[Run]) -> Result<Records> {
        self.cache.records(runs, |missing| self.store.records(missing, Reading::Pick))
    }
}
