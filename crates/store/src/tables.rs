//! What the catalogue holds: which slots are in use, whose they are, and the gallery's state.
//!
//! An engine brings the plain reads and writes of [`Tables`]. What they mean is written here, once.

use std::fmt::Display;
use std::ops::Range;

use veilmatch_base::format::CATALOGUE;
use veilmatch_base::ids::Ids;
use veilmatch_base::{Error, Nonce, Result};
use veilmatch_gallery::{Change, CommitState, Run, State};
use veilmatch_sharing::Side;

use crate::v1::Noted;

/// Slots and lengths fit 33 bits, so sums of those that are read cannot overflow.
pub const MAX_COUNT: i64 = 1 << 32;
/// The rows that are held at once, where a table is taken a part at a time.
pub const PAGE_ROWS: usize = 8192;

/// The gallery and the side that a catalogue belongs to.
pub type Owner = (Nonce, Side);

/// Is shown the slot and the id of one template after another.
pub type Visit<'a> = &'a mut dyn FnMut(u64, &str) -> Result<()>;

/// The checksummed values beside the tables.
#[derive(Clone, Copy)]
pub enum Note {
    /// The committed [`State`].
    State,
    /// The [`Change`] that is prepared.
    Prepared,
    /// Slots that are removed but not yet erased.
    Unerased,
    /// The [`Owner`].
    Owner,
    /// In PostgreSQL, the name of the last process that took the store for writing.
    Writer,
    /// The states whose ids are known to be in NFC.
    Normalized,
    /// That the files may still hold copies of ids that were removed.
    Unscrubbed,
}

impl Note {
    pub fn name(self) -> &'static str {
        ["state", "prepared", "unerased", "owner", "writer", "normalized", "unscrubbed"]
            [self as usize]
    }
}

/// The catalogue within one transaction.
pub trait Tables {
    /// Its name, for errors.
    fn place(&self) -> &str;

    fn packed_note(&self, note: Note) -> Result<Option<Vec<u8>>>;
    fn set_packed_note(&self, note: Note, packed: &[u8]) -> Result<()>;
    fn clear_note(&self, note: Note) -> Result<()>;

    /// In slot order.
    fn runs(&self) -> Result<Vec<Run>>;
    /// The last run that starts at or before `slot`.
    fn run_from(&self, slot: u64) -> Result<Option<Run>>;
    fn insert_runs(&self, runs: &[Run]) -> Result<()>;
    fn delete_runs(&self, first_slots: &[u64]) -> Result<()>;

    /// Visits the templates in `slots`, in order.
    fn walk_slots(&self, slots: Range<u64>, visit: Visit) -> Result<()>;
    /// Visits every template along the index: by id, and then by slot.
    fn walk_ids(&self, visit: Visit) -> Result<()>;
    /// Each id's slots before `end`, in order.
    fn slots_of(&self, ids: &[&str], end: u64) -> Result<Vec<Vec<u64>>>;
    fn insert_ids(&self, rows: &[(u64, &str)]) -> Result<()>;
    fn delete_ids(&self, slots: &[Range<u64>]) -> Result<()>;

    /// How many templates the change of this name erased, if it was made.
    fn outcome(&self, change: Nonce) -> Result<Option<u64>>;
    /// The first [`PAGE_ROWS`] changes whose names sort after these bytes, with their outcomes.
    fn outcomes_after(&self, name: &[u8]) -> Result<Vec<(Nonce, u64)>>;
    fn insert_outcomes(&self, outcomes: &[(Nonce, u64)]) -> Result<()>;

    /// Reads everything for damage.
    fn check(&self) -> Result<()>;
}

