//! Bringing ids that release 0.1.0 stored as they were typed into their one spelling, NFC.
//!
//! Each server does it alone, when it opens its store. The result depends only on the templates of a
//! state, and the history stays as it is. So two servers that were in step are in step again,
//! whenever each was upgraded or restored, and even if only one had committed the last change.

use std::ops::Range;

use veilmatch_base::codec::Digest;
use veilmatch_base::{Result, ids};
use veilmatch_gallery::{CommitState, State};

use crate::tables::{MAX_COUNT, Note, PAGE_ROWS, Tables};

/// The histories of two states whose ids are all in NFC. Any change by release 0.1.0 outdates it.
type Normalized = [Digest; 2];

impl dyn Tables + '_ {
    /// The templates whose ids are not in NFC, each with the spelling that is.
    pub fn misspelled(&self) -> Result<Vec<(u64, String)>> {
        let (CommitState { committed, prepared }, mut rows) = (self.commit_state()?, Vec::new());
        let known = self.note::<Normalized>(Note::Normalized)?;
        if !known.is_some_and(|known| known.contains(&prepared.unwrap_or(committed).history)) {
            self.walk_slots(0..MAX_COUNT as u64, &mut |slot, id| {
                let normalized = ids::normalize(id);
                rows.extend((normalized != id).then(|| (slot, normalized.into())));
                Ok(())
            })?;
        }
        Ok(rows)
    }

    /// Respells those. Where a name was stored in two spellings, the ids become one.
    pub fn normalize_ids(&self) -> Result<()> {
        let misspelled = self.misspelled()?;
        for page in misspelled.chunks(PAGE_ROWS) {
            self.delete_ids(&page.iter().map(|&(slot, _)| slot..slot + 1).collect::<Vec<_>>())?;
            self.insert_ids(&page.iter().map(|(slot, id)| (*slot, &**id)).collect::<Vec<_>>())?;
        }
        if !misspelled.is_empty() {
            self.set_note(Note::State, &self.recounted(self.state()?, &[])?)?;
            if let Some(mut change) = self.prepared()? {
                change.next = self.recounted(change.next, &change.removed)?;
                self.set_note(Note::Prepared, &change)?;
            }
        }
        self.note_normalized()
    }

    /// Spares the next process the search for other spellings.
    pub fn note_normalized(&self) -> Result<()> {
        let CommitState { committed, prepared } = self.commit_state()?;
        // Release 0.1.0 wrote no such note, and left copies of the ids that it removed.
        if self.packed_note(Note::Normalized)?.is_none()
            && committed.templates < committed.next_slot
        {
            self.set_note(Note::Unscrubbed, &())?;
        }
        let known: Normalized = [committed.history, prepared.unwrap_or(committed).history];
        self.set_note(Note::Normalized, &known)
    }

    /// `state`, with the number of ids that its templates have once `removed` are gone.
    fn recounted(&self, state: State, removed: &[Range<u64>]) -> Result<State> {
        let (mut last, mut ids) = (String::new(), 0);
        self.walk_ids(&mut |slot, id| {
            let next_removed = removed.get(removed.partition_point(|slots| slots.end <= slot));
            let is_removed = next_removed.is_some_and(|slots| slots.contains(&slot));
            if slot < state.next_slot && !is_removed && id != last {
                id.clone_into(&mut last);
                ids += 1;
            }
            Ok(())
        })?;
        Ok(State { ids, ..state })
    }
}
