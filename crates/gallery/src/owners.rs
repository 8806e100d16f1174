//! Which rows belong to one id, and the ORs that leave each id with one bit.

use std::ops::Range;

use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::{Result, Secret, ensure};
use veilmatch_mpc::gates::authenticated::Number;
use veilmatch_mpc::gates::{Gates, bit};
use veilmatch_sharing::share;

/// It holds nothing for an id with one row.
#[derive(Default)]
pub struct Owners {
    /// For each round, the rows that are merged: each second into its first.
    rounds: Vec<Vec<[u32; 2]>>,
    /// Each row that is not its id's first, and the first.
    later: Vec<[u32; 2]>,
    digest: Digest,
}

impl Owners {
    /// Adds one id's rows. As in a binomial tree, the nth joins the one whose n lacks its lowest bit.
    pub fn add(&mut self, rows: &[usize]) {
        for (n, &row) in rows.iter().enumerate().skip(1) {
            let round = n.trailing_zeros() as usize;
            self.rounds.resize_with(self.rounds.len().max(round + 1), Vec::new);
            self.rounds[round].push([rows[n & (n - 1)] as u32, row as u32]);
            self.later.push([row as u32, rows[0] as u32]);
        }
    }

    /// Ready for use, and the same in whatever order the ids were added.
    pub fn sorted(mut self) -> Self {
        self.rounds.iter_mut().chain([&mut self.later]).for_each(|pairs| pairs.sort_unstable());
        Self { digest: digest("veilmatch gallery owners", &self.rounds), ..self }
    }

    /// How many rows are not their id's first.
    pub fn merged(&self) -> u64 {
        self.rounds.iter().map(|pairs| pairs.len() as u64).sum()
    }

    /// For each of these rows, its id's first.
    pub fn first_rows(&self, rows: Range<usize>) -> Vec<u32> {
        let mut firsts: Vec<_> = (rows.start as u32..rows.end as u32).collect();
        let later =
            &self.later[self.later.partition_point(|&[row, _]| (row as usize) < rows.start)..];
        for &[row, first] in later.iter().take_while(|&&[row, _]| (row as usize) < rows.end) {
            firsts[row as usize - rows.start] = first;
        }
        firsts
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

    /// Leaves each id's first row with the sum of all of its rows, and the others with zero.
    pub fn gather(&self, numbers: &mut [Number]) {
        for &[row, first] in &self.later {
            let number = std::mem::take(&mut numbers[row as usize]);
            share::add(&mut numbers[first as usize], &number);
        }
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
