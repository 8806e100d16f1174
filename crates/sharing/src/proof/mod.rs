//! A client's proof that the vector which it shared satisfies one quadratic equation **over the
//! integers**. It needs no dealer, and one message between the holders of the shares.
//!
//! A check in the ring of the shares would pass a vector that wraps, so the witness is shared as
//! `z = a - b` with no modulus: `a` comes from a seed and `b` is sent, both as words below 2^64. With
//! `S` for the equation's symmetric bilinear part, `Q(z) = q(a) + q'(b) - S(a, b)`, in which only the
//! last term needs both shares. The client also gives the *prover*, who holds `b`, a mask `u` and
//! `h = S(a, u) + pad`, where the pad comes from the seed of the *verifier*, who holds `a`.
//!
//! Then a prime `p` and a factor `t` are drawn. Modulo `p` the prover sends `w = t b + u` and
//! `t q'(b) + h`, and the verifier checks that
//!
//! ```text
//! S(a, w) = t q(a) + (t q'(b) + h) - pad
//! ```
//!
//! The two sides differ by `t Q(z)` and by whatever error the client put in `h`. If `Q(z)` is not zero
//! it is below 2^252, so at most three of the 2^57 primes divide it, and for the others one of the
//! 2^62 factors cancels the error. A false witness thus passes with probability below 2^-55.
//!
//! `u` hides `b` **once**: the same share must never be proved under two challenges.

mod field;
mod norm;

use std::ops::Range;

use veilmatch_base::codec::Digest;
use veilmatch_base::{Result, Secret, Seed, ensure};
use veilmatch_kernels::Backend;

use self::field::Field;
pub use self::norm::Interval;
use crate::wide::{Limbs, dot};

/// The limbs of `h` and its pad, which is over 100 bits longer than what it hides.
const HINT: usize = 6;
/// The seed of `u`, in words.
const HEAD: usize = 2;
/// The factor, and the high word of `u`, have 62 bits: then `t b + u` takes one reduction.
const SHORT: u64 = u64::MAX >> 2;

/// An equation `products + <linear, z> + constant = 0` in the entries of a witness `z`.
#[derive(Clone, Default)]
pub struct Statement {
    /// Each is a weight times the dot product of two parts of the witness.
    pub products: Vec<(u64, Range<usize>, Range<usize>)>,
    /// One coefficient for each entry.
    pub linear: Vec<i128>,
    /// The rest.
    pub constant: i128,
}

/// The prover's shares of some witnesses, with what it needs to prove them.
pub struct Provable {
    words: Secret<u64>,
    len: usize,
}

impl Provable {
    /// The size of `count` shares of `len` entries each.
    pub fn bytes(len: usize, count: usize) -> usize {
        8 * (HEAD + count * (len + HINT))
    }

    /// The size of their proof.
    pub fn proof_bytes(len: usize, count: usize) -> usize {
        8 * count * (len + 1)
    }

    /// Reads what [`Statement::split`] made.
    pub fn parse(bytes: &[u8], len: usize, count: usize) -> Result<Self> {
        let (sent, due) = (bytes.len(), Self::bytes(len, count));
        ensure!(sent == due, Protocol, "the client's share has {sent} bytes where {due} were due");
        Ok(Self { words: Secret::from_bytes(bytes), len })
    }

    /// What is to be subtracted from the verifier's share of this witness.
    pub fn share(&self, index: usize) -> &[u64] {
        &self.words[HEAD + index * (self.len + HINT)..][..self.len]
    }
}

/// The verifier's share of a witness.
pub fn seeded_share(backend: Backend, seed: &Seed, index: usize, len: usize) -> Secret<u64> {
    seed.expand(backend, index as u64, len)
}

impl Statement {
    /// The verifier's and the prover's shares of `count` witnesses, each of which `write` gives by
    /// its index. They differ from shares of zeros with probability `sum |z_i| / 2^64`.
    pub fn split(
        &self,
        backend: Backend,
        count: usize,
        mut write: impl FnMut(usize, &mut [i64]) -> Result<()>,
    ) -> Result<(Seed, Secret<u64>)> {
        let len = self.linear.len();
        let mut words = Secret::<u64>::zeroed(Provable::bytes(len, count) / 8);
        let mut witness = Secret::<i64>::zeroed(len);
        loop {
            let (seed, masks, mut wrapped) = (Seed::fresh(), Seed::fresh(), false);
            for (index, out) in words[HEAD..].chunks_mut(len + HINT).enumerate() {
                write(index, &mut witness)?;
                let own = seeded_share(backend, &seed, index, len + HINT);
                for ((out, &own), &entry) in out.iter_mut().zip(&*own).zip(&*witness) {
                    let wraps;
                    (*out, wraps) = own.overflowing_sub_signed(entry);
                    wrapped |= wraps;
                }
                let mask = mask(backend, &masks, index, len);
                let [low, high] =
                    [&mask[..len], &mask[len..]].map(|half| self.symmetric(&own, half));
                let hint = high.times(<_>::wrap(1 << 64)).plus(low).plus(pad(&own[len..]));
                out[len..].copy_from_slice(&hint);
            }
            if !wrapped {
                words.bytes_mut()[..8 * HEAD].copy_from_slice(&masks.into_bytes());
                return Ok((seed, words));
            }
        }
    }

