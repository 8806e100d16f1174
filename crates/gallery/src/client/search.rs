//! Asking who a probe is, and whether it is somebody.

use veilmatch_base::{Cost, Meter, Phase, Result};
use veilmatch_template::Entry;

use super::Client;
use super::call::unexpected;
use super::split::split;
use crate::messages::{Facts, MAX_PROBES, Operation, max_rows};
use crate::{IdFault, layout};

/// What a query cost each party. In a batch, each probe has an equal part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Costs {
    /// The client's.
    pub client: Cost,
    /// Server A's.
    pub server_a: Cost,
    /// Server B's.
    pub server_b: Cost,
    /// The dealer's.
    pub dealer: Cost,
}

/// The result of a 1:N search.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Identified {
    /// Each id with a matching template, once, in the order of enrolment.
    pub ids: Vec<String>,
    /// What it cost.
    pub costs: Costs,
}

/// The result of a 1:1 verification.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Verified {
    /// Whether any of the id's templates matches.
    pub matched: bool,
    /// What it cost.
    pub costs: Costs,
}

impl Client {
    /// Runs the offline phase of this many more searches now. Any change discards them.
    pub fn prepare(&self, queries: u64) -> Result<()> {
        self.with_roster(|known| self.ask(Operation::Prepare { known, queries })).map(drop)
    }

    /// Finds everyone who matches `probe`.
    pub fn identify(&self, probe: &[impl Entry]) -> Result<Identified> {
        self.spec().expect_one_row(probe)?;
        self.identify_many(probe)?.pop().ok_or_else(unexpected)
    }

    /// The same for probes that lie end to end, up to 256 in each pass over the gallery.
    pub fn identify_many(&self, probes: &[impl Entry]) -> Result<Vec<Identified>> {
        let mut results = Vec::with_capacity(self.spec().count_rows(probes)?);
        let dim = self.spec().dim();
        for probes in probes.chunks(MAX_PROBES.min(max_rows(dim)) * dim) {
            let count = probes.len() / dim;
            let (answer, roster) = self.with_roster(|known| {
                let meter = Meter::start(Phase::Online);
                let shares = split(self.spec(), probes, results.len() as u64)?;
                self.call(Operation::Identify { known, probes: count as u32 }, shares, &meter)
            })?;
            let Costs { client, server_a, server_b, dealer } = answer.costs;
            let [client, server_a, server_b, dealer] =
                [client, server_a, server_b, dealer].map(|cost| cost / count);
            let costs = Costs { client, server_a, server_b, dealer };
            let matches = matching_rows(&answer.bits, roster.rows(), count)?.into_iter();
            results
                .extend(matches.map(|rows| Identified { ids: roster.distinct_ids(rows), costs }));
        }
        Ok(results)
    }

    /// Compares `probe` with one id's templates, and reads no others.
    pub fn verify(&self, id: &str, probe: &[impl Entry]) -> Result<Verified> {
        IdFault::check(id)?;
        self.spec().expect_one_row(probe)?;
        let answer = self.read(|| {
            let meter = Meter::start(Phase::Online);
            self.call(
                Operation::Verify { id: id.to_owned() },
                split(self.spec(), probe, 0)?,
                &meter,
            )
        })?;
        let Facts::Matched(matched) = answer.facts else { return Err(unexpected()) };
        Ok(Verified { matched, costs: answer.costs })
    }
}

/// For each probe, the rows whose bit is set.
fn matching_rows(mut bits: &[u8], rows: usize, probes: usize) -> Result<Vec<Vec<usize>>> {
    if bits.len() != rows.div_ceil(8) * probes {
        return Err(unexpected());
    }
    let mut matches = vec![Vec::new(); probes];
    for (chunk, probe) in layout::cells(&layout::chunks(rows), probes) {
        let bytes = bits.split_off(..chunk.bit_bytes()).expect("the size was checked");
        for (index, byte) in bytes.iter().enumerate().filter(|(_, byte)| **byte != 0) {
            let set = (0..8).filter(|bit| byte >> bit & 1 == 1);
            let rows = set.map(|bit| chunk.rows.start + 8 * index + bit);
            matches[probe].extend(rows.filter(|row| chunk.rows.contains(row)));
        }
    }
    Ok(matches)
}
