//! Everything that the parties say to each other. The order of fields and variants is the format.

use serde::{Deserialize, Serialize};
use veilmatch_base::codec::{Digest, digest};
use veilmatch_base::ids::Ids;
use veilmatch_base::{Cost, Message, Nonce};
use veilmatch_mpc::Seed;
use veilmatch_mpc::gates::Comparison;
use veilmatch_template::{Amendment, Spec};

use crate::guarded::is_guarded;
use crate::note::Note;
use crate::query::{Plan, Query, Reveal};
use crate::setup::{Purpose, Rule};
use crate::shape::Shape;
use crate::witness::Witness;
use crate::{Run, Standing, State};

/// The most probes in one request. More would gain nothing: by then the multiplier sets the pace.
const MAX_PROBES: usize = 64;
/// The most templates, or ids to look up, in one request.
pub const MAX_IDS: usize = 1 << 13;
/// The most words of templates or probes in one request.
pub const MAX_WORDS: usize = 1 << 20;

/// The most words of one request's probes at all their shifts.
const MAX_PACKED_WORDS: usize = 1 << 23;
const USUAL_PAIRS: u64 = 1 << 28;
/// The most pairs of a probe and a row in one request. A client may not know how a gallery has grown.
pub const MAX_PAIRS: u64 = 1 << 31;

/// The most templates in one request.
pub fn max_rows(spec: &Spec) -> usize {
    MAX_IDS.min(MAX_WORDS / Witness::of(spec).entries())
}

/// The most probes in one request. Under malicious security each has keys and a check of its own.
pub fn max_probes(spec: &Spec) -> usize {
    if is_guarded(spec) {
        return 1;
    }
    let packed = Shape::of(spec).fan() * spec.dim();
    MAX_PROBES.min(max_rows(spec)).min(MAX_PACKED_WORDS / packed).max(1)
}

/// The most probes that a client puts in one request to a gallery of so many rows: every party holds
/// a bit for each pair.
pub fn probes_in_pass(spec: &Spec, rows: u64) -> usize {
    max_probes(spec).min((USUAL_PAIRS / rows.max(1)) as usize).max(1)
}

/// What to do with an id that is enrolled already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Existing {
    /// Fail, and enrol nobody.
    #[default]
    Refuse,
    /// Keep its templates beside the new ones.
    Append,
    /// Erase its templates.
    Replace,
}

/// From the client to each server. Where the operation takes vectors, A gets the seed of its share
/// and B gets its share as the body; under malicious security both get the body, and a note.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub setup: Digest,
    pub operation: Operation,
    /// Those that the vectors were split for.
    pub norm_limits: Amendment,
    pub share: Option<Seed>,
    /// Commitments to A's and to B's share of the vectors, which tie the two halves of a request
    /// together: neither can be sent again beside another, or changed once its challenge is known.
    pub halves: [Digest; 2],
    /// Opens this server's commitment. Without it the other could test guesses of the probe.
    pub salt: Seed,
    pub note: Option<Note>,
}

/// What stands for both halves of a request.
pub fn bind(halves: &[Digest; 2]) -> Digest {
    digest("veilmatch gallery halves", halves)
}

/// The commitment to one server's share.
pub fn commit(operation: &Operation, salt: &Seed, share: &Option<Seed>, body: &[u8]) -> Digest {
    if operation.probes() == 0 && !matches!(operation, Operation::Stage { trusted: false, .. }) {
        return Digest::default();
    }
    digest("veilmatch gallery share", &(salt, share, blake3::hash(body).as_bytes()))
}

