//! The dealer: correlated randomness for the two servers. It sees which slots a request is about,
//! and nothing that depends on a template, a probe or a search's result.
//!
//! It keeps one key and no other state. A batch's skews follow from that key and a name which the
//! dealer draws when it masks the batch, and which the servers store. So no crash or restore can
//! make it mask two templates alike, and a change needs no agreement from it.

mod guarded;
mod searches;

use std::pin::Pin;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use veilmatch_base::codec::Digest;
use veilmatch_base::{
    Channel, Compute, ErrorKind, Link, Message, Meter, Nonce, Party, Phase, Result, Route, Secret,
    ensure, random,
};
use veilmatch_kernels::{Backend, Word};
use veilmatch_mpc::{Seed, Side, share};
use zeroize::Zeroize;

use crate::circuit::Circuit;
use crate::guarded::is_guarded;
use crate::layout::Layout;
use crate::messages::{Bill, Goods, Order, TemplateMasks, max_probes, max_rows};
use crate::note::NoteReader;
use crate::owners::Owners;
use crate::setup::in_ring;
use crate::shape::Shape;
use crate::shards::Shards;
use crate::sweep::Sweeps;
use crate::{Setup, Workers, record_bytes};

/// The dealer's secrets: a key, which with either server's store gives away every template, and the
/// threshold, for a gallery whose servers are not to know it.
#[derive(Serialize, Deserialize)]
pub struct DealerKey {
    key: Box<[u8; 32]>,
    threshold: i64,
}

impl DealerKey {
    pub(crate) fn fresh(threshold: i64) -> Self {
        Self { key: Box::new(random()), threshold }
    }

    pub(crate) fn notes(&self) -> NoteReader {
        NoteReader::derive(&self.key)
    }

    /// The name of the one gallery that this key deals for.
    pub(crate) fn gallery(&self) -> Nonce {
        let name = blake3::derive_key("veilmatch gallery name", &*self.key);
        Nonce(std::array::from_fn(|i| name[i]))
    }
}

impl Drop for DealerKey {
    fn drop(&mut self) {
        self.key.zeroize();
    }
}

/// One gallery's dealer.
pub struct Dealer {
    setup: Setup,
    fingerprint: Digest,
    key: DealerKey,
    notes: NoteReader,
    sweeps: Sweeps,
    shards: Option<Shards>,
}

impl Dealer {
    /// The dealer of `setup`'s gallery. Fails for another key, under which every score would be
    /// random.
    pub fn new(setup: Setup, key: DealerKey) -> Result<Self> {
        ensure!(setup.spec.has_dealer(), Usage, "this gallery was made to have no dealer");
        ensure!(
            key.gallery() == setup.gallery,
            OutOfSync,
            "this dealer's key is another gallery's"
        );
        let (fingerprint, notes) = (setup.fingerprint(), key.notes());
        Ok(Self { fingerprint, setup, key, notes, sweeps: Sweeps::default(), shards: None })
    }

    /// This dealer, with the products of the skews made on `workers`.
    #[doc(hidden)]
    pub fn with_workers(self, workers: Box<dyn Workers>) -> Self {
        Self { shards: Some(Shards::new(workers, record_bytes(&self.setup.spec))), ..self }
    }

    /// Fills the orders that servers A and B place for one request, until they hang up. Says whether
    /// one was caught cheating, which the servers must not come to know.
    pub async fn serve(&self, request: Nonce, channels: [Channel; 2]) -> bool {
        self.boxed(request, channels).await
    }

