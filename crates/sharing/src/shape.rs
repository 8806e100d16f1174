//! Which dot products a probe has with a record.
//!
//! Most metrics need one. An iris code is stored as two *parts*, its entries and their magnitudes,
//! and each is multiplied with the probe's at every shift. The probe is opened once: a shift of its
//! skewed form is the skewed form of its shift.

use veilmatch_base::Secret;
use veilmatch_kernels::Word;
use veilmatch_template::{IrisRule, Ring, Security, Spec};

/// The words of a template, and their products.
#[derive(Clone, Copy)]
pub struct Shape {
    dim: usize,
    /// Two for an iris code, and else one.
    pub parts: usize,
    /// What the words are of.
    pub ring: Ring,
    max_shift: usize,
}

impl Shape {
    /// That of a gallery with this spec.
    pub fn of(spec: &Spec) -> Self {
        let (parts, max_shift) = spec.iris().map_or((1, 0), |rule| (2, rule.max_shift));
        // Under malicious security the squared norm is multiplied too, as one more entry.
        let dim = spec.dim() + usize::from(spec.security() == Security::Malicious);
        Self { dim, parts, ring: spec.encoding().ring, max_shift }
    }

    /// The words of one template, its squared norm aside.
    pub fn width(self) -> usize {
        self.parts * self.dim
    }

    /// The bytes of one word.
    pub fn word_bytes(self) -> usize {
        self.ring.bits() as usize / 8
    }

    /// The rotations at which a probe is compared.
    pub fn shifts(self) -> usize {
        2 * self.max_shift + 1
    }

    /// The products of one probe with one record: for each part, each shift.
    pub fn fan(self) -> usize {
        self.parts * self.shifts()
    }

    /// The probes with the ends of each part wrapped round, so that every shift is a slice.
    pub fn unroll<W: Word>(self, probes: &[W]) -> Secret<W> {
        let reach = self.max_shift * IrisRule::COLUMN_BITS;
        Secret::concat(
            probes
                .chunks(self.dim)
                .flat_map(|part| [&part[self.dim - reach..], part, &part[..reach]]),
        )
    }

    /// The words of one probe of [`Self::unroll`].
    pub fn unrolled_width(self) -> usize {
        self.parts * (self.dim + 2 * self.max_shift * IrisRule::COLUMN_BITS)
    }

    /// For each probe of [`Self::unroll`] and each of its products, the part and the vector.
    pub fn vectors<W: Word>(self, unrolled: &[W]) -> impl Iterator<Item = (usize, &[W])> {
        let parts = unrolled.chunks(self.unrolled_width() / self.parts);
        parts.enumerate().flat_map(move |(index, part)| {
            let shifts = part.windows(self.dim).step_by(IrisRule::COLUMN_BITS);
            shifts.map(move |vector| (index % self.parts, vector))
        })
    }
}

/// Lays out the quantised entries of one template as its words.
pub fn lay_out<W: Word>(spec: &Spec, entries: &[i32], words: &mut [W]) {
    let Some(rule) = spec.iris() else {
        words.iter_mut().zip(entries).for_each(|(word, &entry)| *word = W::wrap(entry.into()));
        return;
    };
    for (index, &entry) in entries.iter().enumerate() {
        let place = rule.by_column(index);
        words[place] = W::wrap(entry.into());
        words[entries.len() + place] = W::wrap((entry * entry).into());
    }
}
