//! CondEval (Cheng et al., PETS 2024, section 4): `s AND x >= 0` in the one round that opens `x`.
//!
//! Each server holds both keys of a sign gate, sealed, and its peer's share of `s` chooses which one it
//! may open. If the shares are equal both get the same key, and their results cancel.
//!
//! Against a cheating server there are many *instances*, and a secret half of them are *traps* (the
//! paper's `psi`) whose result is always 0. A bit is then a word with one place for each instance. To
//! change it unseen, a server must touch every normal instance and no trap. A trap's two keys carry
//! different *marks* (`xi`), so releasing the wrong one shows as well.
//!
//! The paper hides the keys under one-time pads, through which the peer can change them at will. Here
//! they are sealed with ChaCha20-Poly1305, each with its instance's number.

use bytemuck::{Pod, Zeroable};
use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit};
use veilmatch_base::{Result, Secret, ensure, random};
use veilmatch_kernels::CONTROL_BIT;
use veilmatch_sharing::wide::Limbs;

use super::signs::{Forest, as_roots, padded, sign};
use super::{Authenticated, Masked, Shared, collect, xor};

/// The most instances.
pub const MAX_INSTANCES: u32 = 64;

/// Which instances count: a server's XOR share of that, or the dealer's knowledge of it.
pub struct Traps {
    instances: usize,
    normal: Secret<u64>,
}

/// One side's key of one instance's sign gate, less the corrections, which both have.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Key {
    root: [u8; 16],
    mark: [u8; 16],
    /// A share of whether the instance is normal; and above it, of the mask's sign if so.
    flags: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Sealed {
    key: Key,
    tag: [u8; 16],
}

/// What opens one of the peer's two sealed keys.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Release {
    secret: [u8; 32],
    place: u8,
}

impl Traps {
    /// The verifier's part, with the dealer's traps: the bit that these shares stand for, or none if a
    /// server has cheated.
    pub fn open(&self, [a, b]: [u64; 2]) -> Option<bool> {
        let bit = a ^ b;
        ((bit == 0) | (bit == self.normal[0])).then_some(bit != 0)
    }

    /// A server's share of the opposite bit.
    pub fn not(&self, bit: u64) -> u64 {
        bit ^ self.normal[0]
    }

    /// The value and the instance of each of the trees for `len` values.
    fn trees(&self, len: usize) -> impl ExactSizeIterator<Item = (usize, usize)> + use<> {
        let instances = self.instances;
        (0..len * instances).map(move |tree| (tree / instances, tree % instances))
    }
}

