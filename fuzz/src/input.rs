//! Reading an input, and editing a valid message by it.

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_base::format::Format;

/// As a signed number, the greatest of them is the least.
const EXTREMES: [u64; 8] =
    [0, 1 << 20, u64::MAX, u64::MAX - 1, 1 << 63, 1 << 32, (1 << 32) - 1, 1 << 30];

/// What is left of an input. Past its end there are zeros.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    pub fn below(&mut self, count: usize) -> usize {
        usize::from(self.byte()) % count
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).unwrap()
    }

    pub fn value<T: DeserializeOwned>(&mut self) -> Option<T> {
        let (value, rest) = postcard::take_from_bytes(self.0).ok()?;
        self.0 = rest;
        Some(value)
    }

    /// Takes all that is left as edits to `parts`. Each has a byte for its kind and its part, two for
    /// its place, and one for its operand.
    pub fn edit(mut self, parts: &mut [&mut Vec<u8>]) {
        while self.0.len() >= 4 {
            let (code, place) = (self.byte(), i16::from_le_bytes([self.byte(), self.byte()]));
            let (bytes, operand) = (&mut *parts[usize::from(code / 8) % parts.len()], self.byte());
            let (len, count) = (bytes.len(), usize::from(operand));
            // A negative place counts from the end.
            let at = isize::from(place).rem_euclid(len as isize + 1) as usize;
            let next = |count: usize| at..len.min(at + count);
            match code % 8 {
                0 => bytes[next(1)].iter_mut().for_each(|byte| *byte ^= operand),
                1 => bytes[next(1)].fill(operand),
                2 => bytes[next(8 * count)].fill(self.byte()),
                3 => drop(bytes.splice(next(count), self.take(count).to_vec())),
                4 => drop(bytes.splice(next(0), self.take(count).to_vec())),
                5 => drop(bytes.drain(next(count))),
                6 => bytes.truncate(at),
                _ => {
                    // Puts an extreme in place of postcard's number there.
                    let number = EXTREMES[count % EXTREMES.len()];
                    let old = bytes[at..].iter().take_while(|&&byte| byte >= 0x80).count() + 1;
                    bytes.splice(next(old), encode(&number));
                }
            }
        }
    }

    pub fn edited(self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        self.edit(&mut [&mut bytes]);
        bytes
    }

    /// The value whose encoding is that of `value` after the edits, if there is one.
    pub fn edited_value<T: Serialize + DeserializeOwned>(self, value: &T) -> Option<T> {
        postcard::from_bytes(&self.edited(&encode(value))).ok()
    }
}

/// An edit for seeds: it changes the last byte of the first part.
pub const FLIP: [u8; 4] = [0, 0xfe, 0xff, 1];
/// The same for the second part.
pub const FLIP_BODY: [u8; 4] = [8, 0xfe, 0xff, 1];
/// This one puts the greatest number after a message's tag.
pub const GREATEST: [u8; 4] = [7, 1, 0, 2];

/// The edits that put `bytes` in place of the first part.
#[cfg(test)]
pub fn replacing(bytes: &[u8]) -> Vec<u8> {
    [&[6, 0, 0, 0, 4, 0, 0, bytes.len().try_into().unwrap()], bytes].concat()
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap()
}

const PACKED_HEAD: usize = 12;

/// Any bytes as [`Format::pack`] would store them, under a checksum that fits.
pub fn pack(value: &[u8]) -> Vec<u8> {
    let content = [&Format::up_to(1).pack(1, &())[..PACKED_HEAD], value].concat();
    [&content[..], blake3::hash(&content).as_bytes()].concat()
}

/// Undoes [`pack`].
pub fn unpack(packed: &[u8]) -> &[u8] {
    &packed[PACKED_HEAD..packed.len() - blake3::OUT_LEN]
}
