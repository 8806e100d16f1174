//! The dealer: correlated randomness for the two servers. It sees which slots a request is about,
//! and nothing that depends on a template, a probe or a result.
//!
//! It keeps one key and no other state. A batch's skews follow from that key and a name which the
//! dealer draws when it masks the batch, and which the servers store. So no crash or restore can
//! make it mask two templates alike, and a change needs no agreement from it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use veilmatch_base::codec::Digest;
use veilmatch_base::{
    Channel, Compute, Link, Message, Meter, Nonce, Party, Phase, Result, Route, Secret, ensure,
    random,
};
use veilmatch_kernels::{Backend, Rows, Word};
use veilmatch_mpc::{Seed, Side, SignGate, share};
use zeroize::Zeroize;

use crate::Setup;
use crate::arena::Arenas;
use crate::layout::{self, CHUNK_ROWS, Chunk, Layout};
use crate::messages::{Bill, Goods, Keys, MAX_PROBES, Order, Seeds, TemplateMasks, max_rows};
use crate::setup::in_ring;

/// Skews are expanded this many bytes at a time, so that they never leave the cache.
const TILE_BYTES: usize = 64 << 10;

/// The dealer's secrets: a key, which with either server's store gives away every template, and the
/// threshold, which no other party needs.
#[derive(Serialize, Deserialize)]
pub struct DealerKey {
    key: Box<[u8; 32]>,
    threshold: i64,
}

impl DealerKey {
    pub(crate) fn fresh(threshold: i64) -> Self {
        Self { key: Box::new(random()), threshold }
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
}

/// The dealer's randomness for one search.
struct Search<W: Word> {
    ticket: Nonce,
    seeds: [Seed; 2],
    probe_skew: Secret<W>,
}

impl Dealer {
    /// The dealer of `setup`'s gallery. Fails for another key, under which every score would be
    /// random.
    pub fn new(setup: Setup, key: DealerKey) -> Result<Self> {
        ensure!(
            key.gallery() == setup.gallery,
            OutOfSync,
            "this dealer's key is another gallery's"
        );
        Ok(Self { fingerprint: setup.fingerprint(), setup, key })
    }

    /// Fills the orders that servers A and B place for one request, until they hang up.
    pub async fn serve(&self, request: Nonce, [a, b]: [Channel; 2]) {
        let meter = Meter::start(Phase::Offline);
        let mut servers = [(Side::A, a), (Side::B, b)].map(|(side, channel)| {
            Link::new(Route::new(request, Party::Dealer, side.party()), channel, &meter)
        });
        let error = loop {
            if let Err(error) = self.fill_order(&mut servers, &meter).await {
                break error;
            }
        };
        for server in &mut servers {
            // Usually the error is that they have hung up, and then there is nobody to tell.
            server.send(&error).await.ok();
        }
    }

