//! Products of shared matrices, in one round (figures 8 and 10).
//!
//! The parties open `S = A - U` and `T = B - V`, for the masks `U` and `V` of a triple. Then
//!
//! ```text
//! A B = S T + S V + U T + U V
//! ```
//!
//! Figure 8 has every party add `S T`, which counts it once for each. Here party 0 alone does, and
//! as `S (T + V)`, so that no party makes more than two products.

use bytes::Bytes;
use veilmatch_base::{Phase, Result, Secret, ensure};
use veilmatch_kernels::Word;

use crate::links::Links;
use crate::source::OtState;
use crate::triple::Parts;
use crate::{Factors, Matrix, Session, Shape, Share, Triple};

impl<W: Word> Session<W> {
    /// The matrix product.
    pub async fn multiply(
        &mut self,
        left: &Share<W>,
        right: &Share<W>,
        triple: Triple<W>,
    ) -> Result<Share<W>> {
        let shape = Shape::of_product(left.size(), right.size())?;
        self.check_own(left.lineage, "share")?;
        self.check_own(right.lineage, "share")?;
        self.check_own(triple.lineage, "triple")?;
        triple.check_serves(shape, Factors::Shared)?;
        let lineage = triple.lineage.then("product", &(left.lineage.name, right.lineage.name));
        let inner = triple.shape.inner;

        let work = async |links: &mut Links<'_>, _: &mut OtState| {
            let Parts { left: left_mask, turned, mut product } = triple.trimmed(shape).parts;
            let (left_mask, mut right_mask) = left_mask.zip(turned).expect("both are shared");
            let mut left = left.summand.block((0, 0), (shape.rows, inner));
            let mut right = right.summand.transposed().resized((shape.columns, inner));
            left.subtract(&left_mask);
            right.subtract(&right_mask);

            let own = Bytes::from(Secret::concat([left.words(), right.words()]));
            let task = format!("multiply {shape}");
            for theirs in links.round(&task, lineage.name, |_| own.clone(), |_| own.len()).await? {
                let (of_left, of_right) = theirs.split_at(left.bytes().len());
                left.add_bytes(of_left);
                right.add_bytes(of_right);
            }
            if lineage.leads {
                right_mask.add(&right);
            }
            product.add_product(links.compute, &left, &right_mask)?;
            product.add_product(links.compute, &left_mask, &right)?;
            Ok(Share { lineage, summand: product })
        };
        self.step(Phase::Online, work).await
    }

    /// The dot product of two vectors, on a triple of one row and one column. Section 4.1 takes the
    /// trace of a square triple, and so makes the square of what it uses.
    pub async fn dot(&mut self, a: &Share<W>, b: &Share<W>, triple: Triple<W>) -> Result<Share<W>> {
        self.multiply(&a.as_row()?, &b.as_row()?.transposed(), triple).await
    }

    /// The outer product of two vectors, on a triple of one inner index.
    pub async fn outer(
        &mut self,
        a: &Share<W>,
        b: &Share<W>,
        triple: Triple<W>,
    ) -> Result<Share<W>> {
        self.multiply(&a.as_row()?.transposed(), &b.as_row()?, triple).await
    }

    /// Shares of party 0's matrix times party 1's, where each gives its `own`. Each sends one factor
    /// and makes one product: `A B = A T + S V + U V`.
    pub async fn multiply_private(
        &mut self,
        shape: Shape,
        own: &Matrix<W>,
        triple: Triple<W>,
    ) -> Result<Share<W>> {
        self.check_own(triple.lineage, "triple")?;
        triple.check_serves(shape, Factors::Private)?;
        self.check_private_factor(shape, own)?;
        let (lineage, inner) = (triple.lineage.then("product", &shape), triple.shape.inner);

        let work = async |links: &mut Links<'_>, _: &mut OtState| {
            let Parts { left, turned, mut product } = triple.trimmed(shape).parts;
            let mask = left.or(turned).expect("each party has one mask");
            let (own, height) = match lineage.leads {
                true => (own.block((0, 0), mask.size()), shape.columns),
                false => (own.transposed().resized(mask.size()), shape.rows),
            };
            let mut masked = own.copied();
            masked.subtract(&mask);

            let (masked, task) = (Bytes::from(masked.words), format!("multiply private {shape}"));
            let due = |_| height * inner * W::BYTES;
            let theirs = links.round(&task, lineage.name, |_| masked.clone(), due).await?;
            let theirs = Matrix::holding(height, inner, Secret::from_bytes(&theirs[0]));
            match lineage.leads {
                true => product.add_product(links.compute, &own, &theirs)?,
                false => product.add_product(links.compute, &theirs, &mask)?,
            }
            Ok(Share { lineage, summand: product })
        };
        self.step(Phase::Online, work).await
    }

    /// Fails unless `own` is this party's factor in such a product.
    #[doc(hidden)]
    pub fn check_private_factor(&self, shape: Shape, own: &Matrix<W>) -> Result<()> {
        self.check_two("private factors")?;
        shape.check::<W>()?;
        let (index, (rows, columns)) = (self.index(), own.size());
        ensure!(
            own.size() == [(shape.rows, shape.inner), (shape.inner, shape.columns)][index],
            Usage,
            "party {index} has the {} factor of {shape}, and gave {rows} x {columns}",
            ["left", "right"][index]
        );
        Ok(())
    }
}
