//! The two-phase commit, by which a change is made on both servers or on neither.
//!
//! Each server works out the change for itself and prepares it durably. If both arrive at the same
//! next state, A commits, which decides the matter, and then B. After a failure at any point the two
//! commit states say what to do: a server commits what it has prepared if its peer has committed that
//! very state, and otherwise undoes it.

use std::ops::Range;

use veilmatch_base::codec::digest;
use veilmatch_base::ids::Ids;
use veilmatch_base::{Nonce, Result, ensure};
use veilmatch_sharing::Side;
use veilmatch_template::Amendment;

use super::Server;
use crate::layout::Run;
use crate::messages::{Facts, Vote};
use crate::session::{Agreed, Context, Recovering};
use crate::storage::{Change, CommitState, State, check_agreement};

/// A change so far. Its templates are in the store, but not yet in the gallery.
pub struct Staging {
    change: Nonce,
    pub base: State,
    pub runs: Vec<Run>,
    pub ids: Ids,
    /// They are the gallery's own templates again, and can only replace them.
    pub renewed: bool,
    /// As it will be after the change.
    pub amendment: Amendment,
}

impl Server {
    /// The change so far, which must be just as the client believes it to be.
    pub(super) fn resume(&self, context: &Context, change: Nonce, staged: u64) -> Result<Staging> {
        let CommitState { committed: base, prepared } = context.commit_state;
        ensure!(prepared.is_none(), Unsettled, "an earlier change is unfinished");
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
    pub(super) async fn commit(
        &self,
        mut session: Agreed<'_>,
        Staging { change, base, runs: added, ids: added_ids, amendment, .. }: Staging,
        removed: Vec<u64>,
        ids: u64,
    ) -> Result<Facts> {
        let (more, erased, removed) =
            (added_ids.len() as u64, removed.len() as u64, ranges(removed));
        // Erasure frees whatever lies between the runs that remain, so those must agree too.
        let runs = if removed.is_empty() { Vec::new() } else { self.store.runs()? };
        let content = (base.history, change, &added, &added_ids, &removed, runs, amendment);
        let next = State {
            version: base.version + 1,
            history: digest("veilmatch gallery history", &content),
            next_slot: base.next_slot + more,
            templates: (base.templates + more).saturating_sub(erased),
            ids,
            amendment,
        };
        self.store.prepare(&Change { name: change, next, added, removed }, &added_ids)?;

        if self.side == Side::B {
            session.peer.send(&Vote(next)).await?;
        }
        check_agreement(session.peer.receive::<Vote>().await?.0 == next)?;
        self.store.commit()?;
        if self.side == Side::A {
            session.peer.send(&Vote(next)).await?;
        }
        session.tally.committed = Some(next);
        self.store.tidy()?;
        Ok(Facts::Count(erased))
    }

    /// Finishes or undoes whatever a failure left, and says whether `change` was made.
    pub(super) async fn recover(&self, session: Recovering<'_>, change: Nonce) -> Result<Facts> {
        let Recovering { context, mut peer, tally, theirs } = session;
        // A's hello may have been long on its way, and B must not undo what A has committed since.
        // That A still answers shows that it has not.
        match self.side {
            Side::A => peer.send(&Vote(context.state())).await?,
            Side::B => check_agreement(peer.receive::<Vote>().await?.0 == theirs)?,
        }
        self.staging.lock().take();
        if context.commit_state.prepared == Some(theirs) {
            self.store.commit()?;
            tally.committed = Some(theirs);
        }
        self.store.tidy()?;
        Ok(self.store.outcome(change)?.map_or(Facts::None, Facts::Count))
    }
}

fn ranges(mut slots: Vec<u64>) -> Vec<Range<u64>> {
    slots.sort_unstable();
    let neighbours = slots.chunk_by(|&slot, &next| slot + 1 == next);
    neighbours.map(|slots| slots[0]..slots[0] + slots.len() as u64).collect()
}
