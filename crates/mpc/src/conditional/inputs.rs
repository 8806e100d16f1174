//! A client's inputs: their checks, their masks, and the proof that vectors have a length.

use veilmatch_base::codec::Digest;
use veilmatch_base::{Result, Secret, Seed, bail, ensure};
use veilmatch_kernels::Backend;
use veilmatch_sharing::proof::{Interval, Provable, Statement, seeded_share};
use veilmatch_sharing::wide::Limbs;

use super::{Form, Question};
use crate::gates::authenticated::Wide;

/// What only the client knows.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Inputs<'a> {
    /// The conditions and the values of [`Question::conditional`].
    Conditional(&'a [bool], &'a [i64]),
    /// The vectors of [`Question::cosine`]. Neither is zero, or longer than
    /// [`Question::max_squared_norm`] allows.
    Cosine(&'a [i64], &'a [i64]),
}

/// A server's inputs under their masks, or the dealer's masks.
pub struct Padded {
    pub values: Secret<Wide>,
    pub bits: Secret<u8>,
}

impl Question {
    /// Refuses what would give a wrong answer, or fail the proof.
    pub(super) fn check(&self, inputs: Inputs) -> Result<()> {
        match (self.form, inputs) {
            (Form::Conditional { len, bits, .. }, Inputs::Conditional(conditions, values)) => {
                let given = (conditions.len(), values.len());
                ensure!(given == (len, len), Usage, "{len} conditions and values are due");
                let fits = |value: &i64| matches!(value >> (bits - 1), 0 | -1);
                if let Some(at) = values.iter().position(|value| !fits(value)) {
                    bail!(Usage, "value {at} does not fit {bits} bits, sign included");
                }
            }
            (Form::Cosine { dim, .. }, Inputs::Cosine(x, y)) => {
                for (name, vector) in [("x", x), ("y", y)] {
                    let (len, square) = (vector.len(), squared_norm(vector));
                    ensure!(len == dim, InvalidTemplate, "{name} has {len} entries, not {dim}");
                    ensure!(square > 0, InvalidTemplate, "{name} is zero, and so has no cosine");
                    let most = Self::max_squared_norm(dim);
                    ensure!(
                        square <= most,
                        InvalidTemplate,
                        "{name} is too long: the squares of {dim} entries add up to at most {most}"
                    );
                }
            }
            _ => bail!(Usage, "these are the inputs of another kind of question"),
        }
        Ok(())
    }

    /// The seed for the dealer, and what both servers get.
    pub(super) fn hide(&self, backend: Backend, inputs: Inputs) -> Result<(Seed, Secret<u8>)> {
        match inputs {
            Inputs::Conditional(conditions, values) => {
                let seed = Seed::fresh();
                let mut own = self.masks(backend, &seed);
                for (masked, &value) in own.values.iter_mut().zip(values) {
                    *masked = masked.plus(Limbs::wrap(value.into()));
                }
                own.bits.iter_mut().zip(conditions).for_each(|(pad, &bit)| *pad ^= u8::from(bit));
                Ok((seed, Secret::concat([own.values.as_ref(), &own.bits])))
            }
            Inputs::Cosine(x, y) => {
                let (statement, norm) = statement(x.len());
                let (seed, shares) = statement.split(backend, 2, |index, witness| {
                    let (entries, bits) = witness.split_at_mut(x.len());
                    entries.copy_from_slice([x, y][index]);
                    norm.write(squared_norm(entries), bits);
                    Ok(())
                })?;
                Ok((seed, shares.into_bytes()))
            }
        }
    }

    /// The dealer's part.
    pub(super) fn masks(&self, backend: Backend, seed: &Seed) -> Padded {
        match self.form {
            Form::Conditional { len, .. } => {
                Padded { values: seed.expand(backend, 0, len), bits: seed.expand(backend, 1, len) }
            }
            Form::Cosine { dim, .. } => {
                let shares = [0, 1].map(|index| seeded_share(backend, seed, index, dim));
                negated([&shares[0], &shares[1]])
            }
        }
    }

    /// A server's part, and its proof.
    pub(super) fn read(
        &self,
        backend: Backend,
        hidden: &[u8],
        challenge: &Digest,
    ) -> Result<(Padded, Secret<u64>)> {
        match self.form {
            Form::Conditional { len, .. } => {
                let due = len * (size_of::<Wide>() + 1);
                ensure!(
                    hidden.len() == due,
                    Protocol,
                    "the client's inputs are not of {due} bytes"
                );
                let (values, bits) = hidden.split_at(due - len);
                let (values, bits) = (Secret::from_bytes(values), Secret::from_bytes(bits));
                Ok((Padded { values, bits }, Secret::zeroed(0)))
            }
            Form::Cosine { dim, .. } => {
                let (statement, _) = statement(dim);
                let shares = Provable::parse(hidden, statement.linear.len(), 2)?;
                let own = negated([0, 1].map(|index| &shares.share(index)[..dim]));
                Ok((own, statement.prove(backend, &shares, challenge)))
            }
        }
    }

    /// The size of a server's proof.
    pub(super) fn proof_bytes(&self) -> usize {
        let Form::Cosine { dim, .. } = self.form else { return 0 };
        Provable::proof_bytes(statement(dim).0.linear.len(), 2)
    }

    /// The dealer's check of it.
    pub(super) fn examine(
        &self,
        backend: Backend,
        seed: &Seed,
        challenge: &Digest,
        proof: &[u8],
    ) -> Result<()> {
        if let Form::Cosine { dim, .. } = self.form
            && let Some(index) = statement(dim).0.refute(backend, seed, challenge, proof)
        {
            let name = ["x", "y"][index];
            bail!(InvalidTemplate, "{name} failed the servers' check: it is zero, or too long");
        }
        Ok(())
    }
}

/// That a vector's squared norm is from 1 to the most, over the integers.
fn statement(dim: usize) -> (Statement, Interval) {
    let norm = Interval { least: 1, most: Question::max_squared_norm(dim) };
    let mut statement =
        Statement { products: vec![(1, 0..dim, 0..dim)], linear: vec![0; dim], constant: 0 };
    norm.append_to(&mut statement);
    (statement, norm)
}

/// An entry is `a - b`, and so `-b` is that entry under the mask `-a`.
fn negated(shares: [&[u64]; 2]) -> Padded {
    let mut values = Secret::<Wide>::zeroed(2 * shares[0].len());
    for (value, &share) in values.iter_mut().zip(shares.into_iter().flatten()) {
        *value = Limbs::wrap(-i128::from(share));
    }
    Padded { values, bits: Secret::zeroed(0) }
}

fn squared_norm(vector: &[i64]) -> u64 {
    let square = |entry: &i64| entry.unsigned_abs().saturating_mul(entry.unsigned_abs());
    vector.iter().map(square).fold(0, u64::saturating_add)
}