/// The part of a request that is the same for both servers. A `change` is named by its author.
#[derive(Clone, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Operation {
    /// Says where the gallery stands.
    Summary,
    /// Reads everything for damage.
    Check,
    /// Brings the client's ids up to date.
    Roster(Known),
    /// Says which of these ids are enrolled.
    Contains(Ids),
    /// Adds to the stock of dealt searches.
    Prepare { known: Option<Known>, query: Query, queries: u64 },
    /// 1:N.
    Identify { known: Known, query: Query, probes: u32 },
    /// 1:1.
    Verify { id: String },
    /// Starts a change. To the servers themselves it is a summary.
    Begin { change: Nonce },
    /// Adds templates to a change, after the `staged` that it has. `trusted` ones are not checked.
    Stage { change: Nonce, staged: u64, ids: Ids, trusted: bool },
    /// Adds every template of the gallery to a change, under new skews.
    Restage { change: Nonce },
    /// Ends a change by enrolling what it has staged.
    Enroll { change: Nonce, staged: u64, existing: Existing },
    /// Ends a change by removing these ids.
    Remove { change: Nonce, ids: Ids },
    /// Finishes or undoes whatever was cut short, and says whether this change was made.
    Settle { change: Nonce },
    /// Ends a change by replacing thresholds or norm limits.
    Amend { change: Nonce, amendment: Amendment },
    /// Says of each probe whether it matches a template, enrolled or staged. Those staged for its own
    /// id do not count, nor those enrolled for it if they are to `spare`.
    Screen { change: Nonce, staged: u64, ids: Ids, spare: bool },
    /// Says of each template whether its squares sum to `at_most` or less. The probe
    /// is the zero vector.
    TestNorms { known: Known, at_most: u64 },
}

impl Operation {
    /// The change that this is a step of.
    pub fn change(&self) -> Option<Nonce> {
        match *self {
            Self::Begin { change }
            | Self::Stage { change, .. }
            | Self::Restage { change }
            | Self::Enroll { change, .. }
            | Self::Remove { change, .. }
            | Self::Amend { change, .. }
            | Self::Screen { change, .. }
            | Self::Settle { change } => Some(change),
            _ => None,
        }
    }

    /// How many probes it compares.
    pub fn probes(&self) -> u64 {
        match self {
            Self::Identify { probes, .. } => (*probes).into(),
            Self::Screen { ids, .. } => ids.len() as u64,
            Self::Verify { .. } | Self::TestNorms { .. } => 1,
            _ => 0,
        }
    }

    /// The rule that it is answered under in `state`.
    pub(crate) fn rule(&self, state: &State) -> Rule {
        let purpose = match *self {
            Self::Verify { .. } => Purpose::Verification,
            Self::TestNorms { at_most, .. } => Purpose::NormTest { at_most },
            Self::Screen { staged, .. } => return Rule::of_search(state, staged),
            _ => return Rule::of_search(state, 0),
        };
        Rule { amendment: state.amendment, purpose }
    }

    /// Whether this ends its change, and so must run alone.
    pub fn ends_change(&self) -> bool {
        matches!(
            self,
            Self::Enroll { .. } | Self::Remove { .. } | Self::Amend { .. } | Self::Settle { .. }
        )
    }
}

/// The state whose ids the client has.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Known {
    pub(crate) history: Digest,
    pub(crate) next_slot: u64,
}

/// From each server to the client. After a search the body is its share of each probe's answer.
#[derive(Serialize, Deserialize)]
pub struct Reply {
    /// A request that is sent again may be run again. Shares from two runs do not go together.
    pub run: Nonce,
    pub state: State,
    pub facts: Facts,
    pub tidy: bool,
    pub prepared: u64,
    pub cost: Cost,
    pub dealer_cost: Cost,
}

/// What both servers must say alike.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub enum Facts {
    #[default]
    None,
    /// How many templates a change has staged, or has erased now that it is made.
    Count(u64),
    Matched(bool),
    Present(Vec<bool>),
    /// All runs, and the ids of the slots that the client does not know.
    Roster(Vec<Run>, Ids),
}

/// Between the servers, before anything else: A's, then B's.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub request: Digest,
    pub standing: Standing,
    /// The rows that a search is about to read, and all else that it takes from the catalogue.
    pub catalogue: Digest,
    pub terms: Terms,
    /// The sender's part of the seed of the result's pads. It is new in every run.
    pub salt: Nonce,
    /// The sender's part of the challenge for the client's vectors.
    pub coin: Digest,
}

