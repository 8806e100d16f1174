//! Threads that need the same trip make it together.
//!
//! Nobody waits for company: the first sets off alone, and all who come meanwhile go on the next trip.

use std::collections::{HashMap, HashSet};
use std::panic::{self, AssertUnwindSafe};

use parking_lot::{Condvar, Mutex, MutexGuard};
use veilmatch_base::codec::Digest;
use veilmatch_base::{Error, ErrorKind, Result};

pub struct Carpool<R> {
    board: Mutex<Board<R>>,
    arrived: Condvar,
}

/// Riders are known by their tickets.
struct Board<R> {
    tickets: u64,
    under_way: HashSet<Digest>,
    waiting: Vec<(Digest, u64, R)>,
    back: HashMap<u64, Result<R>>,
}

impl<R> Default for Carpool<R> {
    fn default() -> Self {
        let board = Board {
            tickets: 0,
            under_way: HashSet::new(),
            waiting: Vec::new(),
            back: HashMap::new(),
        };
        Self { board: Mutex::new(board), arrived: Condvar::new() }
    }
}

impl<R> Carpool<R> {
    /// Returns `rider` after a trip on `route`, made by this thread's `trip` or by another's. A trip
    /// that fails does so for all on board.
    pub fn ride(
        &self,
        route: Digest,
        rider: R,
        trip: impl FnOnce(&mut [R]) -> Result<()>,
    ) -> Result<R> {
        let mut board = self.board.lock();
        board.tickets += 1;
        let ticket = board.tickets;
        board.waiting.push((route, ticket, rider));
        while board.under_way.contains(&route) {
            self.arrived.wait(&mut board);
            if let Some(outcome) = board.back.remove(&ticket) {
                return outcome;
            }
        }

        board.under_way.insert(route);
        let boarding = board.waiting.extract_if(.., |(wanted, ..)| *wanted == route);
        let (tickets, mut riders): (Vec<_>, Vec<_>) =
            boarding.map(|(_, ticket, rider)| (ticket, rider)).unzip();
        let made = MutexGuard::unlocked(&mut board, || {
            panic::catch_unwind(AssertUnwindSafe(|| trip(&mut riders)))
        });
        let outcome = match &made {
            Ok(outcome) => outcome.clone(),
            Err(_) => Err(Error::new(ErrorKind::Unavailable, "a search beside this one crashed")),
        };
        board.back.extend(
            tickets
                .into_iter()
                .zip(riders.into_iter().map(|rider| outcome.clone().map(|()| rider))),
        );
        board.under_way.remove(&route);
        self.arrived.notify_all();
        let own = board.back.remove(&ticket).expect("the driver was on board");
        made.map_or_else(|cause| panic::resume_unwind(cause), |_| own)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn all_who_come_during_a_trip_share_the_next_and_other_routes_do_not_wait() {
        let (pool, loads) = (&Carpool::<u32>::default(), &Mutex::new(Vec::new()));
        let trip = move |riders: &mut [u32]| {
            loads.lock().push(riders.len());
            riders.iter_mut().for_each(|rider| *rider += 100);
            Ok(())
        };
        thread::scope(|scope| {
            let first = pool.ride([0; 32], 0, |riders| {
                for rider in 1..=5 {
                    scope.spawn(move || {
                        assert_eq!(pool.ride([0; 32], rider, trip), Ok(rider + 100))
                    });
                }
                while pool.board.lock().waiting.len() < 5 {
                    thread::yield_now();
                }
                assert_eq!(pool.ride([1; 32], 7, trip), Ok(107));
                trip(riders)
            });
            assert_eq!(first, Ok(100));
        });
        assert_eq!(*loads.lock(), [1, 1, 5]);
    }
}
