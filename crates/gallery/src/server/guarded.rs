//! A server's part under malicious security.
//!
//! Both servers get the client's vectors under a mask, whose seed the client seals to the dealer. So
//! neither can shift an input. The dealer checks the client's proof, and at the end the servers'
//! residues; only then does it give the client the pads of the answer.

use std::collections::VecDeque;
use std::ops::Range;

use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::{Nonce, Phase, Result, Secret, bail};
use veilmatch_mpc::gates::guard::{Guard, Keys};
use veilmatch_mpc::gates::{Comparison, Gates, Lane, Tape, lockstep};
use veilmatch_mpc::proof::Provable;
use veilmatch_mpc::{Seed, share};

use super::evaluate::Batch;
use super::scan::View;
use super::session::{Session, Share};
use super::{Server, Verdict};
use crate::guarded::{Decision, Guarded, Party, as_share, pads};
use crate::messages::{
    Challenge, Goods, Input, MaskedShares, MaskedVectors, Order, Proof, Release, Report, Seeds,
    Task, TemplateMasks,
};
use crate::note::Receipt;
use crate::shape::Shape;
use crate::sweep::Products;
use crate::witness::Witness;

/// One query on its way through a server.
struct Evaluator<'a, 'b, 's> {
    server: &'b Server,
    session: &'b mut Session<'s>,
    view: &'b View<'b>,
    seed: &'a Seed,
    keys: &'a Keys,
    tapes: VecDeque<Tape>,
    /// The hash of each circuit's so far.
    residues: Vec<Digest>,
}

impl Server {
    /// The name of a batch of templates, and this server's records of them.
    pub(super) async fn mask_guarded(
        &self,
        session: &mut Session<'_>,
        share: Share,
        count: usize,
    ) -> Result<(Nonce, Secret<u64>)> {
        let words = self.offer(session, share, count, Task::Enroll).await?;
        let (TemplateMasks { batch, .. }, masks) =
            session.dealer.receive_with(size_of_val(&*words)).await?;
        let mut records = Secret::from_bytes(&masks);
        share::subtract(&mut records, &words);
        Ok((batch, records))
    }

    /// The dealer's finding for the client, and unless this `verifies`, the padded answer.
    pub(super) async fn search_guarded(
        &self,
        session: &mut Session<'_>,
        batch: Batch<'_>,
        verifies: bool,
    ) -> Result<Vec<u8>> {
        let Batch { plan, view, owners, share, mut prepared, excluded, .. } = batch;
        let backend = session.compute.backend;
        let (spec, reveal, rows) = (session.spec, plan.reveal, view.layout.rows());
        let circuit = Guarded::new(spec, reveal, rows, owners)?;

        let material = prepared.pop();
        let task = material.as_ref().map_or_else(
            || Task::Query {
                runs: view.layout.runs().to_vec(),
                merges: owners.sizes(),
                reveal,
                verifies,
            },
            |material| Task::Prepared(material.ticket),
        );
        let words = self.offer(session, share, 1, task).await?;
        let (MaskedVectors, offsets) = session.dealer.receive_with(size_of_val(&*words)).await?;
        let mut probe = Secret::from_bytes(&offsets);
        share::subtract(&mut probe, &words);

        let (seed, tapes) = match material {
            Some(material) => {
                session.earlier_cost += material.cost;
                session.dealer_cost += material.dealer_cost;
                (material.seed, material.tapes)
            }
            None => {
                session.meter.enter(Phase::Offline);
                let Some((_, seed)) = session.dealer.receive::<Seeds>().await?.0.pop() else {
                    bail!(Protocol, "the dealer sent no seed");
                };
                session.meter.enter(Phase::Online);
                (seed, VecDeque::new())
            }
        };
        let (keys, no_pads) = (&Keys::of(backend, &[&seed]), pads(backend, None, reveal, rows));
        let (view, seed, residues) = (&view, &seed, Vec::new());
        let mut party = Evaluator { server: self, session, view, seed, keys, tapes, residues };
        let (decision, answer) = if verifies {
            let decision = match circuit.verify(&mut party, &probe, &no_pads).await? {
                Decision::Trapped(share, _) => share ^ party.session.pads::<u64>(1)[0],
                Decision::Padded(decision) => decision,
            };
            (decision, Vec::new())
        } else {
            let excluded = excluded.first().map_or(&[][..], Vec::as_slice);
            (
                0,
                as_share(
                    &circuit.search(&mut party, &probe, &no_pads, excluded).await?,
                    reveal,
                    rows,
                ),
            )
        };
        // Neither the dealer nor a client knows this salt, so they can test no guess against the hash.
        let residues = (party.session.challenge(), party.residues);
        let residues = digest("veilmatch gallery residues", &residues);

        if verifies {
            session.verdict.set(Verdict::NoMatch);
        }
        session.dealer.send(&Report { residues, decision }).await?;
        let (Release { matched, cost }, finding) =
            session.dealer.receive_with(Receipt::BYTES).await?;
        if matched {
            session.verdict.set(Verdict::Match);
        }
        session.dealer_cost += cost;
        Ok([&finding[..], &answer].concat())
    }

