//! Which rows belong to one id, and the ORs that leave each id with one bit.

use std::collections::HashMap;

use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::{Result, Secret, ensure};
use veilmatch_mpc::gates::{Gates, bit};

use crate::Ids;

/// For each round, the rows that are merged: each second into its first.
#[derive(Default)]
pub struct Owners {
    rounds: Vec<Vec<[u32; 2]>>,
    digest: Digest,
}

impl Owners {
    /// From the id of each row.
    pub fn new(ids: &Ids) -> Self {
        let (mut rounds, mut owners) = (Vec::new(), HashMap::with_capacity(ids.len()));
        // For each row, the one that it is merged into, and how many of its id come before it.
        let mut earlier: Vec<(u32, u32)> = Vec::with_capacity(ids.len());
        for (row, id) in (0..).zip(ids.iter()) {
            let Some(last) = owners.insert(id, row) else {
                earlier.push((row, 0));
                continue;
            };
            // As in a binomial tree: the nth row joins the one whose n lacks its lowest set bit.
            let rank = earlier[last as usize].1 + 1;
            let (round, mut parent) = (rank.trailing_zeros() as usize, last);
            for _ in 0..round {
                parent = earlier[parent as usize].0;
            }
            earlier.push((parent, rank));
            rounds.resize_with(rounds.len().max(round + 1), Vec::new);
            rounds[round].push([parent, row]);
        }
        Self { digest: digest("veilmatch gallery owners", &rounds), rounds }
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// All that the dealer is told: how many rows are merged in each round.
    pub fn sizes(&self) -> Vec<u32> {
        self.rounds.iter().map(|pairs| pairs.len() as u32).collect()
    }

    /// Owners that take the same gates as some with these sizes.
    pub fn blank(sizes: &[u32], rows: usize) -> Result<Self> {
        let merged: u64 = sizes.iter().map(|&size| u64::from(size)).sum();
        ensure!(
            !sizes.contains(&0) && merged < rows.max(1) as u64,
            Protocol,
            "an order with more merges than rows"
        );
        Ok(Self {
            rounds: sizes.iter().map(|&size| vec![[0, 0]; size as usize]).collect(),
            ..Self::default()
        })
    }

    /// Leaves each id's first row with the OR of all of its rows, and the others with zero.
    pub async fn merge(&self, gates: &mut Gates<'_>, bits: &mut [u64]) -> Result<()> {
        for pairs in &self.rounds {
            let [kept, merged] = [0, 1].map(|which| {
                let mut gathered = Secret::<u64>::zeroed(pairs.len().div_ceil(64));
                for (index, pair) in pairs.iter().enumerate() {
                    gathered[index / 64] |= bit(bits, pair[which] as usize) << (index % 64);
                }
                gathered
            });
            let either = gates.or(&kept, &merged).await?;
            for (index, &[kept, merged]) in pairs.iter().enumerate() {
                set(bits, kept as usize, bit(&either, index));
                set(bits, merged as usize, 0);
            }
        }
        Ok(())
    }
}

pub fn set(bits: &mut [u64], row: usize, value: u64) {
    bits[row / 64] = bits[row / 64] & !(1 << (row % 64)) | value << (row % 64);
}