    /// The prover's message. The client must not have known `challenge` when it chose the shares.
    pub fn prove(&self, backend: Backend, shares: &Provable, challenge: &Digest) -> Secret<u64> {
        let Challenge { field, factor, linear } = self.challenge(challenge);
        let (head, rest) = shares.words.split_at(HEAD);
        let masks = Seed::from_bytes(bytemuck::cast_slice(head)).expect("the head is a seed");
        let len = linear.len();
        let mut proof = Secret::zeroed(rest.len() / (len + HINT) * (len + 1));
        for (index, (own, out)) in
            rest.chunks(len + HINT).zip(proof.chunks_mut(len + 1)).enumerate()
        {
            let ((own, hint), mask) = (own.split_at(len), mask(backend, &masks, index, len));
            let (low, high) = mask.split_at(len);
            // The verifier undoes the reduction's division by 2^64, once for the whole sum.
            for (((out, &own), &low), &high) in out.iter_mut().zip(own).zip(low).zip(high) {
                let mask = u128::from(high) << 64 | u128::from(low);
                *out = field.shrink(u128::from(factor) * u128::from(own) + mask);
            }
            let local = field
                .minus(field.reduce(&self.bilinear(own, own)), field.reduce(&dot(&linear, own)));
            out[len] = field.plus(field.times(local, factor), field.reduce(hint));
        }
        proof
    }

    /// The index of the first witness that does not satisfy the equation, if there is one.
    pub fn refute(
        &self,
        backend: Backend,
        seed: &Seed,
        challenge: &Digest,
        proof: &[u8],
    ) -> Option<usize> {
        let Challenge { field, factor, linear } = self.challenge(challenge);
        let (len, constant) = (linear.len(), field.public(self.constant));
        proof.chunks(8 * (len + 1)).enumerate().position(|(index, proof)| {
            let (own, proof) =
                (seeded_share(backend, seed, index, len + HINT), Secret::<u64>::from_bytes(proof));
            let local = field.plus(
                field.reduce(&self.bilinear(&own, &own)),
                field.reduce(&dot(&linear, &own[..len])),
            );
            let left = field.grow(field.reduce(&self.symmetric(&own, &proof)));
            let right = field.plus(
                field.times(field.plus(local, constant), factor),
                field.reduce(&proof[len..]),
            );
            field.plus(left, field.reduce(&pad(&own[len..]))) != right
        })
    }

    fn bilinear(&self, a: &[u64], b: &[u64]) -> [u64; HINT] {
        self.products.iter().fold([0; HINT], |sum, (weight, left, right)| {
            let [low, middle, high] = dot(&a[left.clone()], &b[right.clone()]);
            sum.plus([low, middle, high, 0, 0, 0].times(<_>::wrap((*weight).into())))
        })
    }

    fn symmetric(&self, a: &[u64], b: &[u64]) -> [u64; HINT] {
        let there = self.bilinear(a, b);
        let is_diagonal = self.products.iter().all(|(_, left, right)| left == right);
        there.plus(if is_diagonal { there } else { self.bilinear(b, a) })
    }

    fn challenge(&self, digest: &Digest) -> Challenge {
        let mut stream = blake3::Hasher::new_derive_key("veilmatch proof challenge")
            .update(digest)
            .finalize_xof();
        let mut word = || {
            let mut bytes = [0; 8];
            stream.fill(&mut bytes);
            u64::from_le_bytes(bytes)
        };
        let factor = word() & SHORT;
        let field = Field::first(std::iter::repeat_with(word)).expect("the words never end");
        Challenge {
            field,
            factor,
            linear: self.linear.iter().map(|&weight| field.public(weight)).collect(),
        }
    }
}

struct Challenge {
    field: Field,
    factor: u64,
    /// The statement's, as residues.
    linear: Vec<u64>,
}

/// The low words of `u`, and then the high ones.
fn mask(backend: Backend, seed: &Seed, index: usize, len: usize) -> Secret<u64> {
    let mut words = seed.expand::<u64>(backend, index as u64, 2 * len);
    words[len..].iter_mut().for_each(|word| *word &= SHORT);
    words
}

/// Its top bit is clear, so that the sum does not wrap.
fn pad(words: &[u64]) -> [u64; HINT] {
    std::array::from_fn(|limb| words[limb] & u64::MAX >> u32::from(limb == HINT - 1))
}
