//! Where a session's triples come from.

use veilmatch_base::{Result, ensure, named};
use veilmatch_mpc::gates::OtPreprocessing;
use veilmatch_ot::{Receiver, Sender};

/// Every party sends to every other, so traffic grows with the square of their number.
pub const MAX_PARTIES: usize = 32;

/// Where triples come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// A further party, which must not collude with any other. The fastest.
    Dealer,
    /// Correlated oblivious transfer. Traffic goes with `rows * inner * columns`.
    Ot,
    /// Silent vector oblivious linear evaluation. Traffic goes mostly with `inner` times the lesser
    /// of `rows` and `columns`.
    Silent,
    /// Additively homomorphic encryption. The least traffic where `inner` is large.
    Rlwe,
}

named!(Source { Dealer = "dealer", Ot = "ot", Silent = "silent", Rlwe = "rlwe" }
    else Usage, "triples come from dealer, ot, silent or rlwe");

impl Source {
    /// Fails unless it can serve so many parties.
    #[doc(hidden)]
    pub fn check_parties(self, parties: usize) -> Result<()> {
        ensure!(parties >= 2, Usage, "a computation needs at least 2 parties");
        ensure!(parties <= MAX_PARTIES, Limit, "there may be {MAX_PARTIES} parties, not {parties}");
        ensure!(
            parties == 2 || self == Self::Dealer,
            Usage,
            "{} triples are for two parties; {parties} need a dealer",
            self.name()
        );
        Ok(())
    }
}

/// Oblivious transfer, which is set up at its first use and kept for the session.
#[derive(Default)]
pub(crate) struct OtState {
    pub sender: Option<Sender>,
    pub receiver: Option<Receiver>,
    pub transfers: Option<OtPreprocessing>,
}
