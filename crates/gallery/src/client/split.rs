//! From plaintext vectors to one share for each server.

use bytes::Bytes;
use veilmatch_base::{Compute, Result, Secret};
use veilmatch_kernels::Word;
use veilmatch_mpc::{Seed, share};
use veilmatch_template::{Entry, Spec, squared_norm};

use crate::setup::in_ring;
use crate::shape::{Shape, lay_out};

/// Shares of vectors: all entries, then one squared norm for each vector.
#[derive(Default)]
pub struct Shares {
    pub a: Option<Seed>,
    pub b: Bytes,
}

/// Quantises and splits vectors. An error names its row, counted from `first_row`.
pub fn split(spec: &Spec, vectors: &[impl Entry], first_row: u64) -> Result<Shares> {
    in_ring!(spec, W => split_in_ring::<W>(spec, vectors, first_row))
}

/// Server A's and server B's share of one probe, for a device that does not call them itself.
pub fn split_probe(spec: &Spec, probe: &[impl Entry]) -> Result<[Bytes; 2]> {
    spec.expect_one_row(probe)?;
    let Shares { a, b } = split(spec, probe, 0)?;
    Ok([a.map(|seed| seed.into_bytes().into()).unwrap_or_default(), b])
}

fn split_in_ring<W: Word>(spec: &Spec, vectors: &[impl Entry], first_row: u64) -> Result<Shares> {
    let (dim, width, mut quantizer) = (spec.dim(), Shape::of(spec).width(), spec.quantizer());
    let mut words = Secret::<W>::zeroed(vectors.len() / dim * (width + 1));
    let (entries, norms) = words.split_at_mut(vectors.len() / dim * width);
    let rows = vectors.chunks(dim).zip(entries.chunks_mut(width)).zip(norms);
    for (row, ((vector, entries), norm)) in (first_row..).zip(rows) {
        let integers = quantizer.quantize(vector).map_err(|fault| fault.at_row(row))?;
        lay_out(spec, integers, entries);
        *norm = W::wrap(squared_norm(integers));
    }
    let seed = share::split(Compute::current()?.backend, &mut words);
    Ok(Shares { a: Some(seed), b: words.into() })
}
