//! The dealer under malicious security, where it is the verifier too: of the client's proof, and of
//! the servers' residues. It still sees no template, probe or score, and no search's answer; but it
//! decides each verification.
//!
//! A query's secrets follow from the dealer's key and a ticket, so it need remember no prepared search.
//! The honest server names each ticket once.

use std::ops::Range;

use bytes::Bytes;
use veilmatch_base::codec::digest;
use veilmatch_base::{Compute, Link, Meter, Nonce, Phase, Result, Secret, ensure};
use veilmatch_kernels::Backend;
use veilmatch_mpc::gates::guard::{Guard, Keys};
use veilmatch_mpc::gates::{Comparison, Gates, Lane, straight_through};
use veilmatch_mpc::proof::{Provable, seeded_share};
use veilmatch_mpc::{Seed, share};
use veilmatch_template::Spec;

use super::searches::send_tape;
use super::{Dealer, send_to_both};
use crate::Run;
use crate::guarded::{Decision, Guarded, Party, pads};
use crate::layout::Layout;
use crate::messages::{
    Challenge, Input, MaskedVectors, Proof, Release, Report, Seeds, Task, TemplateMasks, max_rows,
};
use crate::note::{Finding, Receipt, tampering};
use crate::owners::Owners;
use crate::query::Reveal;
use crate::shape::Shape;
use crate::sweep::{Probes, Products};
use crate::witness::Witness;

/// The secrets of one query.
pub(super) struct Ticket {
    name: Nonce,
    seeds: [Seed; 2],
    /// Of the probe and its squared norm.
    mask: Secret<u64>,
    pads: Seed,
}

/// One query as it is dealt.
struct Writer<'a, 'b, 's> {
    dealer: &'b Dealer,
    servers: &'b mut [Link<'s>; 2],
    compute: Compute,
    meter: &'b Meter,
    layout: &'b Layout,
    seeds: [&'a Seed; 2],
    keys: &'a Keys,
    lanes: u32,
}

