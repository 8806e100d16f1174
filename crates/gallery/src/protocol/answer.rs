//! A search's answer: as it leaves a server, and as the client opens it.

use veilmatch_sharing::Side;

use crate::query::Reveal;
use crate::session::Agreed;

/// A server's share of some answers, in the only form that a reply takes. Bare, a share follows from
/// the score and from what was dealt, so whoever had it and the dealer's seeds could test guesses of
/// the score.
pub struct Padded(Vec<u8>);

impl Padded {
    /// For a reply that has no answers.
    pub const NONE: Self = Self(Vec::new());

    /// Makes the `shares` uniform. The peer's pads cancel these.
    pub fn by_servers(session: &Agreed, reveal: Reveal, mut shares: Vec<u8>) -> Self {
        if reveal == Reveal::Count {
            let apply = if session.side == Side::A { u32::wrapping_add } else { u32::wrapping_sub };
            let counts = shares.as_chunks_mut().0;
            let pads = session.pads::<u32>(counts.len());
            for (count, &pad) in counts.iter_mut().zip(&*pads) {
                *count = apply(u32::from_le_bytes(*count), pad).to_le_bytes();
            }
        } else {
            let pads = session.pads::<u8>(shares.len());
            shares.iter_mut().zip(&*pads).for_each(|(byte, pad)| *byte ^= pad);
        }
        Self(shares)
    }

    /// An `answer` that was opened under the dealer's pads, after the dealer's sealed `output`.
    pub fn by_dealer(output: &[u8], answer: &[u8]) -> Self {
        Self([output, answer].concat())
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

/// One probe's answer, from both servers' shares of it.
pub enum Opened {
    /// The first row of each matching id, or of the best.
    Rows(Vec<usize>),
    Any(bool),
    Count(u64),
}

impl Opened {
    /// Each probe's answer, unless the shares cannot be those of a search of so many `rows`.
    pub fn all(
        reveal: Reveal,
        rows: usize,
        probes: usize,
        [a, b]: [&[u8]; 2],
    ) -> Option<Vec<Self>> {
        let len = match reveal {
            Reveal::Ids => rows.div_ceil(8),
            Reveal::Any => 1,
            Reveal::Count | Reveal::Best => 4,
        };
        let one = |probe: usize| {
            Self::one(reveal, rows, [a, b].map(|share| &share[probe * len..][..len]))
        };
        (a.len() == probes * len && b.len() == a.len()).then(|| (0..probes).map(one).collect())?
    }

    fn one(reveal: Reveal, rows: usize, [a, b]: [&[u8]; 2]) -> Option<Self> {
        let word = |bytes: &[u8]| bytemuck::pod_read_unaligned::<u32>(bytes);
        let found = match reveal {
            Reveal::Any => {
                return Some(a[0] ^ b[0]).filter(|&any| any <= 1).map(|any| Self::Any(any == 1));
            }
            Reveal::Count => {
                let count = word(a).wrapping_add(word(b));
                return (count as usize <= rows).then_some(Self::Count(count.into()));
            }
            Reveal::Best => match (word(a) ^ word(b)) as usize {
                0 => Vec::new(),
                place if place % 2 == 1 => vec![place / 2],
                _ => return None,
            },
            Reveal::Ids => {
                let bytes =
                    a.iter().zip(b).map(|(a, b)| a ^ b).enumerate().filter(|&(_, byte)| byte != 0);
                bytes
                    .flat_map(|(at, byte)| {
                        (0..8).filter(move |bit| byte >> bit & 1 == 1).map(move |bit| 8 * at + bit)
                    })
                    .collect()
            }
        };
        found.iter().all(|&row| row < rows).then_some(Self::Rows(found))
    }
}
