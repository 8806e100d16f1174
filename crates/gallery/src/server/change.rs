//! Enrolment and removal, on both servers or on neither.
//!
//! Each server works out the change for itself and prepares it durably. If both arrive at the same
//! next state, A commits, which decides the matter, and then B. After a failure at any point the
//! two standings say what to do: a server commits what it has prepared if its peer has committed
//! that very state, and otherwise undoes it.

use std::collections::HashSet;
use std::ops::Range;

use veilmatch_base::codec::digest;
use veilmatch_base::ids::Ids;
use veilmatch_base::{Nonce, Result, Secret, bail, ensure};
use veilmatch_kernels::{Backend, Word};
use veilmatch_mpc::{Side, share};
use veilmatch_template::Amendment;

use super::Server;
use super::session::{Session, Share};
use super::workshop::reshare;
use crate::guarded::is_guarded;
use crate::layout::MAX_SLOTS;
use crate::messages::{
    Existing, Facts, Goods, MaskedVectors, Order, TemplateMasks, Terms, Vote, max_rows,
};
use crate::shape::Shape;
use crate::storage::check_agreement;
use crate::{Change, Reading, Run, State};

/// Templates that are in the store, but not yet in the gallery.
pub struct Staging {
    change: Nonce,
    base: State,
    pub runs: Vec<Run>,
    pub ids: Ids,
    /// They are the gallery's own templates again, and can only replace them.
    renewed: bool,
    /// As it will be after the change.
    amendment: Amendment,
}

impl Server {
    /// Masks one batch of templates (Funshade, protocol 4) and appends their records.
    pub(super) async fn stage<W: Word>(
        &self,
        session: &mut Session<'_>,
        (change, staged): (Nonce, u64),
        ids: &Ids,
        (share, trusted): (Share, bool),
    ) -> Result<()> {
        let (backend, width, count) =
            (session.compute.backend, Shape::of(&self.setup.spec).width(), ids.len());
        ensure!(
            (1..=max_rows(&self.setup.spec)).contains(&count),
            Limit,
            "a request with {count} templates"
        );
        session.agree().await?;
        let mut staging = self.resume(session, change, staged)?;
        check_capacity(session, staged + count as u64)?;

        if is_guarded(&self.setup.spec) {
            ensure!(!trusted, Protocol, "under malicious security every template is checked");
            let (batch, records) = self.mask_guarded(session, share, count).await?;
            self.append(backend, &mut staging, batch, &records, &vec![0; count])?;
        } else {
            let mut words = match trusted {
                true => share.words::<W>(backend, count * (width + 1))?,
                false => self.admit(session, share, count).await?,
            };
            let batch = match self.setup.spec.has_dealer() {
                true => self.skew_templates(session, &mut words[..count * width], count).await?,
                false => reshare(session, &mut words).await?,
            };
            let (entries, norms) = words.split_at(count * width);
            self.append(backend, &mut staging, batch, entries, norms)?;
        }
        staging.ids.extend(ids);
        *self.staging.lock() = Some(staging);
        Ok(())
    }

    /// Puts the `entries` of `count` templates in skewed form, and returns the name of their batch.
    async fn skew_templates<W: Word>(
        &self,
        session: &mut Session<'_>,
        entries: &mut [W],
        count: usize,
    ) -> Result<Nonce> {
        let goods = Goods::TemplateMasks { templates: count as u32 };
        session.dealer.send(&Order { setup: self.fingerprint, rule: session.rule, goods }).await?;

        let mask_bytes = if self.side == Side::A { 0 } else { size_of_val(entries) };
        let (TemplateMasks { batch, seed }, body) = session.dealer.receive_with(mask_bytes).await?;
        let masks = Share { seed, body }.words(session.compute.backend, entries.len())?;
        share::skew(&mut session.peer, &MaskedVectors, entries, &masks).await?;
        Ok(batch)
    }

