//! Searches that were dealt ahead of time.
//!
//! Using one twice would give away the difference of two probes. So they live in memory alone,
//! where no crash or backup can bring one back; each leaves the stock before a word that depends on
//! it is sent; and the stock empties itself in a forked process and when the gallery changes.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use veilmatch_base::codec::Digest;
use veilmatch_base::{Cost, Nonce, Secret};
use veilmatch_mpc::Seed;
use veilmatch_os::Process;

use veilmatch_mpc::gates::Tape;

use crate::State;
use crate::query::Plan;

/// One server's material for one search. It cannot be copied.
pub struct Material {
    /// The name by which both servers know it.
    pub ticket: Nonce,
    pub plan: Plan,
    pub seed: Seed,
    /// One for each cell and the conclusion, or none if they are to come from the dealer as they are needed.
    pub tapes: VecDeque<Tape>,
    /// With no dealer, for each cell: this server's share of what its products are too great by.
    pub excess: VecDeque<Secret<u8>>,
    pub cost: Cost,
    pub dealer_cost: Cost,
}

impl Material {
    pub fn bytes(&self) -> u64 {
        let excess = self.excess.iter().map(|excess| excess.len());
        self.tapes.iter().map(Tape::size).chain(excess).sum::<usize>() as u64
    }
}

#[derive(Default)]
pub struct Stock {
    valid_for: Option<(Process, Digest)>,
    searches: VecDeque<Material>,
}

impl Stock {
    pub fn len(&self) -> usize {
        self.searches.len()
    }

    /// The searches that were dealt for `state` in this process, oldest first.
    pub fn at(&mut self, state: &State) -> &mut VecDeque<Material> {
        let now = Some((Process::current(), state.history));
        if std::mem::replace(&mut self.valid_for, now) != now {
            self.searches.clear();
        }
        &mut self.searches
    }

    /// Up to `most` searches for `plan`: the oldest, or those that are `wanted` and in that order.
    pub fn take(
        &mut self,
        state: &State,
        plan: Plan,
        wanted: Option<&[Nonce]>,
        most: usize,
    ) -> Vec<Material> {
        let searches = self.at(state);
        let mut take = |ticket: Option<&Nonce>| {
            let fits = |search: &Material| {
                search.plan == plan && ticket.is_none_or(|ticket| search.ticket == *ticket)
            };
            searches.remove(searches.iter().position(fits)?)
        };
        match wanted {
            Some(tickets) => {
                tickets.iter().take(most).filter_map(|ticket| take(Some(ticket))).collect()
            }
            None => (0..most).map_while(|_| take(None)).collect(),
        }
    }
}

/// Room in the stock that is spoken for, until this is dropped.
pub struct Reservation<'a>(&'a AtomicU64, u64);

impl<'a> Reservation<'a> {
    /// Takes `wanted` of the `room` that others have not, or says how much is left.
    pub fn take(reserved: &'a AtomicU64, wanted: u64, room: u64) -> Result<Self, u64> {
        let add = |taken: u64| (wanted <= room.saturating_sub(taken)).then(|| taken + wanted);
        let taken = reserved.fetch_update(Ordering::SeqCst, Ordering::SeqCst, add);
        taken.map(|_| Self(reserved, wanted)).map_err(|taken| room.saturating_sub(taken))
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::SeqCst);
    }
}
