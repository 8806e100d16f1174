//! Arithmetic on secret shares, for those who build protocols of their own.
//!
//! A [`Session`]'s calls are `async` but need no runtime: any `block_on` runs them. Its [`Seat`] comes
//! from [`Seat::joined`] in one process, or from [`Roster::connect`] over TLS.
//!
//! ```
//! use futures_lite::future::{block_on, zip};
//! use veilmatch::mpc::{Factors, Matrix, Seat, Session, Shape, Source};
//!
//! async fn party(seat: Seat, own: Matrix<u32>) -> veilmatch::Result<Option<Matrix<u32>>> {
//!     let mut session = Session::start(seat, Source::Ot).await?;
//!     let shape = Shape { rows: 1, inner: 2, columns: 1 };
//!     let triple = session.triple(shape, Factors::Private).await?;
//!     let product = session.multiply_private(shape, &own, triple).await?;
//!     session.reveal(&product, Some(0)).await
//! }
//!
//! let (mut seats, _no_dealer) = Seat::joined(2);
//! let first = party(seats.remove(0), Matrix::new(1, 2, &[3, 4])?);
//! let second = party(seats.remove(0), Matrix::new(2, 1, &[10, 100])?);
//! let (first, second) = block_on(zip(first, second));
//! assert_eq!(first?.unwrap().words(), [430]);
//! assert!(second?.is_none());
//! # Ok::<(), veilmatch::Error>(())
//! ```

use std::path::Path;
use std::time::Duration;

pub use veilmatch_base::Channel;
use veilmatch_base::{Result, ensure};
pub use veilmatch_kernels::Word;
use veilmatch_service::direct::PartyList;
pub use veilmatch_service::direct::{Connection, Contact, create_identity};
pub use veilmatch_triples::{
    Factors, MAX_MATRIX_BYTES, MAX_PARTIES, Matrix, Seat, Session, Shape, Share, Source, Stock,
    Triple, deal,
};

/// CondEval and the two-round cosine, semi-honest or against a server that cheats.
///
/// ```
/// use veilmatch::mpc::conditional::{Inputs, Question};
///
/// let at_least_four_fifths = Question::cosine(2, 4, 5)?.malicious(48)?;
/// assert_eq!(at_least_four_fifths.run(Inputs::Cosine(&[4, 3], &[700, 0]))?.answers, [true]);
/// assert_eq!(at_least_four_fifths.run(Inputs::Cosine(&[4, 3], &[700, -1]))?.answers, [false]);
/// # Ok::<(), veilmatch::Error>(())
/// ```
pub mod conditional {
    pub use veilmatch_base::Nonce;
    pub use veilmatch_mpc::conditional::{
        Connective, Decided, Inputs, MAX_DENOMINATOR, MAX_ENTRIES, MAX_TREES, Question,
    };
    pub use veilmatch_sharing::Side;
}

/// Who takes part in a computation over TLS. Each has the same one, and accepts nobody else.
#[derive(Clone, Debug)]
pub struct Roster {
    /// In the order of their numbers.
    pub parties: Vec<Contact>,
    /// The dealer, if there is one.
    pub dealer: Option<Contact>,
}

impl Roster {
    /// Joins as the party that has this `key`, and waits so long for the others. Keep the connection
    /// for as long as the seat.
    pub fn connect(&self, key: &Path, patience: Duration) -> Result<(Seat, Connection)> {
        let (list, dealers) = (self.list(key)?, usize::from(self.dealer.is_some()));
        ensure!(list.own() >= dealers, InvalidConfig, "{} is the dealer's key", key.display());
        let index = list.own() - dealers;
        let (mut peers, connection) = list.join(patience)?;
        let dealer = self.dealer.as_ref().map(|_| peers.remove(0));
        Ok((Seat { index, peers, dealer }, connection))
    }

    /// Joins as the dealer. The channels are those that [`deal`] takes.
    pub fn connect_dealer(
        &self,
        key: &Path,
        patience: Duration,
    ) -> Result<(Vec<Channel>, Connection)> {
        let list = self.list(key)?;
        let is_dealer = self.dealer.is_some() && list.own() == 0;
        ensure!(is_dealer, InvalidConfig, "{} is a party's key, not the dealer's", key.display());
        list.join(patience)
    }

    fn list(&self, key: &Path) -> Result<PartyList> {
        Source::Dealer.check_parties(self.parties.len())?;
        let dealer = self.dealer.iter().map(|contact| ("the dealer".into(), contact));
        let parties = (0..).map(|index| format!("party {index}")).zip(&self.parties);
        PartyList::read(key, dealer.chain(parties).collect())
    }
}
