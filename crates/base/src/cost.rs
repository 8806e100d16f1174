//! What a party spends on a request.

use std::cell::Cell;
use std::ops::{AddAssign, Div};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use veilmatch_os::cpu_time;

/// What one party spent in one phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// CPU time on all of its threads, in nanoseconds.
    pub cpu_nanos: u64,
    /// Bytes sent to the other parties.
    pub sent: u64,
    /// Bytes received from them.
    pub received: u64,
    /// How often it had to wait for an answer.
    pub rounds: u64,
}

/// What one party spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cost {
    /// Work that needs the input.
    pub online: Usage,
    /// Work that can be done before the input exists, whenever it was done.
    pub offline: Usage,
}

/// Which half of a [`Cost`] work belongs to.
#[derive(Clone, Copy, Debug)]
pub enum Phase {
    /// See [`Cost::online`].
    Online,
    /// See [`Cost::offline`].
    Offline,
}

/// Counts one party's cost. Parties may take turns on a thread, so its clock stops at each wait.
pub struct Meter {
    cost: Cell<Cost>,
    phase: Cell<Phase>,
    since: Cell<Duration>,
}

impl Meter {
    /// A meter that is running.
    pub fn start(phase: Phase) -> Self {
        Self { cost: Cell::default(), phase: Cell::new(phase), since: Cell::new(cpu_time()) }
    }

    /// Charges what follows to `phase`.
    pub fn enter(&self, phase: Phase) {
        self.lap();
        self.phase.set(phase);
    }

    /// The cost since the start or the last call.
    pub fn take(&self) -> Cost {
        self.lap();
        self.cost.take()
    }

    /// Changes the usage of the current phase.
    pub fn charge(&self, change: impl FnOnce(&mut Usage)) {
        let mut cost = self.cost.get();
        change(match self.phase.get() {
            Phase::Online => &mut cost.online,
            Phase::Offline => &mut cost.offline,
        });
        self.cost.set(cost);
    }

    /// Counts one round trip, whose time is not this party's.
    pub fn round_trip<E>(
        &self,
        sent: usize,
        call: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        let paused = self.pause();
        let answer = call()?;
        drop(paused);
        self.charge(|usage| {
            usage.sent += sent as u64;
            usage.received += answer.len() as u64;
            usage.rounds += 1;
        });
        Ok(answer)
    }

    /// Stops the clock until the guard is dropped.
    pub fn pause(&self) -> impl Drop {
        struct Paused<'a>(&'a Meter);
        impl Drop for Paused<'_> {
            fn drop(&mut self) {
                self.0.since.set(cpu_time());
            }
        }
        self.lap();
        Paused(self)
    }

    fn lap(&self) {
        let now = cpu_time();
        let cpu_nanos = now.saturating_sub(self.since.replace(now)).as_nanos() as u64;
        self.charge(|usage| usage.cpu_nanos += cpu_nanos);
    }
}

/// The cost of two pieces of work that run side by side, and so share their rounds.
impl AddAssign for Cost {
    fn add_assign(&mut self, more: Self) {
        for (sum, more) in [(&mut self.online, more.online), (&mut self.offline, more.offline)] {
            sum.cpu_nanos = sum.cpu_nanos.saturating_add(more.cpu_nanos);
            sum.sent = sum.sent.saturating_add(more.sent);
            sum.received = sum.received.saturating_add(more.received);
            sum.rounds = sum.rounds.max(more.rounds);
        }
    }
}

/// One query's part in the cost of a batch. Every query waits for all of the batch's rounds.
impl Div<usize> for Cost {
    type Output = Self;

    fn div(self, queries: usize) -> Self {
        let part = |total: u64| total.div_ceil(queries as u64);
        let [online, offline] = [self.online, self.offline].map(|usage| Usage {
            cpu_nanos: part(usage.cpu_nanos),
            sent: part(usage.sent),
            received: part(usage.received),
            rounds: usage.rounds,
        });
        Self { online, offline }
    }
}
