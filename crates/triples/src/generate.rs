//! The four ways to make a triple (section 3).
//!
//! Without a dealer, each rests on one step: the parties pick a mask each, and get shares of the
//! product. A triple for private factors is just that. One for shared factors is that step in both
//! directions, and each party's product of its own two masks (figure 5).

use std::str::FromStr;

use veilmatch_base::{Compute, Error, Link, Phase, Result, Seed, bail, ensure};
use veilmatch_kernels::Word;
use veilmatch_mpc::gates::OtPreprocessing;
use veilmatch_ot::{Receiver, Sender};

use crate::talk::{Talk, party_left};
use crate::triple::Parts;
use crate::{Factors, MAX_PARTIES, Matrix, Session, Shape, Triple};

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

impl Source {
    /// All four.
    pub const ALL: &[Self] = &[Self::Dealer, Self::Ot, Self::Silent, Self::Rlwe];

    /// The name that users type.
    pub fn name(self) -> &'static str {
        ["dealer", "ot", "silent", "rlwe"][self as usize]
    }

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

impl FromStr for Source {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match Self::ALL.iter().copied().find(|known| known.name() == name) {
            Some(source) => Ok(source),
            None => bail!(Usage, "triples come from dealer, ot, silent or rlwe, not {name:?}"),
        }
    }
}

/// What is set up at its first use, and kept for the session.
#[derive(Default)]
pub(crate) struct Makers {
    sender: Option<Sender>,
    receiver: Option<Receiver>,
    pub transfers: Option<OtPreprocessing>,
}

impl<W: Word> Session<W> {
    /// Makes a triple for one product of this shape, or a smaller one.
    pub async fn triple(&mut self, shape: Shape, factors: Factors) -> Result<Triple<W>> {
        shape.check::<W>()?;
        if self.source() == Source::Rlwe {
            let Shape { rows, inner, columns } = shape;
            veilmatch_rlwe::Shape { rows, inner, columns }.check()?;
        }
        if factors == Factors::Private {
            self.check_two("private factors")?;
        }
        let (lineage, source) = (self.next_lineage(), self.source());
        let make = async |talk: &mut Talk<'_>, makers: &mut Makers| {
            let task = format!("make a triple for {} factors, {shape}", factors.name());
            talk.agree(&task, lineage.name).await?;
            if source == Source::Dealer {
                return talk.dealt_triple(lineage.name, shape, factors).await;
            }
            let (other, peer) = &mut talk.peers[0];
            let mut pair = Pair { peer, compute: talk.compute, makers, source };
            pair.triple(shape, factors, lineage.leads).await.map_err(party_left(*other))
        };
        Ok(Triple { lineage, shape, factors, parts: self.step(Phase::Offline, make).await? })
    }
}

/// One of two parties that have no dealer.
struct Pair<'a, 'b> {
    peer: &'a mut Link<'b>,
    compute: Compute,
    makers: &'a mut Makers,
    source: Source,
}

/// One party's mask, with a row for each of its rows or columns of the product, and its share of that.
type Half<W> = (Matrix<W>, Matrix<W>);

impl Pair<'_, '_> {
    async fn triple<W: Word>(
        &mut self,
        shape: Shape,
        factors: Factors,
        leads: bool,
    ) -> Result<Parts<W>> {
        let (first, mut product) = self.half(shape, leads).await?;
        let mut second = None;
        if factors == Factors::Shared {
            let (mask, more) = self.half(shape, !leads).await?;
            product.add(&more);
            second = Some(mask);
        }
        let (left, turned) = if leads { (Some(first), second) } else { (second, Some(first)) };
        if let (Some(left), Some(turned)) = (&left, &turned) {
            product.add_product(self.compute, left, turned)?;
        }
        Ok(Parts { left, turned, product })
    }

    async fn half<W: Word>(&mut self, shape: Shape, has_left: bool) -> Result<Half<W>> {
        if self.source == Source::Rlwe {
            return self.by_encryption(shape, has_left).await;
        }
        if shape.rows <= shape.columns {
            return self.by_transfer(shape, has_left).await;
        }
        // Transfers are paid for by the row, so the transpose is cheaper.
        let turned = Shape { rows: shape.columns, columns: shape.rows, ..shape };
        let (mask, product) = self.by_transfer(turned, !has_left).await?;
        Ok((mask, product.transposed()))
    }

    async fn by_encryption<W: Word>(&mut self, shape: Shape, has_left: bool) -> Result<Half<W>> {
        let Shape { rows, inner, columns } = shape;
        let mask = self.random((if has_left { rows } else { columns }, inner));
        let (shape, compute) = (veilmatch_rlwe::Shape { rows, inner, columns }, self.compute);
        let product = if has_left {
            veilmatch_rlwe::with_left(self.peer, compute, shape, mask.words()).await?
        } else {
            let right = veilmatch_rlwe::in_memory(mask.words());
            veilmatch_rlwe::with_right(self.peer, compute, shape, right).await?
        };
        Ok((mask, Matrix::holding(rows, columns, product)))
    }

    async fn by_transfer<W: Word>(&mut self, shape: Shape, has_left: bool) -> Result<Half<W>> {
        let Shape { rows, inner, columns } = shape;
        let shape = veilmatch_ot::Shape { count: inner, rows, columns };
        let mut product = Matrix::zeroed(rows, columns);
        let size = (inner, if has_left { rows } else { columns });
        let (sums, silent) = (&mut *product.words, self.source == Source::Silent);

        // The left factor's owner chooses in plain transfers, and sends in silent ones.
        let vectors = if has_left == silent {
            let vectors = self.random(size);
            let sender = match &mut self.makers.sender {
                Some(sender) => sender,
                none => none.insert(Sender::start(self.peer, self.compute.backend).await?),
            };
            match silent {
                true => {
                    sender.silent_outer_products(self.peer, shape, vectors.words(), sums).await?
                }
                false => sender.outer_products(self.peer, shape, vectors.words(), sums).await?,
            }
            vectors
        } else {
            let chosen = (!silent).then(|| self.random(size));
            let receiver = match &mut self.makers.receiver {
                Some(receiver) => receiver,
                none => none.insert(Receiver::start(self.peer, self.compute.backend).await?),
            };
            if let Some(vectors) = chosen {
                receiver.outer_products(self.peer, shape, vectors.words(), sums).await?;
                vectors
            } else {
                let words = receiver.silent_outer_products(self.peer, shape, sums).await?;
                Matrix::holding(inner, columns, words)
            }
        };
        Ok((vectors.transposed(), product))
    }

    fn random<W: Word>(&self, size: (usize, usize)) -> Matrix<W> {
        Matrix::expand(self.compute.backend, &Seed::fresh(), 0, size)
    }
}