impl Dealer {
    pub(super) async fn fill_guarded(
        &self,
        servers: &mut [Link<'_>; 2],
        (compute, meter): (Compute, &Meter),
        (spec, input): (&Spec, Input),
        task: Task,
        caught: &mut bool,
    ) -> Result<()> {
        let backend = compute.backend;
        let most = if task == Task::Enroll { max_rows(&self.setup.spec) } else { 1 };
        let count = input.count as usize;
        ensure!((1..=most).contains(&count), Limit, "an order for {count} vectors");
        meter.enter(Phase::Online);
        let (mut masks, receipt) = self.examine(servers, backend, spec, input).await?;
        let name = match task {
            Task::Enroll => return self.skew_templates(servers, backend, &masks).await,
            Task::Prepared(name) => name,
            Task::Query { .. } => Nonce::fresh(),
        };
        let ticket = self.ticket(backend, name);
        share::add(&mut masks, &ticket.mask);
        send_to_both(servers, &MaskedVectors, masks.into()).await?;

        let mut decision = None;
        if let Task::Query { runs, merges, reveal, verifies } = task {
            meter.enter(Phase::Offline);
            let query = (runs, &merges[..], spec, reveal);
            decision = self.deal_query(servers, (compute, meter), &ticket, query, verifies).await?;
            meter.enter(Phase::Online);
        }

        let [a, b]: [Report; 2] = [servers[0].receive().await?, servers[1].receive().await?];
        let sound = blake3::Hash::from(a.residues) == b.residues;
        let finding = match decision {
            None if sound => Finding::Pads(ticket.pads),
            None => return Err(tampering()),
            // Whether a cheat is caught can depend on the inputs, so the servers are not told.
            Some(decision) => judge(backend, &ticket, decision, [a.decision, b.decision])
                .filter(|_| sound)
                .map_or(Finding::Tampering, Finding::Decision),
        };
        *caught |= matches!(finding, Finding::Tampering);
        let matched = matches!(finding, Finding::Decision(true));
        let finding = receipt.seal(finding);
        send_to_both(servers, &Release { matched, cost: meter.take() }, finding).await
    }

    /// Has the servers prove the client's vectors, and returns the masks that they are under.
    async fn examine(
        &self,
        servers: &mut [Link<'_>; 2],
        backend: Backend,
        spec: &Spec,
        input: Input,
    ) -> Result<(Secret<u64>, Receipt)> {
        let seed = self.notes.open(&input.note, &input.binding)?;
        // One share always gets the same challenge, since two proofs of it would give it away.
        let challenge = digest("veilmatch gallery dealer's challenge", &(&self.key.key, &input));
        send_to_both(servers, &Challenge(challenge), Bytes::new()).await?;

        let (witness, count) = (Witness::of(spec), input.count as usize);
        let bytes = Provable::proof_bytes(witness.entries(), count);
        let (Proof, proof) = servers[0].receive_with(bytes).await?;
        if servers[1].receive_with::<Proof>(bytes).await?.1 != proof {
            return Err(tampering());
        }
        if let Some(index) = witness.statement().refute(backend, &seed, &challenge, &proof) {
            return Err(witness.refusal(index));
        }
        let share = |index| seeded_share(backend, &seed, index, witness.entries());
        Ok((witness.records(count, true, share), Receipt::of(backend, &seed)))
    }

    /// Sends what takes templates from their masks to a new batch's skews.
    async fn skew_templates(
        &self,
        servers: &mut [Link<'_>; 2],
        backend: Backend,
        masks: &[u64],
    ) -> Result<()> {
        let batch = Nonce::fresh();
        for (server, apply) in servers.iter_mut().zip([share::add, share::subtract]) {
            let mut offsets = Secret::concat([masks]);
            self.apply_skews(backend, batch, 0, &mut offsets, apply);
            server.send_with(&TemplateMasks { batch, seed: None }, offsets.into()).await?;
        }
        Ok(())
    }

    pub(super) fn ticket(&self, backend: Backend, name: Nonce) -> Ticket {
        // A batch's label is a byte shorter than these.
        let [a, b, mask, pads] =
            [0, 1, 2, 3].map(|part| Seed::derive(&self.key.key, &[&name.0[..], &[part]].concat()));
        Ticket { name, seeds: [a, b], mask: share::from_seed(backend, &mask, self.width()), pads }
    }

    /// Sends a query's seeds and tapes. If it `verifies`, returns what is needed to judge it.
    pub(super) async fn deal_query(
        &self,
        servers: &mut [Link<'_>; 2],
        (compute, meter): (Compute, &Meter),
        ticket: &Ticket,
        (runs, merges, spec, reveal): (Vec<Run>, &[u32], &Spec, Reveal),
        verifies: bool,
    ) -> Result<Option<Decision>> {
        let layout = &Layout::new(runs)?;
        let (rows, owners) = (layout.rows(), Owners::blank(merges, layout.rows())?);
        ensure!(
            !verifies || rows > 0 && reveal == Reveal::Any,
            Protocol,
            "this order verifies nobody"
        );
        let circuit = Guarded::new(spec, reveal, rows, &owners)?;
        for (server, seed) in servers.iter_mut().zip(&ticket.seeds) {
            server.send(&Seeds(vec![(ticket.name, seed)])).await?;
        }
        let (seeds, pads) =
            (ticket.seeds.each_ref(), pads(compute.backend, Some(&ticket.pads), reveal, rows));
        let keys = &Keys::of(compute.backend, &seeds);
        let mut party =
            Writer { dealer: self, servers, compute, meter, layout, seeds, keys, lanes: 0 };
        match verifies {
            true => circuit.verify(&mut party, &ticket.mask, &pads).await.map(Some),
            false => circuit.search(&mut party, &ticket.mask, &pads, &[]).await.map(|_| None),
        }
    }
}

/// The decision that the servers' reports stand for, unless one has changed its own.
fn judge(backend: Backend, ticket: &Ticket, dealt: Decision, [a, b]: [u64; 2]) -> Option<bool> {
    match dealt {
        Decision::Trapped(_, traps) => traps.open([a, b]),
        Decision::Padded(_) => {
            (a == b).then_some(a ^ pads(backend, Some(&ticket.pads), Reveal::Any, 1)[0] == 1)
        }
    }
}

impl<'a> Party<'a> for Writer<'a, '_, '_> {
    const EVALUATES: bool = false;

    async fn run<J: Send, T: Send, F: Future<Output = Result<(T, Guard<'a>)>> + Send>(
        &mut self,
        jobs: Vec<J>,
        rows: usize,
        work: impl Fn(Guard<'a>, J) -> F + Sync,
    ) -> Result<Vec<T>> {
        let (compute, seeds, keys, comparison) =
            (self.compute, self.seeds, self.keys, Comparison::OneRound);
        let (mut jobs, mut outputs) = (jobs.into_iter().peekable(), Vec::new());
        while jobs.peek().is_some() {
            let wave: Vec<_> =
                (self.lanes..).zip(jobs.by_ref().take(2 * compute.threads)).collect();
            self.lanes += wave.len() as u32;
            let written = compute.map(512 * rows * wave.len(), wave, |(number, job)| {
                let gates =
                    Gates::dealer(Lane { backend: compute.backend, comparison, number }, seeds, 0);
                let (output, guard) = straight_through(work(Guard::new(gates, keys), job))?;
                Ok((output, guard.finish()?.0))
            })?;
            for (output, tape) in written {
                outputs.push(output);
                send_tape(self.servers, comparison, tape).await?;
            }
        }
        Ok(outputs)
    }

    fn products(&self, skews: &[u64], rows: Range<usize>) -> Result<Products> {
        let (dealer, layout) = (self.dealer, self.layout);
        let probes = Probes::new(Shape::of(&dealer.setup.spec), skews, layout.digest());
        dealer.products::<u64>((self.compute, self.meter), layout, &probes, rows)
    }

    fn first_record(&self) -> Result<Secret<u64>> {
        let (run, mut skew) = (self.layout.runs()[0], Secret::zeroed(self.dealer.width()));
        self.dealer.apply_skews(
            self.compute.backend,
            run.batch,
            run.batch_row,
            &mut skew,
            share::add,
        );
        Ok(skew)
    }
}
