//! One party to a computation: how it starts, takes inputs and reveals results.

use std::marker::PhantomData;

use bytes::Bytes;
use veilmatch_base::codec::digest;
use veilmatch_base::{Compute, Cost, Meter, Nonce, Phase, Result, Secret, Seed, ensure};
use veilmatch_kernels::Word;
use veilmatch_os::Process;

use crate::links::Links;
use crate::matrix::check_size;
use crate::share::Lineage;
use crate::source::OtState;
use crate::{Matrix, Seat, Share, Source};

/// One party, in the ring of `W`: `u32` or `u64`.
///
/// A call that is refused before it sends anything leaves the session as it was. One that fails or is
/// dropped later ends it, and the other parties see that. So does dropping the session.
pub struct Session<W> {
    index: usize,
    parties: usize,
    source: Source,
    root: Lineage,
    process: Process,
    /// Away during an operation, and for good if that does not succeed.
    live: Option<(Seat, OtState)>,
    /// A seed in common with each other party, from which shares of zero come.
    pads: Vec<Seed>,
    steps: u64,
    summed: u64,
    cost: Cost,
    ring: PhantomData<W>,
}

impl<W: Word> Session<W> {
    /// Meets the other parties. Fails unless all have the same ring and the same source of triples.
    pub async fn start(seat: Seat, source: Source) -> Result<Self> {
        let (index, parties, bits) = (seat.index, seat.peers.len() + 1, 8 * W::BYTES);
        source.check_parties(parties)?;
        ensure!(bits >= 32, Usage, "a ring has 32 or 64 bits, not {bits}");
        ensure!(index < parties, Usage, "there is no party {index} among {parties}");
        ensure!(
            source != Source::Dealer || seat.dealer.is_some(),
            Usage,
            "triples from a dealer need a dealer; name one, or use ot, silent or rlwe"
        );
        let mut session = Self {
            index,
            parties,
            source,
            root: Lineage { session: [0; 32], name: [0; 32], leads: index == 0 },
            process: Process::current(),
            live: Some((seat, OtState::default())),
            pads: Vec::new(),
            steps: 0,
            summed: 0,
            cost: Cost::default(),
            ring: PhantomData,
        };

        // Each sends a nonce towards the session's name, and a seed. Of a pair, the first one's is kept.
        let own = Nonce::fresh().0;
        let offers: Vec<_> = (0..parties).map(|_| Seed::fresh().into_bytes()).collect();
        let task = format!("work among {parties} in {bits} bits with {} triples", source.name());
        let greet = async |links: &mut Links<'_>, _: &mut OtState| {
            let body = |other: usize| Secret::concat([&own[..], &offers[other]]).into();
            links.round(&task, [0; 32], body, |_| 32).await
        };
        let greetings = session.step(Phase::Offline, greet).await?;
        let mut nonces: Vec<_> = greetings.iter().map(|greeting| &greeting[..16]).collect();
        nonces.insert(index, &own);
        let name = digest("veilmatch triples session", &nonces);
        session.root = Lineage { session: name, name, ..session.root };
        let kept = greetings[..index].iter().map(|greeting| &greeting[16..]);
        let kept = kept.chain(offers[index + 1..].iter().map(|offer| &offer[..]));
        session.pads = kept.map(Seed::from_bytes).collect::<Result<_>>()?;
        Ok(session)
    }

    /// This party's number.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many parties there are, a dealer aside.
    pub fn parties(&self) -> usize {
        self.parties
    }

    /// What this party has spent so far. Linear operations are not counted.
    pub fn cost(&self) -> Cost {
        self.cost
    }

    /// Shares a matrix that party `owner` alone gives. The others learn its size.
    pub async fn share(&mut self, owner: usize, own: Option<&Matrix<W>>) -> Result<Share<W>> {
        self.check_party(owner)?;
        ensure!(
            own.is_some() == (owner == self.index),
            Usage,
            "party {owner} must give the matrix that it shares, and no other party may"
        );
        let size = own.map(|own| <[usize; 2]>::from(own.size()).map(|len| len as u64));
        let size = Bytes::copy_from_slice(bytemuck::cast_slice(size.as_slice()));
        let announce = async |links: &mut Links<'_>, _: &mut OtState| {
            let task = format!("share a matrix of party {owner}");
            let due = |other| if other == owner { 16 } else { 0 };
            let sizes = links.round(&task, [0; 32], |_| size.clone(), due).await?.concat();
            let Some(own) = own else {
                let size = bytemuck::pod_read_unaligned::<[u64; 2]>(&sizes);
                let [rows, columns] = size.map(|len| len as usize);
                return check_size::<W>(rows, columns).map(|()| Matrix::zeroed(rows, columns));
            };
            Ok(own.copied())
        };
        let summand = self.step(Phase::Online, announce).await?;
        self.sum(summand)
    }

    /// Shares of the sum of one matrix from each party, all of one size. It needs no message.
    pub fn sum(&mut self, mut own: Matrix<W>) -> Result<Share<W>> {
        self.check_live()?;
        let (meter, backend) = (Meter::start(Phase::Online), Compute::current()?.backend);
        self.summed += 1;
        // Without these, revealing the sum would reveal each summand.
        for (place, seed) in self.pads.iter().enumerate() {
            let pad = Matrix::expand(backend, seed, self.summed, own.size());
            if place < self.index { own.add(&pad) } else { own.subtract(&pad) }
        }
        self.charge(meter.take());
        Ok(Share { lineage: self.root.then("sum", &(self.summed, own.size())), summand: own })
    }

    /// Opens a shared matrix to one party, or to all. The others get nothing.
    pub async fn reveal(
        &mut self,
        share: &Share<W>,
        to: Option<usize>,
    ) -> Result<Option<Matrix<W>>> {
        self.check_own(share.lineage, "share")?;
        let (audience, (rows, columns)) = (self.audience(to)?, share.size());
        let task = format!("reveal {rows} x {columns} to {audience}");
        let learns = |party| to.is_none_or(|to| to == party);
        let open = async |links: &mut Links<'_>, _: &mut OtState| {
            let own = Bytes::from(share.summand.copied().words);
            let due = if learns(links.index) { own.len() } else { 0 };
            let body = |other| if learns(other) { own.clone() } else { Bytes::new() };
            let summands = links.round(&task, share.lineage.name, body, |_| due).await?;
            Ok(learns(links.index).then(|| {
                let mut sum = share.summand.copied();
                summands.iter().for_each(|summand| sum.add_bytes(summand));
                sum
            }))
        };
        self.step(Phase::Online, open).await
    }

    /// Runs one operation between the parties.
    pub(crate) async fn step<T>(
        &mut self,
        phase: Phase,
        work: impl AsyncFnOnce(&mut Links<'_>, &mut OtState) -> Result<T>,
    ) -> Result<T> {
        self.check_live()?;
        let (compute, meter) = (Compute::current()?, Meter::start(phase));
        let (seat, mut ot) = self.live.take().expect("that was checked");
        self.steps += 1;
        let outcome = work(&mut Links::new(&seat, self.steps, compute, &meter), &mut ot).await;
        self.charge(meter.take());
        outcome.inspect(|_| self.live = Some((seat, ot)))
    }

    /// Fails unless all parties are about to do this.
    pub(crate) async fn agree(&mut self, task: &str) -> Result<()> {
        self.step(Phase::Offline, async |links, _| links.agree(task, [0; 32]).await).await
    }

    /// A name for what the next operation makes.
    pub(crate) fn next_lineage(&self) -> Lineage {
        self.root.then("step", &self.steps)
    }

    pub(crate) fn source(&self) -> Source {
        self.source
    }

    pub(crate) fn check_own(&self, lineage: Lineage, what: &str) -> Result<()> {
        self.root.check_session(lineage, what)
    }

    pub(crate) fn check_two(&self, what: &str) -> Result<()> {
        ensure!(self.parties == 2, Usage, "{what} need two parties, not {}", self.parties);
        Ok(())
    }

    pub(crate) fn audience(&self, to: Option<usize>) -> Result<String> {
        to.map_or(Ok("all".into()), |to| self.check_party(to).map(|()| format!("party {to}")))
    }

    fn check_party(&self, party: usize) -> Result<()> {
        let last = self.parties - 1;
        ensure!(party <= last, Usage, "there is no party {party}; they are numbered 0 to {last}");
        Ok(())
    }

    fn check_live(&self) -> Result<()> {
        ensure!(
            self.process.is_current(),
            Usage,
            "a forked process would use this session's masks again; start a new one"
        );
        ensure!(self.live.is_some(), Usage, "this session ended at an error; start a new one");
        Ok(())
    }

    /// Adds the cost of later work, whose rounds follow those so far.
    fn charge(&mut self, mut more: Cost) {
        more.online.rounds += self.cost.online.rounds;
        more.offline.rounds += self.cost.offline.rounds;
        self.cost += more;
    }
}