    /// Stages every template again under new skews, to replace itself. An old copy of one server's
    /// store then says nothing beside a new copy of the other's.
    pub(super) async fn restage<W: Word>(
        &self,
        session: &mut Session<'_>,
        change: Nonce,
    ) -> Result<Facts> {
        let (backend, width) = (session.compute.backend, Shape::of(&self.setup.spec).width());
        let layout = self.layout(&session.standing.committed)?;
        session.agree_on_rows(layout.digest()).await?;
        let mut staging = self.resume(session, change, 0)?;

        for start in (0..layout.rows()).step_by(max_rows(&self.setup.spec)) {
            let count = max_rows(&self.setup.spec).min(layout.rows() - start);
            let tiles: Vec<_> = layout.tiles(start..start + count, count).collect();
            let runs: Vec<_> = tiles.iter().map(|&(_, run)| run).collect();
            let records = self.store.records(&runs, Reading::Pick)?;
            if self.setup.spec.has_dealer() {
                let goods = Goods::Refresh { runs };
                session
                    .dealer
                    .send(&Order { setup: self.fingerprint, rule: session.rule, goods })
                    .await?;
            }

            let mut words = Secret::<W>::zeroed(count * (width + 1));
            let (entries, norms) = words.split_at_mut(count * width);
            for (place, run) in tiles {
                let out = (&mut entries[place * width..], &mut norms[place..]);
                self.format.read(backend, &*self.store, &records, run, out)?;
            }
            let batch = if self.setup.spec.has_dealer() {
                let (TemplateMasks { batch, .. }, steps) =
                    session.dealer.receive_with(size_of_val(&*words)).await?;
                let apply = if self.side == Side::A { share::add } else { share::subtract };
                apply(&mut words, &Secret::from_bytes(&steps));
                batch
            } else {
                reshare(session, &mut words).await?
            };
            let (entries, norms) = words.split_at(count * width);
            self.append(backend, &mut staging, batch, entries, norms)?;
        }
        (staging.ids, staging.renewed) = (self.store.ids_from(0)?, true);
        check_agreement(staging.ids.len() == layout.rows())?;
        *self.staging.lock() = Some(staging);
        Ok(Facts::Count(layout.rows() as u64))
    }

    fn append<W: Word>(
        &self,
        backend: Backend,
        staging: &mut Staging,
        batch: Nonce,
        entries: &[W],
        norms: &[W],
    ) -> Result<()> {
        let first_slot = staging.runs.last().map_or(staging.base.next_slot, |run| run.slots().end);
        let run = Run { first_slot, len: norms.len() as u64, batch, batch_row: 0 };
        ensure!(
            run.slots().end <= MAX_SLOTS,
            Limit,
            "a gallery takes in at most {MAX_SLOTS} templates over its life"
        );
        let mut records = Secret::zeroed(norms.len() * self.format.record_bytes());
        self.format.write(backend, run, entries, norms, &mut records);
        self.store.append(first_slot, &records)?;
        staging.runs.push(run);
        Ok(())
    }

    /// Moves the staged templates into the gallery.
    pub(super) async fn enroll(
        &self,
        session: &mut Session<'_>,
        change: Nonce,
        staged: u64,
        existing: Existing,
    ) -> Result<Facts> {
        session.agree().await?;
        let staging = self.resume(session, change, staged)?;
        let existing = if staging.renewed { Existing::Replace } else { existing };
        let distinct = distinct(&staging.ids);
        let (mut new_ids, mut removed) = (distinct.len() as u64, Vec::new());
        if staging.base.templates > 0 {
            for (id, slots) in distinct.iter().zip(self.store.slots_of(&distinct)?) {
                match existing {
                    _ if slots.is_empty() => continue,
                    Existing::Refuse => bail!(
                        DuplicateId,
                        "\"{id}\" is enrolled already; say whether to append to its templates or \
                         replace them"
                    ),
                    Existing::Append => {}
                    Existing::Replace => removed.extend(slots),
                }
                new_ids -= 1;
            }
        }
        drop(distinct);
        check_capacity(session, staging.base.templates + staged - removed.len() as u64)?;
        let ids = staging.base.ids + new_ids;
        self.transact(session, staging, removed, ids).await
    }

    /// Erases every template of these ids.
    pub(super) async fn remove(
        &self,
        session: &mut Session<'_>,
        change: Nonce,
        ids: &Ids,
    ) -> Result<Facts> {
        session.agree().await?;
        let staging = self.resume(session, change, 0)?;
        let distinct = distinct(ids);
        let slots = self.store.slots_of(&distinct)?;
        if let Some(index) = slots.iter().position(Vec::is_empty) {
            bail!(UnknownId, "nobody is enrolled as \"{}\"", distinct[index]);
        }
        let ids = staging.base.ids.saturating_sub(distinct.len() as u64);
        self.transact(session, staging, slots.concat(), ids).await
    }

    /// Replaces thresholds or norm limits. No record changes, since they enter only at a request.
    pub(super) async fn amend(
        &self,
        session: &mut Session<'_>,
        change: Nonce,
        amendment: Amendment,
    ) -> Result<Facts> {
        let amendment = session.rule.amendment.then(amendment);
        self.check_norm_limits(&self.setup.spec.amended(amendment)?)?;
        session.agree().await?;
        let staging = Staging { amendment, ..self.resume(session, change, 0)? };
        let ids = staging.base.ids;
        self.transact(session, staging, Vec::new(), ids).await
    }

