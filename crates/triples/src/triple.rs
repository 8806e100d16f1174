//! The one-time correlated randomness for a product.
//!
//! The paper keeps a tensor triple `(u, v, u ⊗ v)` for each inner index, but uses only the sum of
//! their matrices. So that sum is all that is kept here, and a tensor triple is the case of one index.

use serde::{Deserialize, Serialize};
use veilmatch_base::{Result, ensure};
use veilmatch_kernels::Word;

use crate::share::Lineage;
use crate::{Matrix, Shape, Share};

/// Who knows the factors of a product, and so the masks of its triple.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Factors {
    /// Each party has a share of both.
    Shared,
    /// Of two parties, the first has the left one and the second the right. It costs half as much.
    Private,
}

impl Factors {
    /// Whether a party has a part in the left factor, and in the right.
    pub(crate) fn held_by(self, party: usize) -> [bool; 2] {
        [0, 1].map(|holder| self == Self::Shared || party == holder)
    }

    pub(crate) fn check_is(self, needed: Self) -> Result<()> {
        let [made, given] = [self, needed].map(Self::name);
        ensure!(self == needed, Usage, "this triple is for {made} factors, and these are {given}");
        Ok(())
    }

    pub(crate) fn name(self) -> &'static str {
        ["shared", "private"][self as usize]
    }
}

/// One party's share of two random masks and their product.
///
/// Two values opened under one mask give away their difference, so all that uses a triple consumes it:
///
/// ```compile_fail,E0382
/// fn twice(triple: veilmatch_triples::Triple<u32>) {
///     let (first, second) = (triple.split(1, 1), triple.split(2, 2));
/// }
/// ```
#[derive(Debug)]
pub struct Triple<W: Word> {
    pub(crate) lineage: Lineage,
    pub(crate) shape: Shape,
    pub(crate) factors: Factors,
    pub(crate) parts: Parts<W>,
}

/// A mask is missing where another party has all of it.
#[derive(Debug)]
pub(crate) struct Parts<W: Word> {
    pub left: Option<Matrix<W>>,
    /// The right mask, transposed.
    pub turned: Option<Matrix<W>>,
    pub product: Matrix<W>,
}

impl<W: Word> Triple<W> {
    /// The largest product that it serves.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let Parts { left, turned, product } = &self.parts;
        left.iter().chain(turned).chain([product]).map(|matrix| matrix.bytes().len()).sum()
    }

    /// Fails unless it serves such a product. It may be larger in any direction.
    #[doc(hidden)]
    pub fn check_serves(&self, shape: Shape, factors: Factors) -> Result<()> {
        self.factors.check_is(factors)?;
        self.shape.check_covers(shape)
    }

    /// Fails unless [`Self::split`] would leave something on both sides.
    #[doc(hidden)]
    pub fn check_split(&self, rows: usize, columns: usize) -> Result<()> {
        let shape = self.shape;
        ensure!(
            (1..shape.rows).contains(&rows) && (1..shape.columns).contains(&columns),
            Usage,
            "cutting {rows} x {columns} from a triple for {shape} leaves one part empty"
        );
        Ok(())
    }

    /// A triple with so many rows and columns, and one with the rest of both (section 4.4). The
    /// other two blocks of the product are dropped: they would use the same masks again.
    pub fn split(self, rows: usize, columns: usize) -> Result<(Self, Self)> {
        self.check_split(rows, columns)?;
        let rest = (self.shape.rows - rows, self.shape.columns - columns);
        Ok((self.block((0, 0), (rows, columns)), self.block((rows, columns), rest)))
    }

    /// The left mask, the right mask and their product, for uses of one's own.
    pub fn into_shares(self) -> [Share<W>; 3] {
        let (Shape { rows, inner, columns }, parts) = (self.shape, self.parts);
        let left = parts.left.unwrap_or_else(|| Matrix::zeroed(rows, inner));
        let right = parts.turned.unwrap_or_else(|| Matrix::zeroed(columns, inner)).transposed();
        [("left", left), ("right", right), ("product", parts.product)]
            .map(|(part, summand)| Share { lineage: self.lineage.then(part, &()), summand })
    }

    /// One triple for the inner indices of all `pieces`, which agree in all else.
    pub(crate) fn join(pieces: Vec<Self>) -> Self {
        let abreast = |mask: fn(&Parts<W>) -> Option<&Matrix<W>>| {
            let masks: Option<Vec<_>> = pieces.iter().map(|piece| mask(&piece.parts)).collect();
            masks.map(|masks| Matrix::abreast(&masks))
        };
        let first = &pieces[0];
        let mut product = first.parts.product.copied();
        pieces[1..].iter().for_each(|piece| product.add(&piece.parts.product));
        let names: Vec<_> = pieces.iter().map(|piece| piece.lineage.name).collect();
        Self {
            lineage: first.lineage.then("joined", &names),
            shape: Shape {
                inner: pieces.iter().map(|piece| piece.shape.inner).sum(),
                ..first.shape
            },
            factors: first.factors,
            parts: Parts {
                left: abreast(|parts| parts.left.as_ref()),
                turned: abreast(|parts| parts.turned.as_ref()),
                product,
            },
        }
    }

    /// Drops the rows and columns that a product has no use for. Inner indices cannot be dropped
    /// from the sum, so the factors are padded instead.
    pub(crate) fn trimmed(self, Shape { rows, columns, .. }: Shape) -> Self {
        match (rows, columns) == self.parts.product.size() {
            true => self,
            false => self.block((0, 0), (rows, columns)),
        }
    }

    fn block(&self, corner: (usize, usize), (rows, columns): (usize, usize)) -> Self {
        let (Parts { left, turned, product }, inner) = (&self.parts, self.shape.inner);
        Self {
            lineage: self.lineage.then("block", &(corner, rows, columns)),
            shape: Shape { rows, inner, columns },
            factors: self.factors,
            parts: Parts {
                left: left.as_ref().map(|mask| mask.block((corner.0, 0), (rows, inner))),
                turned: turned.as_ref().map(|mask| mask.block((corner.1, 0), (columns, inner))),
                product: product.block(corner, (rows, columns)),
            },
        }
    }
}
