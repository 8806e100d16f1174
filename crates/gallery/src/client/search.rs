//! Asking who a probe is, and whether it is somebody.

use veilmatch_base::ids::IdFault;
use veilmatch_base::{Compute, Cost, Meter, Phase, Result};
use veilmatch_template::Entry;

use super::Client;
use super::call::{Answer, unexpected};
use super::split::split;
use crate::circuit::Opened;
use crate::guarded::{as_share, pads};
use crate::messages::{Facts, Known, Operation};
use crate::query::{Query, Reveal};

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
    /// Whether anyone matches.
    pub matched: bool,
    /// How many ids match, under [`Reveal::Ids`] and [`Reveal::Count`].
    pub count: Option<u64>,
    /// Under [`Reveal::Ids`] each id with a matching template, once, in the order of enrolment; under
    /// [`Reveal::Best`] the closest; and else none.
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
    /// Runs the offline phase of this many more searches now. They serve only such a `query`, and
    /// any change discards them.
    pub fn prepare(&self, queries: u64, query: impl Into<Query>) -> Result<()> {
        let query = self.checked(query.into())?;
        if !query.reveal.names_people() {
            return self.restock(queries, query);
        }
        self.with_roster(|known| {
            self.ask(Operation::Prepare { known: Some(known), query, queries })
        })
        .map(drop)
    }

    /// [`Self::prepare`] for other clients' searches: this one fetches no ids.
    #[doc(hidden)]
    pub fn restock(&self, queries: u64, query: Query) -> Result<()> {
        self.read(|| self.ask(Operation::Prepare { known: None, query, queries })).map(drop)
    }

    /// Finds everyone who matches `probe`.
    pub fn identify(&self, probe: &[impl Entry]) -> Result<Identified> {
        self.spec().expect_one_row(probe)?;
        self.identify_many(probe, Reveal::Ids)?.pop().ok_or_else(unexpected)
    }

    /// Answers `query` for probes that lie end to end, up to 64 in each pass over the gallery.
    pub fn identify_many(
        &self,
        probes: &[impl Entry],
        query: impl Into<Query>,
    ) -> Result<Vec<Identified>> {
        let (query, dim) = (self.checked(query.into())?, self.spec().dim());
        let mut results = Vec::with_capacity(self.spec().count_rows(probes)?);
        for probes in probes.chunks(self.probes_in_pass(0) * dim) {
            let count = probes.len() / dim;
            let request = |known| {
                let meter = Meter::start(Phase::Online);
                let shares = split(&*self.splitting_spec()?, probes, results.len() as u64)?;
                self.call(
                    Operation::Identify { known, query, probes: count as u32 },
                    shares,
                    &meter,
                )
            };
            let (answer, roster) = match query.reveal.names_people() {
                true => self.with_roster(request)?,
                false => (self.read(|| request(Known::default()))?, Default::default()),
            };
            let Costs { client, server_a, server_b, dealer } = answer.costs;
            let [client, server_a, server_b, dealer] =
                [client, server_a, server_b, dealer].map(|cost| cost / count);
            let costs = Costs { client, server_a, server_b, dealer };

            let rows = if query.reveal.names_people() {
                roster.rows()
            } else {
                answer.state.templates as usize
            };
            results.extend(answer.open(query.reveal, rows, count)?.into_iter().map(|opened| {
                match opened {
                    Opened::Any(matched) => {
                        Identified { matched, count: None, ids: Vec::new(), costs }
                    }
                    Opened::Count(count) => Identified {
                        matched: count > 0,
                        count: Some(count),
                        ids: Vec::new(),
                        costs,
                    },
                    Opened::Rows(rows) => {
                        let ids = roster.distinct_ids(rows);
                        let count = (query.reveal == Reveal::Ids).then_some(ids.len() as u64);
                        Identified { matched: !ids.is_empty(), count, ids, costs }
                    }
                }
            }));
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
                split(&*self.splitting_spec()?, probe, 0)?,
                &meter,
            )
        })?;
        let Facts::Matched(matched) = answer.facts else { return Err(unexpected()) };
        Ok(Verified { matched, costs: answer.costs })
    }

    fn checked(&self, query: Query) -> Result<Query> {
        if query.reveal == Reveal::Best {
            self.spec().expect_ranking()?;
        }
        Ok(query)
    }
}

impl Answer {
    pub(super) fn open(&self, reveal: Reveal, rows: usize, probes: usize) -> Result<Vec<Opened>> {
        let backend = Compute::current()?.backend;
        let pads = self
            .pads
            .as_ref()
            .map(|seed| as_share(&pads(backend, Some(seed), reveal, rows), reveal, rows));
        let second = pads.as_deref().unwrap_or(&self.shares[1]);
        Opened::all(reveal, rows, probes, [&self.shares[0], second]).ok_or_else(unexpected)
    }
}
