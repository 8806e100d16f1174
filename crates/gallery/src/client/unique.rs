//! Enrolling only people who are not there yet.
//!
//! The servers say whether each template matches another id's, among those enrolled and those staged
//! so far. The few that go to them together are compared here, where they are plaintext anyway. All of
//! it happens under the right to make the one change, so nobody is enrolled between test and commit.

use std::ops::Range;

use veilmatch_base::ids::{Ids, normalize};
use veilmatch_base::{Meter, Phase, Result};
use veilmatch_template::{Entry, reference};

use super::Enrollment;
use super::split::split;
use crate::State;
use crate::circuit::Opened;
use crate::messages::{Existing, Operation};
use crate::query::Reveal;

impl Enrollment {
    /// [`Self::add`] for those who match nobody of another id, in the gallery or earlier in this
    /// enrolment. Returns the rows that it leaves out. With a template go its neighbours of the same
    /// id, and all later ones.
    pub fn add_unique(
        &mut self,
        ids: &[impl AsRef<str>],
        templates: &[impl Entry],
    ) -> Result<Vec<usize>> {
        self.start_step(ids.len(), templates)?;
        let ids: Vec<_> = ids.iter().map(|id| normalize(id.as_ref())).collect();
        let (client, ids) =
            (self.client().clone(), ids.iter().map(AsRef::as_ref).collect::<Vec<&str>>());
        let (spec, dim) = (client.spec(), client.spec().dim());
        let entries = |rows: Range<usize>| &templates[rows.start * dim..rows.end * dim];
        let most = client.probes_in_pass(self.progress().1);
        let (mut people, mut left_out) = (people(&ids, most).into_iter().peekable(), Vec::new());

        while let Some(first) = people.next() {
            let mut party = vec![first];
            // Without the bound, only the servers can tell two people apart.
            while let Some(next) =
                people.next_if(|next| !spec.has_secret_bound() && next.end - party[0].start <= most)
            {
                party.push(next);
            }
            let rows = party[0].start..party[party.len() - 1].end;
            let (present, state) = self.screen(&ids[rows.clone()], entries(rows.clone()))?;

            let (spec, mut admitted) =
                (client.0.setup.spec_at(&state)?, Vec::<Range<usize>>::new());
            for person in party {
                let id = ids[person.start];
                let mut known = self.left_out.contains(id)
                    || person.clone().any(|row| present[row - rows.start]);
                for earlier in admitted.iter().filter(|earlier| ids[earlier.start] != id) {
                    for probe in entries(person.clone()).chunks(dim) {
                        known |= reference::decide(&spec, probe, entries(earlier.clone()))?
                            .contains(&true);
                    }
                }
                if known {
                    self.left_out.insert(id.to_owned());
                    left_out.extend(person);
                } else {
                    admitted.push(person);
                }
            }
            let names: Vec<_> = admitted.iter().flat_map(|person| &ids[person.clone()]).collect();
            let mut wide = zeroize::Zeroizing::new(Vec::with_capacity(names.len() * dim));
            wide.extend(admitted.into_iter().flat_map(entries).map(|&entry| entry.into()));
            self.stage::<f64>(&names, &wide)?;
        }
        self.end_step();
        Ok(left_out)
    }

    /// Whether each template matches one of another id, and in which gallery.
    fn screen(&mut self, ids: &[&str], templates: &[impl Entry]) -> Result<(Vec<bool>, State)> {
        let (client, (change, staged)) = (self.client(), self.progress());
        let first_row = self.screened;
        let screen = Operation::Screen {
            change,
            staged,
            ids: Ids::collect(ids, first_row)?,
            spare: self.existing != Existing::Refuse,
        };
        let answer = client.call(
            screen,
            split(client.spec(), templates, first_row)?,
            &Meter::start(Phase::Online),
        )?;
        self.screened += ids.len() as u64;
        self.screened_in = Some(answer.state);
        let opened = answer.open(Reveal::Any, 0, ids.len())?;
        Ok((
            opened.iter().map(|opened| !matches!(opened, Opened::Any(false))).collect(),
            answer.state,
        ))
    }
}

/// Neighbouring rows of one id, at most `most` at a time.
fn people(ids: &[&str], most: usize) -> Vec<Range<usize>> {
    let mut end = 0;
    let groups = ids.chunk_by(|a, b| a == b).flat_map(|same| same.chunks(most));
    groups
        .map(|group| {
            end += group.len();
            end - group.len()..end
        })
        .collect()
}