    /// Finishes or undoes whatever a failure left.
    pub(super) async fn settle(&self, session: &mut Session<'_>, change: Nonce) -> Result<Facts> {
        let theirs = session.greet(|_| Terms::default()).await?.standing.committed;
        // A's hello may have been long on its way, and B must not undo what A has committed since.
        // That A still answers shows that it has not.
        match self.side {
            Side::A => session.peer.send(&Vote(session.standing.committed)).await?,
            Side::B => check_agreement(session.peer.receive::<Vote>().await?.0 == theirs)?,
        }
        self.staging.lock().take();
        if session.standing.prepared == Some(theirs) {
            self.store.commit()?;
            session.standing.committed = theirs;
        }
        self.store.tidy()?;
        Ok(self.store.outcome(change)?.map_or(Facts::None, Facts::Count))
    }

    /// The change so far, which must be just as the client believes it to be.
    pub(super) fn resume(&self, session: &Session, change: Nonce, staged: u64) -> Result<Staging> {
        let base = session.standing.committed;
        ensure!(session.standing.prepared.is_none(), Unsettled, "an earlier change is unfinished");
        let staging =
            self.staging.lock().take().filter(|old| (old.change, old.base) == (change, base));
        let staging = staging.unwrap_or(Staging {
            change,
            base,
            runs: Vec::new(),
            ids: Ids::default(),
            renewed: false,
            amendment: base.amendment,
        });
        ensure!(
            staging.ids.len() as u64 == staged,
            Unsettled,
            "{} has lost part of this enrolment; nothing was enrolled, so start it again",
            self.side.party()
        );
        Ok(staging)
    }

    /// Adds what was staged and removes these slots, which leaves `ids` ids.
    async fn transact(
        &self,
        session: &mut Session<'_>,
        staging: Staging,
        removed: Vec<u64>,
        ids: u64,
    ) -> Result<Facts> {
        let (base, added, erased) = (staging.base, staging.ids.len() as u64, removed.len() as u64);
        let removed = ranges(removed);
        // Erasure frees whatever lies between the runs that remain, so those must agree too.
        let runs = if removed.is_empty() { Vec::new() } else { self.store.runs()? };
        let content = (
            base.history,
            staging.change,
            &staging.runs,
            &staging.ids,
            &removed,
            runs,
            staging.amendment,
        );
        let next = State {
            version: base.version + 1,
            history: digest("veilmatch gallery history", &content),

            next_slot: base.next_slot + added,
            templates: (base.templates + added).saturating_sub(erased),
            ids,
            amendment: staging.amendment,
        };
        self.store.prepare(
            &Change { name: staging.change, next, added: staging.runs, removed },
            &staging.ids,
        )?;

        if self.side == Side::B {
            session.peer.send(&Vote(next)).await?;
        }
        check_agreement(session.peer.receive::<Vote>().await?.0 == next)?;
        self.store.commit()?;
        if self.side == Side::A {
            session.peer.send(&Vote(next)).await?;
        }
        session.standing.committed = next;
        self.store.tidy()?;
        Ok(Facts::Count(erased))
    }
}

/// A gallery may not grow past the size for which its default thresholds were measured.
fn check_capacity(session: &Session, templates: u64) -> Result<()> {
    let Some(most) = session.spec.capacity().filter(|&most| templates > most) else {
        return Ok(());
    };
    let flag =
        if session.spec.metric().is_distance() { "--max-distance" } else { "--min-similarity" };
    bail!(
        Limit,
        "this model's error rates were measured for galleries of up to {most} templates, and beyond \
         that no default keeps strangers from matching. Choose a bound with `veilmatch calibrate \
         SAMPLES --gallery-size N`, and set it with `veilmatch bound GALLERY {flag} BOUND \
         --gallery-size N`"
    );
}

/// Each id once, in the order of first appearance.
fn distinct(ids: &Ids) -> Vec<&str> {
    let mut seen = HashSet::with_capacity(ids.len());
    ids.iter().filter(|id| seen.insert(*id)).collect()
}

fn ranges(mut slots: Vec<u64>) -> Vec<Range<u64>> {
    slots.sort_unstable();
    let neighbours = slots.chunk_by(|&slot, &next| slot + 1 == next);
    neighbours.map(|slots| slots[0]..slots[0] + slots.len() as u64).collect()
}
