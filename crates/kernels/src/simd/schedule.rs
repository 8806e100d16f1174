//! The AES-128 key schedule (FIPS 197, section 5.2), on the processor's own S-box.

use zeroize::Zeroizing;

pub type RoundKeys = Zeroizing<[u128; 11]>;

#[inline(always)]
pub fn expand(key: &[u8; 16], sub_word: impl Fn(u32) -> u32) -> RoundKeys {
    let mut keys = Zeroizing::new([u128::from_le_bytes(*key); 11]);
    let constants = [0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80, 0x1b, 0x36];
    for (round, constant) in constants.into_iter().enumerate() {
        let mut words: [u32; 4] = bytemuck::cast(keys[round]);
        let mut carry = sub_word(words[3]).rotate_right(8) ^ constant;
        for word in &mut words {
            *word ^= carry;
            carry = *word;
        }
        keys[round + 1] = bytemuck::cast(words);
    }
    keys
}
