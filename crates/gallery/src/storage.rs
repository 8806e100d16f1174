//! What a server needs of its durable storage.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use veilmatch_base::codec::Digest;
use veilmatch_base::ids::Ids;
use veilmatch_base::{Nonce, Result, ensure};
use veilmatch_template::Amendment;

use crate::layout::{MAX_SLOTS, Run};

/// One version of a gallery. Servers that are in step have equal states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// How many changes have been made.
    pub version: u64,
    /// A hash of all of them.
    pub history: Digest,
    /// The slot that the next template gets.
    pub next_slot: u64,
    /// How many templates there are.
    pub templates: u64,
    /// How many different ids they have.
    pub ids: u64,
    /// What has changed in the spec of the setup.
    pub amendment: Amendment,
}

impl State {
    /// Whether a gallery can be in it. Sums and differences of its counts then cannot overflow.
    pub fn is_possible(&self) -> bool {
        let counts = [self.ids, self.templates, self.next_slot, MAX_SLOTS];
        counts.is_sorted() && i64::try_from(self.version).is_ok()
    }
}

/// The way from one state to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// The name by which its author can ask whether it was made.
    pub name: Nonce,
    /// The state afterwards.
    pub next: State,
    /// The new templates, which fill the slots from the old `next_slot`.
    pub added: Vec<Run>,
    /// The slots to erase, in order.
    pub removed: Vec<Range<u64>>,
}

/// Where a server stands in a two-phase commit: its committed state, and the one that it has
/// promised to move to if asked.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommitState {
    /// What reads see.
    pub committed: State,
    /// What [`Store::commit`] would make of it.
    pub prepared: Option<State>,
}

/// How records are about to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Most of the gallery, again and again.
    Scan,
    /// A few records, and nothing around them.
    Pick,
}

/// Stored records: extents of whole records, each with its first slot, in order.
pub struct Records {
    /// The extents.
    pub extents: Vec<(u64, Bytes)>,
}

impl Records {
    /// The records in `slots`, as far as they lie together from the first; none if that is absent.
    pub(crate) fn starting(&self, slots: Range<u64>, record_bytes: usize) -> &[u8] {
        let before = self.extents.partition_point(|(first, _)| *first <= slots.start);
        let Some((first, bytes)) = self.extents[..before].last() else { return &[] };
        let offset = |slot: u64| bytes.len().min((slot - first) as usize * record_bytes);
        &bytes[offset(slots.start)..offset(slots.end)]
    }
}

/// One server's records and catalogue. Use a `ServerStore`: the methods are internal, and any
/// release may change them.
///
/// Reads see the committed state alone. The caller makes one change at a time, and keeps reads
/// apart from `prepare`, `commit` and `tidy`. Each of those three is atomic and durable.
pub trait Store: Send + Sync {
    /// Where this server stands.
    #[doc(hidden)]
    fn commit_state(&self) -> Result<CommitState>;
    /// Every template, in slot order.
    #[doc(hidden)]
    fn runs(&self) -> Result<Vec<Run>>;
    /// The ids of the templates from `first_slot` on, in slot order.
    #[doc(hidden)]
    fn ids_from(&self, first_slot: u64) -> Result<Ids>;
    /// The slots of each of these ids, in order.
    #[doc(hidden)]
    fn slots_of(&self, ids: &[&str]) -> Result<Vec<Vec<u64>>>;
    /// Calls `visit` with the slots, in order, of each id that has several.
    #[doc(hidden)]
    fn for_each_shared_id(&self, visit: &mut dyn FnMut(&[u64])) -> Result<()>;
    /// The template in each of these slots, as a run of one.
    #[doc(hidden)]
    fn runs_at(&self, slots: &[u64]) -> Result<Vec<Run>>;
    /// At least the records of these runs.
    #[doc(hidden)]
    fn records(&self, runs: &[Run], reading: Reading) -> Result<Records>;
    /// How many templates the change of this name erased, if it was made.
    #[doc(hidden)]
    fn outcome(&self, change: Nonce) -> Result<Option<u64>>;
    /// Names the place of a slot's record, for an error.
    #[doc(hidden)]
    fn place_of(&self, slot: u64) -> String;

    /// Writes records after all that are there, where no read sees them yet.
    #[doc(hidden)]
    fn append(&self, first_slot: u64, records: &[u8]) -> Result<()>;
    /// Saves the appended records, their ids, and all else that `commit` will need.
    #[doc(hidden)]
    fn prepare(&self, change: &Change, added_ids: &Ids) -> Result<()>;
    /// Makes the prepared change.
    #[doc(hidden)]
    fn commit(&self) -> Result<()>;
    /// Undoes what was appended or prepared and not committed, and erases what was removed.
    #[doc(hidden)]
    fn tidy(&self) -> Result<()>;
    /// Whether `tidy` has nothing to do. Fails if the last committed record is cut off.
    #[doc(hidden)]
    fn is_tidy(&self) -> Result<bool>;
    /// Reads the whole catalogue for damage.
    #[doc(hidden)]
    fn check(&self) -> Result<()>;
}

/// The servers' catalogues hold the same, so each is the check on the other.
pub fn check_agreement(same: bool) -> Result<()> {
    ensure!(
        same,
        Corrupt,
        "the servers' catalogues disagree, so one is damaged; restore both from one backup"
    );
    Ok(())
}
