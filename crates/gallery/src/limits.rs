//! How much goes in one request.

use veilmatch_sharing::{Shape, Witness};
use veilmatch_template::{Security, Spec};

/// The most probes. More would gain nothing: by then the multiplier sets the pace.
const MAX_PROBES: usize = 64;
/// The most templates, or ids to look up.
pub const MAX_IDS: usize = 1 << 13;
/// The most words of templates or probes.
const MAX_WORDS: usize = 1 << 20;
/// The most words of the probes at all their shifts.
const MAX_PACKED_WORDS: usize = 1 << 23;
const USUAL_PAIRS: u64 = 1 << 28;
/// The most pairs of a probe and a row. A client may not know how a gallery has grown.
pub const MAX_PAIRS: u64 = 1 << 31;

/// The most templates.
pub fn max_rows(spec: &Spec) -> usize {
    MAX_IDS.min(MAX_WORDS / Witness::of(spec).entries())
}

/// The most probes. Under malicious security each has MAC keys and a check of its own.
pub fn max_probes(spec: &Spec) -> usize {
    if spec.security() == Security::Malicious {
        return 1;
    }
    let packed = Shape::of(spec).fan() * spec.dim();
    MAX_PROBES.min(max_rows(spec)).min(MAX_PACKED_WORDS / packed).max(1)
}

/// The most probes that a client sends at once to a gallery of so many rows: every party holds a bit
/// for each pair.
pub fn probes_in_pass(spec: &Spec, rows: u64) -> usize {
    max_probes(spec).min((USUAL_PAIRS / rows.max(1)) as usize).max(1)
}
