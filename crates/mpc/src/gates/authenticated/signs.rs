//! The keys of sign gates whose payload is a secret block. See [`crate::SignGate`] for the formula.

use bytes::Bytes;
use veilmatch_base::{Result, Secret, random};
use veilmatch_kernels::{Backend, CONTROL_BIT, PayloadDpf};

use super::Authenticated;

/// The more trees share one key of the hash, the easier it is to break any one of them.
const TREES_PER_HASH: usize = 4096;

/// What both servers have of some trees: all but the roots.
pub struct Forest {
    backend: Backend,
    bits: u32,
    batches: Vec<Bytes>,
}

/// The trees that are dealt where `len` are needed.
pub fn padded(len: usize) -> usize {
    len.next_multiple_of(PayloadDpf::GROUP)
}

/// The top one of a value's `bits`.
pub fn sign(value: u128, bits: u32) -> u128 {
    value >> (bits - 1) & 1
}

/// Random blocks as the two sides' roots, which differ in the control bit.
pub fn as_roots([mut first, mut second]: [Secret<u128>; 2]) -> [Secret<u128>; 2] {
    first.iter_mut().for_each(|root| *root &= !CONTROL_BIT);
    second.iter_mut().for_each(|root| *root |= CONTROL_BIT);
    [first, second]
}

impl Authenticated<'_> {
    /// Trees for `x < point` on all but the top one of `bits`. Only the dealer's values count.
    pub(super) fn plant(
        &mut self,
        roots: &[Secret<u128>; 2],
        points: &[u128],
        bits: u32,
    ) -> Result<Forest> {
        let (backend, bits, mut batches) = (self.backend(), bits - 1, Vec::new());
        for start in (0..points.len()).step_by(TREES_PER_HASH) {
            let trees = start..points.len().min(start + TREES_PER_HASH);
            let len = 16 + trees.len() * PayloadDpf::correction_bytes(bits);
            batches.push(self.publish(len, |out| {
                let (out, hash_key) = out.split_last_chunk_mut().expect("room was left for it");
                *hash_key = random();
                let roots = roots.each_ref().map(|roots| &roots[trees.clone()]);
                let tree = PayloadDpf { bits, hash_key: *hash_key };
                backend.deal_payloads(tree, roots, &points[trees], out);
            })?);
        }
        Ok(Forest { backend, bits, batches })
    }
}

impl Forest {
    /// Replaces a server's roots by its shares of the payloads.
    pub fn walk(&self, roots: &mut [u128], inputs: &[u128]) {
        let each = roots.chunks_mut(TREES_PER_HASH).zip(inputs.chunks(TREES_PER_HASH));
        for ((roots, inputs), batch) in each.zip(&self.batches) {
            let (corrections, &hash_key) = batch.split_last_chunk().expect("it was measured");
            let tree = PayloadDpf { bits: self.bits, hash_key };
            self.backend.evaluate_payloads(tree, roots, corrections, inputs);
        }
    }
}