impl Authenticated<'_> {
    /// Draws which of from 1 to [`MAX_INSTANCES`] are traps. Never all are, so one alone is the
    /// semi-honest protocol.
    pub fn traps(&mut self, instances: u32) -> Result<Traps> {
        let places = u64::MAX >> (MAX_INSTANCES - instances);
        let mut normal = u64::from(self.side().is_some());
        while normal == 0 {
            normal = u64::from_le_bytes(random()) & places;
        }
        let mut normal = self.deal(&[normal], xor)?;
        normal[0] &= places;
        Ok(Traps { instances: instances as usize, normal })
    }

    /// Bits of which the servers give the XORs with their pads, and the dealer the pads.
    pub fn input_bits(&mut self, traps: &Traps, own: &[u8]) -> Result<Secret<u64>> {
        let spread = collect(own.iter().map(|&bit| traps.normal[0] * u64::from(bit & 1)));
        let mut bits = self.deal(&spread, xor)?;
        let places = u64::MAX >> (MAX_INSTANCES as usize - traps.instances);
        bits.iter_mut().zip(&*spread).for_each(|(bit, spread)| *bit = *bit & places ^ spread);
        Ok(bits)
    }

    /// Whether each value is at least zero, with no round. Each must fit from 2 to 128 `bits`.
    pub fn non_negative(
        &mut self,
        traps: &Traps,
        values: &Masked,
        bits: u32,
    ) -> Result<Secret<u64>> {
        let (forest, keys) = self.deal_keys(traps, &values.masks, bits)?;
        let keys = self.confide(keys.each_ref().map(|keys| &**keys))?;
        Ok(self.evaluate(traps, (&forest, &keys), values, bits))
    }

    /// `conditions[i] AND values[i] >= 0`, in one round.
    pub async fn and_non_negative(
        &mut self,
        traps: &Traps,
        conditions: &[u64],
        values: &[Shared],
        bits: u32,
    ) -> Result<Secret<u64>> {
        let opening = self.begin_mask(values)?;
        let (forest, keys) = self.deal_keys(traps, &opening[1], bits)?;
        // A server's releases, by its own share, are for its peer's sealed keys.
        let mut releases = self.streams::<[Release; 2]>(keys[0].len());
        for [zero, one] in releases.iter_mut().flat_map(|releases| &mut **releases) {
            (zero.place, one.place) = (zero.place & 1, !zero.place & 1);
        }
        let sealed = self.seal(&keys, &releases)?;

        if let Some(side) = self.side() {
            let each = traps.trees(values.len()).zip(&*releases[side as usize]);
            self.post(&collect(each.map(|((value, instance), &[zero, one])| {
                choose(conditions[value] >> instance & 1 == 1, one, zero)
            })));
        }
        self.gates.round().await;
        let values = self.end_mask(opening);

        let mut keys = Secret::<Key>::zeroed(sealed.len());
        let released = self.take::<Release>(sealed.len());
        for (tree, (key, release)) in keys.iter_mut().zip(&*released).enumerate() {
            let Sealed { key: closed, tag } = sealed[tree][usize::from(release.place & 1)];
            *key = closed;
            let opened = cipher(release).decrypt_inout_detached(
                &Default::default(),
                &(tree as u64).to_le_bytes(),
                bytemuck::bytes_of_mut(key).into(),
                &tag.into(),
            );
            ensure!(
                opened.is_ok() && release.place <= 1,
                Tampering,
                "a server released a false key, so nothing was decided; have both operators \
                 examine their servers"
            );
        }
        self.check_later(&collect(keys.iter().map(|key| key.mark)));
        Ok(self.evaluate(traps, (&forest, &keys), &values, bits))
    }

    /// `conditions[i] OR values[i] >= 0`, in one round.
    pub async fn or_non_negative(
        &mut self,
        traps: &Traps,
        conditions: &[u64],
        values: &[Shared],
        bits: u32,
    ) -> Result<Secret<u64>> {
        let not = |bits: &[u64]| collect(bits.iter().map(|&bit| traps.not(bit)));
        let minus_one = self.constant(Limbs::wrap(-1));
        let opposites = collect(values.iter().map(|&value| minus_one - value));
        Ok(not(&self.and_non_negative(traps, &not(conditions), &opposites, bits).await?))
    }

    /// The trees for values under these masks, and for the dealer both sides' keys. A trap's point is
    /// zero, below which there is nothing.
    fn deal_keys(
        &mut self,
        traps: &Traps,
        masks: &[Shared],
        bits: u32,
    ) -> Result<(Forest, [Secret<Key>; 2])> {
        let len = masks.len() * traps.instances;
        // Either server may come to hold either key, so neither key can be from a server's seed.
        let roots = as_roots([(); 2].map(|()| self.draw(padded(len))));
        let mut keys = [(); 2].map(|()| self.draw::<Key>(len));
        let mut points = Secret::<u128>::zeroed(padded(len));
        for (tree, (value, instance)) in traps.trees(masks.len()).enumerate() {
            let normal = (traps.normal[0] >> instance & 1) as u8;
            points[tree] = masks[value].value.low() * u128::from(normal);
            let [first, second] = keys.each_mut().map(|keys| &mut keys[tree]);
            [first.root, second.root] = roots.each_ref().map(|roots| roots[tree].to_le_bytes());
            second.flags = first.flags ^ normal ^ (sign(points[tree], bits) as u8) << 1;
            second.mark = choose(normal == 1, first.mark, second.mark);
        }
        Ok((self.plant(&roots, &points, bits)?, keys))
    }

    /// A server's two sealed keys of each tree. A secret swap keeps it from knowing which share of its
    /// peer's goes with which.
    fn seal(
        &mut self,
        keys: &[Secret<Key>; 2],
        releases: &[Secret<[Release; 2]>; 2],
    ) -> Result<Secret<[Sealed; 2]>> {
        let swaps = self.draw::<u8>(keys[0].len());
        let mut sealed = [(); 2].map(|()| Secret::<[Sealed; 2]>::zeroed(swaps.len()));
        for tree in (0..swaps.len()).filter(|_| self.side().is_none()) {
            for (sealed, releases) in sealed.iter_mut().zip(releases.iter().rev()) {
                let [zero, one] = [0, 1].map(|share| {
                    let mut key = choose(swaps[tree] & 1 == share, keys[0][tree], keys[1][tree]);
                    let tag = cipher(&releases[tree][usize::from(share)])
                        .encrypt_inout_detached(
                            &Default::default(),
                            &(tree as u64).to_le_bytes(),
                            bytemuck::bytes_of_mut(&mut key).into(),
                        )
                        .expect("a key is short");
                    Sealed { key, tag: tag.into() }
                });
                sealed[tree] = choose(releases[tree][0].place == 0, [zero, one], [one, zero]);
            }
        }
        self.confide(sealed.each_ref().map(|sealed| &**sealed))
    }

    /// A server's shares, from one key of each tree.
    fn evaluate(
        &self,
        traps: &Traps,
        (forest, keys): (&Forest, &[Key]),
        values: &Masked,
        bits: u32,
    ) -> Secret<u64> {
        let mut results = Secret::zeroed(values.public.len());
        if self.side().is_none() {
            return results;
        }
        let (mut nodes, mut inputs) = (Secret::zeroed(padded(keys.len())), Vec::new());
        nodes.iter_mut().zip(keys).for_each(|(node, key)| *node = u128::from_le_bytes(key.root));
        inputs.extend(traps.trees(results.len()).map(|(value, _)| values.public[value].low()));
        inputs.resize(nodes.len(), 0);
        forest.walk(&mut nodes, &inputs);
        for (tree, (value, instance)) in traps.trees(results.len()).enumerate() {
            let flags = u128::from(keys[tree].flags);
            let share =
                (nodes[tree] / CONTROL_BIT) ^ flags >> 1 ^ flags & !sign(inputs[tree], bits);
            results[value] |= (share as u64 & 1) << instance;
        }
        results
    }
}

/// It seals one key alone, and so needs no nonce.
fn cipher(release: &Release) -> ChaCha20Poly1305 {
    ChaCha20Poly1305::new((&release.secret).into())
}

/// One of two values, with no branch.
fn choose<T: Pod>(condition: bool, mut if_so: T, if_not: T) -> T {
    let keep = std::hint::black_box(u8::from(condition)).wrapping_neg();
    for (byte, other) in
        bytemuck::bytes_of_mut(&mut if_so).iter_mut().zip(bytemuck::bytes_of(&if_not))
    {
        *byte = other ^ keep & (*byte ^ other);
    }
    if_so
}