    /// Places the order for a task, and proves its `count` vectors to the dealer. Returns what they
    /// lack of their masks.
    async fn offer(
        &self,
        session: &mut Session<'_>,
        share: Share,
        count: usize,
        task: Task,
    ) -> Result<Secret<u64>> {
        let (Some((note, binding)), None) = (session.note, share.seed) else {
            bail!(Protocol, "the request has no note for the dealer");
        };
        let witness = Witness::of(session.spec);
        let shares = Provable::parse(&share.body, witness.entries(), count)?;
        // The share begins with a seed, so its hash lets the dealer test no guess.
        let share = blake3::hash(&share.body).into();
        let input = Input { note, binding, share, count: count as u32 };
        let goods = Goods::Guarded { input, task };
        session.dealer.send(&Order { setup: self.fingerprint, rule: session.rule, goods }).await?;

        let Challenge(challenge) = session.dealer.receive().await?;
        let proof = witness.statement().prove(session.compute.backend, &shares, &challenge);
        session.dealer.send_with(&Proof, proof.into()).await?;
        Ok(witness.records(count, false, |index| Secret::concat([shares.share(index)])))
    }
}

impl<'a> Party<'a> for Evaluator<'a, '_, '_> {
    const EVALUATES: bool = true;

    async fn run<J: Send, T: Send, F: Future<Output = Result<(T, Guard<'a>)>> + Send>(
        &mut self,
        jobs: Vec<J>,
        rows: usize,
        work: impl Fn(Guard<'a>, J) -> F + Sync,
    ) -> Result<Vec<T>> {
        let (compute, comparison) = (self.session.compute, Comparison::OneRound);
        let mut circuits = Vec::new();
        for (number, job) in (self.residues.len() as u32..).zip(jobs) {
            let tape = self.server.next_tape(self.session, comparison, &mut self.tapes).await?;
            let lane = Lane { backend: compute.backend, comparison, number };
            let (gates, mailbox) = Gates::server(lane, self.server.side, self.seed, tape);
            let circuit = work(Guard::new(gates, self.keys), job);
            circuits.push((mailbox, async move {
                let (output, guard) = circuit.await?;
                Ok((output, guard.finish()?.1))
            }));
        }
        let bytes = 512 * rows * circuits.len();
        let done =
            lockstep(&mut self.session.peer, &MaskedShares, compute, bytes, circuits).await?;
        let (outputs, residues): (_, Vec<_>) = done.into_iter().unzip();
        self.residues.extend(residues);
        Ok(outputs)
    }

    fn products(&self, vectors: &[u64], rows: Range<usize>) -> Result<Products> {
        let (server, session) = (self.server, &*self.session);
        let probes = server.probes(session, self.view, vectors);
        server.products::<u64>(session, self.view, &probes, rows, false)
    }

    fn first_record(&self) -> Result<Secret<u64>> {
        let (server, View { layout, records, .. }) = (self.server, self.view);
        let mut words = Secret::zeroed(Shape::of(&server.setup.spec).width());
        let (backend, out) = (self.session.compute.backend, (&mut *words, &mut [0][..]));
        server.format.read(backend, &*server.store, records, layout.runs()[0], out)?;
        Ok(words)
    }
}