    async fn fill_order(&self, servers: &mut [Link<'_>; 2], meter: &Meter) -> Result<()> {
        let order: Order = servers[0].receive().await?;
        let same = order == servers[1].receive().await?;
        ensure!(same, OutOfSync, "the servers asked the dealer for different material");
        ensure!(
            order.setup == self.fingerprint,
            OutOfSync,
            "the dealer belongs to another gallery than the servers; restore its folder"
        );
        let compute = Compute::current()?;
        match order.goods {
            Goods::TemplateMasks { templates } => {
                let templates = templates as usize;
                let allowed = 1..=max_rows(self.setup.spec.dim());
                ensure!(allowed.contains(&templates), Limit, "an order for {templates} templates");
                in_ring!(self.setup.spec, W => self.mask::<W>(servers, compute.backend, templates).await)
            }
            Goods::Refresh { runs } => {
                let layout = Layout::new(runs)?;
                let allowed = 1..=max_rows(self.setup.spec.dim());
                ensure!(allowed.contains(&layout.rows()), Limit, "an order to refresh too much");
                in_ring!(self.setup.spec, W => self.refresh::<W>(servers, compute.backend, &layout).await)
            }
            Goods::Searches { runs, searches } => {
                let (layout, searches) = (Layout::new(runs)?, searches as usize);
                ensure!(
                    (1..=MAX_PROBES).contains(&searches),
                    Limit,
                    "an order for {searches} searches"
                );
                in_ring!(self.setup.spec, W => self.deal::<W>(servers, compute, &layout, searches).await?);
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
        let mut masks = share::from_seed::<W>(backend, &seed, templates * self.setup.spec.dim());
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
        let (dim, rows, batch) = (self.setup.spec.dim(), layout.rows(), Nonce::fresh());
        let mut steps = Secret::<W>::zeroed(rows * (dim + 1));
        let (entries, norms) = steps.split_at_mut(rows * dim);
        Seed::fresh().fill(backend, 0, 0, bytemuck::cast_slice_mut(norms));
        self.apply_skews(backend, batch, 0, entries, share::add);
        for (place, run) in layout.tiles(0..rows, rows) {
            let entries = &mut entries[place * dim..][..run.len as usize * dim];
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
        let (dim, stride) = (self.setup.spec.dim(), self.skew_stride::<W>());
        let mut skews = Secret::<W>::zeroed(rows.len() / dim * stride / W::BYTES);
        self.skews(backend, batch, first_row, stride, skews.bytes_mut());
        for (row, skew) in rows.chunks_mut(dim).zip(skews.chunks(stride / W::BYTES)) {
            apply(row, &skew[..dim]);
        }
    }

    /// Deals seeds and then keys, a wave at a time, so that its memory does not grow with the rows.
    async fn deal<W: Word>(
        &self,
        servers: &mut [Link<'_>; 2],
        compute: Compute,
        layout: &Layout,
        count: usize,
    ) -> Result<()> {
        let searches: Vec<Search<W>> = (0..count).map(|_| self.search(compute.backend)).collect();
        for (side, server) in servers.iter_mut().enumerate() {
            let seeds = searches.iter().map(|search| (search.ticket, &search.seeds[side]));
            server.send(&Seeds(seeds.collect())).await?;
        }

        let bits = self.setup.spec.encoding().comparison_bits;
        let arenas = Arenas::new();
        for stretch in layout::stretches(&layout::chunks(layout.rows()), count) {
            let mut offsets = Secret::<W>::zeroed(layout::rows_in(stretch) * count);
            let bytes = offsets.len() * self.skew_stride::<W>();
            let jobs = stretch.iter().zip(offsets.chunks_mut(CHUNK_ROWS * count)).collect();
            compute.for_each(bytes, jobs, |(chunk, offsets)| {
                self.offsets(compute.backend, layout, chunk, &searches, offsets);
                Ok(())
            })?;

            let mut offsets = &offsets[..];
            for wave in layout::cells(stretch, count).collect::<Vec<_>>().chunks(wave_len(compute))
            {
                let sizes =
                    wave.iter().map(|(chunk, _)| SignGate::key_bytes(bits, chunk.rows.len()));
                let mut arena = arenas.take(sizes)?;
                let size = arena.as_ref().len();
                let jobs = wave.iter().zip(arena.parts_mut()).map(|(&(chunk, search), keys)| {
                    let offsets = offsets.split_off(..chunk.rows.len()).expect("one for each row");
                    (chunk.index, searches[search].seeds.each_ref(), offsets, keys)
                });
                compute.for_each(size, jobs.collect(), |(batch, seeds, offsets, keys)| {
                    SignGate { backend: compute.backend, bits, batch }.deal(seeds, offsets, keys);
                    Ok(())
                })?;
                for keys in arena.into_parts() {
                    send_to_both(servers, &Keys, keys).await?;
                }
            }
        }
        Ok(())
    }

    fn search<W: Word>(&self, backend: Backend) -> Search<W> {
        let seeds = [Seed::fresh(), Seed::fresh()];
        let [mask_a, mut probe_skew] =
            seeds.each_ref().map(|seed| share::from_seed(backend, seed, self.setup.spec.dim()));
        share::subtract(&mut probe_skew, &mask_a);
        Search { ticket: Nonce::fresh(), seeds, probe_skew }
    }

    /// By how much the servers' sum will exceed `score - threshold`, for each search and each row
    /// of the chunk: the threshold, and twice the product of the skews.
    fn offsets<W: Word>(
        &self,
        backend: Backend,
        layout: &Layout,
        chunk: &Chunk,
        searches: &[Search<W>],
        out: &mut [W],
    ) {
        let (spec, stride) = (&self.setup.spec, self.skew_stride::<W>());
        let tile_rows = (TILE_BYTES / stride).clamp(1, chunk.rows.len());
        let mut tile = Secret::<u8>::zeroed(tile_rows * stride);
        for (place, run) in layout.tiles(chunk.rows.clone(), tile_rows) {
            let skews = &mut tile[..run.len as usize * stride];
            self.skews(backend, run.batch, run.batch_row, stride, skews);
            for (search, out) in searches.iter().zip(out.chunks_mut(chunk.rows.len())) {
                let rows = Rows::new(skews, stride, spec.dim() * W::BYTES);
                backend.products(rows, &search.probe_skew, &mut out[place..][..run.len as usize]);
            }
        }
        let threshold = W::wrap(self.key.threshold);
        out.iter_mut().for_each(|product| *product = product.plus(*product).plus(threshold));
    }

    fn skews(&self, backend: Backend, batch: Nonce, first_row: u64, stride: usize, out: &mut [u8]) {
        Seed::derive(&self.key.key, &batch.0).fill(
            backend,
            0,
            first_row * (stride / 16) as u64,
            out,
        );
    }

    /// Each template's skew starts on an AES block, so that any one can be expanded alone.
    fn skew_stride<W: Word>(&self) -> usize {
        (self.setup.spec.dim() * W::BYTES).next_multiple_of(16)
    }
}

/// How many messages of keys are made, or used, side by side.
pub(crate) fn wave_len(compute: Compute) -> usize {
    4 * compute.threads.min(16)
}

async fn send_to_both(
    servers: &mut [Link<'_>; 2],
    message: &impl Message,
    body: Bytes,
) -> Result<()> {
    servers[0].send_with(message, body.clone()).await?;
    servers[1].send_with(message, body).await
}
