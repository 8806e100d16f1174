//! The four ways to make a triple (section 3).
//!
//! Without a dealer, each rests on one step: the parties pick a mask each, and get shares of the
//! product. A triple for private factors is just that. One for shared factors is that step in both
//! directions, and each party's product of its own two masks (figure 5).

use veilmatch_base::{Compute, Link, Phase, Result, Seed};
use veilmatch_kernels::Word;
use veilmatch_ot::{Receiver, Sender};

use crate::links::{Links, party_left};
use crate::source::OtState;
use crate::triple::Parts;
use crate::{Factors, Matrix, Session, Shape, Source, Triple};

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
        let make = async |links: &mut Links<'_>, ot: &mut OtState| {
            let task = format!("make a triple for {} factors, {shape}", factors.name());
            links.agree(&task, lineage.name).await?;
            if source == Source::Dealer {
                return links.dealt_triple(lineage.name, shape, factors).await;
            }
            let (other, peer) = &mut links.peers[0];
            let mut pair = Pair { peer, compute: links.compute, ot, source };
            pair.triple(shape, factors, lineage.leads).await.map_err(party_left(*other))
        };
        Ok(Triple { lineage, shape, factors, parts: self.step(Phase::Offline, make).await? })
    }
}

/// One of two parties that have no dealer.
struct Pair<'a, 'b> {
    peer: &'a mut Link<'b>,
    compute: Compute,
    ot: &'a mut OtState,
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
            let sender = match &mut self.ot.sender {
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
            let receiver = match &mut self.ot.receiver {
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
