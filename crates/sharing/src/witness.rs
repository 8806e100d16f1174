//! A template or probe in the form in which it is checked.
//!
//! The client shares a *witness*: planes of small integers, from which the vector's words and its
//! squared norm follow linearly. One equation over the integers then says that it is valid.
//!
//! | Metric | Planes | Equation |
//! |---|---|---|
//! | Hamming | the bits `x` | `sum (x^2 - x) = 0` |
//! | iris codes | the set bits `p` and the clear ones `n` | `sum (p^2 + pn + n^2 - p - n) = 0` |
//! | the others | the entries' digits; then an [`Interval`]'s bits | the squared norm is in the interval |
//!
//! No term of the first two sums is negative for any integers, and each is zero for valid ones alone.

use veilmatch_base::{Error, Secret, err};
use veilmatch_kernels::Word;
use veilmatch_template::{IrisRule, Metric, Spec, squared_norm};

use crate::proof::{Interval, Statement};

/// The most that a witness's magnitudes add up to: its shares then hide it but for 2^-40.
const MAX_MAGNITUDE: f64 = (1 << 24) as f64;

/// The form of one gallery's witnesses.
#[derive(Clone, Copy)]
pub struct Witness {
    dim: usize,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Bits,
    Iris(IrisRule),
    Digits { planes: usize, digit_bits: u32, norm: Interval },
}

impl Witness {
    /// The form for a spec.
    pub fn of(spec: &Spec) -> Self {
        let (dim, (least, most)) = (spec.dim(), spec.encoding().squared_norms);
        let form = match spec.iris() {
            Some(&rule) => Form::Iris(rule),
            None if spec.metric() == Metric::Hamming => Form::Bits,
            None => {
                // Lower digits are at most half their base; the top ones are bounded by the norm.
                let magnitude = |&(planes, bits): &(usize, u32)| {
                    let (base, lower) = (f64::from(1 << bits), (planes - 1) as f64);
                    let top = (dim as f64 * most as f64).sqrt() / base.powf(lower) + dim as f64;
                    top + lower * dim as f64 * base / 2.0 + 64.0
                };
                let (planes, digit_bits) = (1..)
                    .flat_map(|planes| (1..=16).map(move |bits| (planes, bits)))
                    .find(|choice| magnitude(choice) <= MAX_MAGNITUDE)
                    .expect("small enough digits always do");
                Form::Digits { planes, digit_bits, norm: Interval { least, most } }
            }
        };
        Self { dim, form }
    }

    /// The integers in one.
    pub fn entries(self) -> usize {
        match self.form {
            Form::Bits => self.dim,
            Form::Iris(_) => 2 * self.dim,
            Form::Digits { planes, norm, .. } => planes * self.dim + norm.bits(),
        }
    }

    /// What holds for valid ones alone.
    pub fn statement(self) -> Statement {
        let plane = |index: usize| index * self.dim..(index + 1) * self.dim;
        let (pairs, planes, linear) = match self.form {
            Form::Bits => (vec![(1, 0, 0)], 1, -1),
            Form::Iris(_) => (vec![(1, 0, 0), (1, 0, 1), (1, 1, 1)], 2, -1),
            Form::Digits { planes, digit_bits, .. } => {
                let weight = |i, j| 1 << (digit_bits * (i + j) as u32 + u32::from(i != j));
                let pairs =
                    (0..planes).flat_map(|i| (i..planes).map(move |j| (weight(i, j), i, j)));
                (pairs.collect(), planes, 0)
            }
        };
        let mut statement = Statement {
            products: pairs
                .into_iter()
                .map(|(weight, i, j)| (weight, plane(i), plane(j)))
                .collect(),
            linear: vec![linear; planes * self.dim],
            constant: 0,
        };
        if let Form::Digits { norm, .. } = self.form {
            norm.append_to(&mut statement);
        }
        statement
    }

    /// Writes the witness of a quantised vector.
    pub fn write(self, integers: &[i32], witness: &mut [i64]) {
        match self.form {
            Form::Iris(rule) => {
                for (index, &entry) in integers.iter().enumerate() {
                    let (place, entry) = (rule.by_column(index), i64::from(entry));
                    witness[place] = (entry * entry + entry) / 2;
                    witness[self.dim + place] = (entry * entry - entry) / 2;
                }
            }
            _ => witness.iter_mut().zip(integers).for_each(|(wide, &entry)| *wide = entry.into()),
        }
        if let Form::Digits { planes, digit_bits, norm } = self.form {
            for at in 0..(planes - 1) * self.dim {
                let carried = (witness[at] + (1 << (digit_bits - 1))) >> digit_bits;
                witness[at] -= carried << digit_bits;
                witness[at + self.dim] = carried;
            }
            norm.write(squared_norm(integers) as u64, &mut witness[planes * self.dim..]);
        }
    }

    /// From one side of a witness `a - b`, that side of the vector's words, in a record's order.
    /// Returns that of its squared norm. Only `a` is `first`.
    pub fn words<W: Word>(self, share: &[u64], first: bool, words: &mut [W]) -> W {
        let word = |value: u64| W::wrap(value as i64);
        let total = |words: &[W]| words.iter().fold(W::default(), |sum, &word| sum.plus(word));
        words.iter_mut().zip(share).for_each(|(out, &value)| *out = word(value));
        match self.form {
            Form::Bits => total(words),
            Form::Iris(_) => {
                let (entries, magnitudes) = words.split_at_mut(self.dim);
                for (set, clear) in entries.iter_mut().zip(&mut *magnitudes) {
                    (*set, *clear) = (set.minus(*clear), set.plus(*clear));
                }
                total(magnitudes)
            }
            Form::Digits { planes, digit_bits, norm } => {
                let (digits, bits) = share.split_at(planes * self.dim);
                for (plane, digits) in (0..).zip(digits.chunks(self.dim)).skip(1) {
                    for (out, digit) in words.iter_mut().zip(digits) {
                        *out = out.plus(word(digit << (plane * digit_bits)));
                    }
                }
                let most = if first { norm.most } else { 0 };
                word(
                    norm.weights()
                        .zip(bits)
                        .fold(most, |rest, (weight, &bit)| rest.minus(weight.times(bit))),
                )
            }
        }
    }

    /// The same for `count` witnesses under malicious security: each one's words, then its squared norm.
    pub fn records(
        self,
        count: usize,
        first: bool,
        share: impl Fn(usize) -> Secret<u64>,
    ) -> Secret<u64> {
        let mut records = Secret::zeroed(count * (self.dim + 1));
        for (index, record) in records.chunks_mut(self.dim + 1).enumerate() {
            record[self.dim] = self.words(&share(index), first, &mut record[..self.dim]);
        }
        records
    }

    /// The error for the vector at this index of a request, which failed its check.
    pub fn refusal(self, index: usize) -> Error {
        let rule = match self.form {
            Form::Bits => "its entries are not all bits",
            Form::Iris(_) => "its entries are not all 1, -1 or 0",
            Form::Digits { .. } => "its length is not one that the gallery allows",
        };
        err!(
            InvalidTemplate,
            "vector {index} of the request failed the servers' check: {rule}, or its shares are \
             not as a Veilmatch client with the current deployment.toml makes them"
        )
    }
}