    /// Without the box, every crate that polls the future would compile the whole dealer again.
    fn boxed(&self, request: Nonce, to: [Channel; 2]) -> Pin<Box<dyn Future<Output = bool> + '_>> {
        Box::pin(self.fill_orders(request, to))
    }

    async fn fill_orders(&self, request: Nonce, [a, b]: [Channel; 2]) -> bool {
        let meter = Meter::start(Phase::Offline);
        let mut servers = [(Side::A, a), (Side::B, b)].map(|(side, channel)| {
            Link::new(Route::new(request, Party::Dealer, side.party()), channel, &meter)
        });
        let mut caught = false;
        let error = loop {
            if let Err(error) = self.fill_order(&mut servers, &meter, &mut caught).await {
                break error;
            }
        };
        for server in &mut servers {
            // Usually the error is that they have hung up, and then there is nobody to tell.
            server.send(&error).await.ok();
        }
        caught || error.kind() == ErrorKind::Tampering
    }

    async fn fill_order(
        &self,
        servers: &mut [Link<'_>; 2],
        meter: &Meter,
        caught: &mut bool,
    ) -> Result<()> {
        let order: Order = servers[0].receive().await?;
        let same = order == servers[1].receive().await?;
        ensure!(same, OutOfSync, "the servers asked the dealer for different material");
        ensure!(
            order.setup == self.fingerprint,
            OutOfSync,
            "the dealer belongs to another gallery than the servers; restore its folder"
        );
        let (compute, guarded) = (Compute::current()?, is_guarded(&self.setup.spec));
        let spec = &*self.setup.spec_under(order.rule)?;
        match order.goods {
            Goods::Guarded { input, task } => {
                ensure!(guarded, Protocol, "this gallery's dealer checks no servers");
                self.fill_guarded(servers, (compute, meter), (spec, input), task, caught).await
            }
            Goods::Searches { runs, merges, plan, searches: 1 } if guarded => {
                let ticket = self.ticket(compute.backend, Nonce::fresh());
                let query = (runs, &merges[..], spec, plan.reveal);
                self.deal_query(servers, (compute, meter), &ticket, query, false).await?;
                send_to_both(servers, &Bill(meter.take()), Bytes::new()).await
            }
            Goods::TemplateMasks { templates } => {
                let templates = templates as usize;
                let allowed = 1..=max_rows(&self.setup.spec);
                ensure!(allowed.contains(&templates), Limit, "an order for {templates} templates");
                in_ring!(self.setup.spec, W => self.mask::<W>(servers, compute.backend, templates).await)
            }
            Goods::Refresh { runs } => {
                let layout = Layout::new(runs)?;
                let allowed = 1..=max_rows(&self.setup.spec);
                ensure!(allowed.contains(&layout.rows()), Limit, "an order to refresh too much");
                in_ring!(self.setup.spec, W => self.refresh::<W>(servers, compute.backend, &layout).await)
            }
            Goods::Searches { runs, merges, plan, searches } => {
                let (layout, count) = (Layout::new(runs)?, searches as usize);
                ensure!(
                    (1..=max_probes(spec)).contains(&count),
                    Limit,
                    "an order for {count} searches"
                );
                let owners = Owners::blank(&merges, layout.rows())?;
                in_ring!(spec, W => {
                    let circuit = Circuit::<W>::new(spec, plan, layout.rows(), &owners)?;
                    self.deal(servers, (compute, meter), &circuit, &layout, count).await?
                });
                send_to_both(servers, &Bill(meter.take()), Bytes::new()).await
            }
        }
    }

    /// Deals masks that differ by a new batch's skews. B's could come from a second seed, but then
    /// every search would expand two streams for each template instead of one.
    async fn mask<W: Word>(
        &self,
        servers: &mut [Link<'_>; 2],
        backend: Backend,
        templates: usize,
    ) -> Result<()> {
        let (batch, seed) = (Nonce::fresh(), Seed::fresh());
        let mut masks = share::from_seed::<W>(backend, &seed, templates * self.width());
        self.apply_skews(backend, batch, 0, &mut masks, share::add);
        servers[0].send(&TemplateMasks { batch, seed: Some(seed) }).await?;
        servers[1].send_with(&TemplateMasks { batch, seed: None }, masks.into()).await
    }

    /// Deals what takes these templates from their skews to a new batch's, and a mask for each
    /// squared norm. A adds it and B subtracts it. The new skews hide the old ones in it.
    async fn refresh<W: Word>(
        &self,
        servers: &mut [Link<'_>; 2],
        backend: Backend,
        layout: &Layout,
    ) -> Result<()> {
        let (width, rows, batch) = (self.width(), layout.rows(), Nonce::fresh());
        let mut steps = Secret::<W>::zeroed(rows * (width + 1));
        let (entries, norms) = steps.split_at_mut(rows * width);
        Seed::fresh().fill(backend, 0, 0, bytemuck::cast_slice_mut(norms));
        self.apply_skews(backend, batch, 0, entries, share::add);
        for (place, run) in layout.tiles(0..rows, rows) {
            let entries = &mut entries[place * width..][..run.len as usize * width];
            self.apply_skews(backend, run.batch, run.batch_row, entries, share::subtract);
        }
        send_to_both(servers, &TemplateMasks { batch, seed: None }, steps.into()).await
    }

    /// Adds or subtracts the skews of neighbouring templates.
    fn apply_skews<W: Word>(
        &self,
        backend: Backend,
        batch: Nonce,
        first_row: u64,
        rows: &mut [W],
        apply: fn(&mut [W], &[W]),
    ) {
        let (width, stride) = (self.width(), self.skew_stride::<W>());
        let mut skews = Secret::<W>::zeroed(rows.len() / width * stride / W::BYTES);
        self.skews(backend, batch, first_row, stride, skews.bytes_mut());
        for (row, skew) in rows.chunks_mut(width).zip(skews.chunks(stride / W::BYTES)) {
            apply(row, &skew[..width]);
        }
    }

    fn skews(&self, backend: Backend, batch: Nonce, first_row: u64, stride: usize, out: &mut [u8]) {
        Seed::derive(&self.key.key, &batch.0).fill(
            backend,
            0,
            first_row * (stride / 16) as u64,
            out,
        );
    }

    fn width(&self) -> usize {
        Shape::of(&self.setup.spec).width()
    }

    /// Each template's skew starts on an AES block, so that any one can be expanded alone.
    fn skew_stride<W: Word>(&self) -> usize {
        (self.width() * W::BYTES).next_multiple_of(16)
    }
}

async fn send_to_both(
    servers: &mut [Link<'_>; 2],
    message: &impl Message,
    body: Bytes,
) -> Result<()> {
    servers[0].send_with(message, body.clone()).await?;
    servers[1].send_with(message, body).await
}