/// How a search is to run: as A proposes, and then as B accepts.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Terms {
    pub comparison: Option<Comparison>,
    /// The prepared searches that A has taken from its stock, or those of them that B had too.
    pub tickets: Vec<Nonce>,
}

/// From B to A, or from each server to the dealer. The body proves that the client's vectors are valid.
#[derive(Serialize, Deserialize)]
pub struct Proof;

/// Between the servers, or from the dealer. The body is a share of templates or probes, under a mask.
#[derive(Serialize, Deserialize)]
pub struct MaskedVectors;

/// Between the servers. The body is one round of a circuit, all of it under the sender's masks.
#[derive(Serialize, Deserialize)]
pub struct MaskedShares;

/// Between the servers. The body is a share of a verification's decision.
#[derive(Serialize, Deserialize)]
pub struct MatchShares;

/// From B when it has prepared this state; from A when it is the one that A has committed.
#[derive(Serialize, Deserialize)]
pub struct Vote(pub State);

/// From A, where there is no dealer: the names of searches that the servers are about to make.
#[derive(Serialize, Deserialize)]
pub struct Tickets(pub Vec<Nonce>);

/// From A, where there is no dealer: a batch's name, and what A adds to its share and B subtracts.
#[derive(Serialize, Deserialize)]
pub struct Reshare {
    pub batch: Nonce,
    pub seed: Seed,
}

/// From each server to the dealer. It holds nothing that depends on a template or a probe.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub setup: Digest,
    pub rule: Rule,
    pub goods: Goods,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Goods {
    TemplateMasks { templates: u32 },
    Searches { runs: Vec<Run>, merges: Vec<u32>, plan: Plan, searches: u32 },
    Refresh { runs: Vec<Run> },
    Guarded { input: Input, task: Task },
}

/// A client's vectors under malicious security.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub note: Note,
    pub binding: Digest,
    /// Commits the servers to what they are about to prove.
    pub share: Digest,
    pub count: u32,
}

/// What they are for.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum Task {
    Enroll,
    Query { runs: Vec<Run>, merges: Vec<u32>, reveal: Reveal, verifies: bool },
    Prepared(Nonce),
}

/// From the dealer, for the proof of an [`Input`].
#[derive(Serialize, Deserialize)]
pub struct Challenge(pub Digest);

/// From each server to the dealer, after the last round.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub residues: Digest,
    /// Its part in a verification's. It is zero in a search.
    pub decision: u64,
}

/// From the dealer, in answer. The body is its finding, sealed for the client.
#[derive(Serialize, Deserialize)]
pub struct Release {
    pub matched: bool,
    pub cost: Cost,
}

/// From the dealer. A gets the seed of its masks, and B gets its masks as the body. In a
/// refresh both get the body.
#[derive(Serialize, Deserialize)]
pub struct TemplateMasks {
    pub batch: Nonce,
    pub seed: Option<Seed>,
}

/// From the dealer: for each search, its ticket and this server's seed. The tapes follow.
#[derive(Serialize, Deserialize)]
pub struct Seeds<S = Seed>(pub Vec<(Nonce, S)>);

/// From the dealer. The body is the comparison keys of one tape.
#[derive(Serialize, Deserialize)]
pub struct Keys;

/// From the dealer to B. The body is the corrections of one tape.
#[derive(Serialize, Deserialize)]
pub struct Corrections;

/// From the dealer, after the last tape: what they cost it.
#[derive(Serialize, Deserialize)]
pub struct Bill(pub Cost);

veilmatch_base::tags!(
    Request = 1,
    Reply = 2,
    Hello = 3,
    MaskedVectors = 4,
    MaskedShares = 5,
    Vote = 6,
    Tickets = 218,
    Reshare = 219,
    Order = 7,
    TemplateMasks = 8,
    Keys = 9,
    Bill = 10,
    MatchShares = 12,
    Corrections = 13,
    Proof = 14,
    Challenge = 15,
    Report = 16,
    Release = 17
);

/// The dealer lends its seeds to the message, as a seed cannot be copied.
impl<S: Serialize> Message for Seeds<S> {
    const TAG: u8 = 11;
}
