//! A request coalescer: threads that need the same work done share one run of it.
//!
//! Nobody waits for company: the first runs alone, and all who come meanwhile share the next run.

use std::collections::{HashMap, HashSet};
use std::panic;
use std::panic::AssertUnwindSafe;

use parking_lot::{Condvar, Mutex, MutexGuard};
use veilmatch_base::codec::Digest;
use veilmatch_base::{Result, err};

pub struct Coalescer<R> {
    queue: Mutex<Queue<R>>,
    finished: Condvar,
}

/// Requests are known by their tickets.
struct Queue<R> {
    tickets: u64,
    under_way: HashSet<Digest>,
    waiting: Vec<(Digest, u64, R)>,
    done: HashMap<u64, Result<R>>,
}

impl<R> Default for Coalescer<R> {
    fn default() -> Self {
        let queue = Queue {
            tickets: 0,
            under_way: HashSet::new(),
            waiting: Vec::new(),
            done: HashMap::new(),
        };
        Self { queue: Mutex::new(queue), finished: Condvar::new() }
    }
}

impl<R> Coalescer<R> {
    /// Returns `request` after a run for `key`, made by this thread's `work` or by another's. A run that
    /// fails does so for all of its requests.
    pub fn run(
        &self,
        key: Digest,
        request: R,
        work: impl FnOnce(&mut [R]) -> Result<()>,
    ) -> Result<R> {
        let mut queue = self.queue.lock();
        queue.tickets += 1;
        let ticket = queue.tickets;
        queue.waiting.push((key, ticket, request));
        while queue.under_way.contains(&key) {
            self.finished.wait(&mut queue);
            if let Some(outcome) = queue.done.remove(&ticket) {
                return outcome;
            }
        }

        queue.under_way.insert(key);
        let joining = queue.waiting.extract_if(.., |(wanted, ..)| *wanted == key);
        let (tickets, mut requests): (Vec<_>, Vec<_>) =
            joining.map(|(_, ticket, request)| (ticket, request)).unzip();
        let made = MutexGuard::unlocked(&mut queue, || {
            panic::catch_unwind(AssertUnwindSafe(|| work(&mut requests)))
        });
        let outcome = match &made {
            Ok(outcome) => outcome.clone(),
            Err(_) => Err(err!(Unavailable, "a search beside this one crashed")),
        };
        queue.done.extend(
            tickets
                .into_iter()
                .zip(requests.into_iter().map(|request| outcome.clone().map(|()| request))),
        );
        queue.under_way.remove(&key);
        self.finished.notify_all();
        let own = queue.done.remove(&ticket).expect("it was among the requests");
        made.map_or_else(|cause| panic::resume_unwind(cause), |_| own)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn all_who_come_during_a_run_share_the_next_and_other_keys_do_not_wait() {
        let (coalescer, loads) = (&Coalescer::<u32>::default(), &Mutex::new(Vec::new()));
        let work = move |requests: &mut [u32]| {
            loads.lock().push(requests.len());
            requests.iter_mut().for_each(|request| *request += 100);
            Ok(())
        };
        thread::scope(|scope| {
            let first = coalescer.run([0; 32], 0, |requests| {
                for request in 1..=5 {
                    scope.spawn(move || {
                        assert_eq!(coalescer.run([0; 32], request, work), Ok(request + 100))
                    });
                }
                while coalescer.queue.lock().waiting.len() < 5 {
                    thread::yield_now();
                }
                assert_eq!(coalescer.run([1; 32], 7, work), Ok(107));
                work(requests)
            });
            assert_eq!(first, Ok(100));
        });
        assert_eq!(*loads.lock(), [1, 1, 5]);
    }
}