impl dyn Tables + '_ {
    pub fn state(&self) -> Result<State> {
        let state = Some(self.required_note(Note::State)?).filter(State::is_possible);
        state.ok_or_else(|| self.impossible(Note::State))
    }

    /// The prepared change, which fits the committed state.
    pub fn prepared(&self) -> Result<Option<Change>> {
        let Some(change) = self.note::<Change>(Note::Prepared)? else { return Ok(None) };
        let start = self.state()?.next_slot;
        let after = |slot: u64, run: &Run| {
            let follows = run.first_slot == slot && run.len > 0 && run.batch_row <= slot;
            slot.checked_add(run.len).filter(|_| follows)
        };
        let fits = change.next.is_possible()
            && change.added.iter().try_fold(start, after) == Some(change.next.next_slot)
            && lie_in_order(&change.removed, start);
        if fits { Ok(Some(change)) } else { Err(self.impossible(Note::Prepared)) }
    }

    /// The slots that are removed but not yet erased, in order.
    pub fn unerased(&self) -> Result<Option<Vec<Range<u64>>>> {
        match self.note::<Vec<Range<u64>>>(Note::Unerased)? {
            Some(slots) if !lie_in_order(&slots, self.state()?.next_slot) => {
                Err(self.impossible(Note::Unerased))
            }
            unerased => Ok(unerased),
        }
    }

    pub fn commit_state(&self) -> Result<CommitState> {
        let prepared = self.prepared()?.map(|change| change.next);
        Ok(CommitState { committed: self.state()?, prepared })
    }

    pub fn required_note<T: Noted>(&self, note: Note) -> Result<T> {
        self.note(note)?.ok_or_else(|| self.damaged(format_args!("it has no {}", note.name())))
    }

    pub fn note<T: Noted>(&self, note: Note) -> Result<Option<T>> {
        let load = |bytes: Vec<u8>| CATALOGUE.unpack(&bytes, self.place()).map(T::load);
        self.packed_note(note)?.map(load).transpose()
    }

    pub fn set_note(&self, note: Note, value: &impl Noted) -> Result<()> {
        let (version, stored) = value.store();
        self.set_packed_note(note, &CATALOGUE.pack(version, &stored))
    }

    pub fn run_with(&self, slot: u64) -> Result<Run> {
        let run = self.run_from(slot)?.filter(|run| run.slots().contains(&slot));
        run.ok_or_else(|| self.lacks(slot))
    }

    /// The runs, added up first, since the gaps between them decide what may be freed.
    pub fn counted_runs(&self) -> Result<Vec<Run>> {
        let runs = self.runs()?;
        let whole = runs.iter().map(|run| run.len).sum::<u64>() == self.state()?.templates;
        if whole { Ok(runs) } else { Err(self.damaged("it has lost templates")) }
    }

    pub fn ids_in(&self, slots: Range<u64>) -> Result<Ids> {
        let mut ids = Ids::default();
        self.walk_slots(slots, &mut |_, id| ids.push(id).map_err(|fault| self.damaged(fault)))?;
        Ok(ids)
    }

    /// One walk along the index, so that memory does not grow with the ids.
    pub fn for_each_shared_id(&self, end: u64, visit: &mut dyn FnMut(&[u64])) -> Result<()> {
        let (mut last, mut slots) = (String::new(), Vec::new());
        let mut finish = |slots: &mut Vec<u64>| {
            if slots.len() > 1 {
                visit(slots);
            }
            slots.clear();
        };
        self.walk_ids(&mut |slot, id| {
            if id != last {
                finish(&mut slots);
                id.clone_into(&mut last);
            }
            slots.extend((slot < end).then_some(slot));
            Ok(())
        })?;
        finish(&mut slots);
        Ok(())
    }

    /// Gives `ids` the slots from `first_slot` on.
    pub fn add_ids(&self, first_slot: u64, ids: &Ids) -> Result<()> {
        pages((first_slot..).zip(ids.iter()), PAGE_ROWS).try_for_each(|rows| self.insert_ids(&rows))
    }

    /// Makes a change whose new ids are there already.
    pub fn apply(&self, change: &Change) -> Result<()> {
        self.insert_runs(&change.added)?;
        if !change.removed.is_empty() {
            self.delete_ids(&change.removed)?;
            self.cut_runs(&change.removed)?;
        }
        self.insert_outcomes(&[(change.name, total(&change.removed))])?;
        self.set_note(Note::State, &change.next)
    }

    /// Takes `removed`, which are in order, out of the runs.
    fn cut_runs(&self, removed: &[Range<u64>]) -> Result<()> {
        let runs = self.runs()?;
        let (mut cut, mut kept) = (Vec::new(), Vec::<Run>::new());
        for slots in removed {
            let mut slot = slots.start;
            while slot < slots.end {
                // The slot lies in what the last cut left over, or else in a run that is whole.
                let run = match kept.pop_if(|rest| rest.slots().contains(&slot)) {
                    Some(rest) => rest,
                    None => {
                        let next = runs.get(runs.partition_point(|run| run.slots().end <= slot));
                        let run = next.filter(|run| run.slots().contains(&slot));
                        let run = *run.ok_or_else(|| self.lacks(slot))?;
                        cut.push(run.first_slot);
                        run
                    }
                };
                let sides = [run.first_slot..slot, slots.end..run.slots().end];
                let sides = sides.into_iter().filter(|side| !side.is_empty());
                kept.extend(sides.map(|side| run.part(side)));
                slot = run.slots().end;
            }
        }
        self.delete_runs(&cut)?;
        self.insert_runs(&kept)
    }

    /// A checksum shows that a note is as it was written, and not that it makes sense.
    fn impossible(&self, note: Note) -> Error {
        self.damaged(format_args!("its note \"{}\" names slots that cannot be", note.name()))
    }

    pub fn lacks(&self, slot: u64) -> Error {
        self.damaged(format_args!("it has no record {slot}"))
    }

    pub fn damaged(&self, how: impl Display) -> Error {
        Error::corrupt(self.place(), how)
    }
}

/// Whether each range has slots, all of them after those of the last and before `end`.
fn lie_in_order(ranges: &[Range<u64>], end: u64) -> bool {
    let bounds = ranges.iter().flat_map(|slots| [slots.start, slots.end]);
    !ranges.iter().any(Range::is_empty) && bounds.chain([end]).is_sorted()
}

/// The slots in these ranges.
pub fn total(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|slots| slots.end - slots.start).sum()
}

/// The items, `len` at a time.
pub fn pages<T>(items: impl IntoIterator<Item = T>, len: usize) -> impl Iterator<Item = Vec<T>> {
    let mut items = items.into_iter().fuse();
    std::iter::repeat_with(move || items.by_ref().take(len).collect::<Vec<_>>())
        .take_while(|page| !page.is_empty())
}
