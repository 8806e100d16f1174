//! Whom a change is about: for the audit log, and so that a lockout ends with its enrolment.

use parking_lot::Mutex;
use veilmatch_base::{Nonce, Result};
use veilmatch_gallery::{Existing, Operation};

use super::gallery::GalleryService;
use crate::id_hash::IdHash;

/// What the change under way has staged. Its commit does not say that again.
#[derive(Default)]
pub struct Staged(Mutex<Change>);

#[derive(Default)]
struct Change {
    name: Option<Nonce>,
    ids: Vec<IdHash>,
    is_refresh: bool,
}

impl Staged {
    pub fn is_refresh(&self, change: Nonce) -> bool {
        let staged = self.0.lock();
        staged.name == Some(change) && staged.is_refresh
    }
}

/// Whom a step that is about to run would enrol or remove.
pub fn changed_by(gallery: &GalleryService, step: &Operation) -> Vec<IdHash> {
    let mut staged = gallery.staged.0.lock();
    match step {
        Operation::Remove { ids, .. } => ids.iter().map(|id| gallery.ledger.hash(id)).collect(),
        Operation::Enroll { change, .. } if staged.name == Some(*change) => {
            std::mem::take(&mut staged.ids)
        }
        _ => Vec::new(),
    }
}

/// Follows a step that has succeeded, and has `changed` these ids.
pub fn follow(gallery: &GalleryService, step: &Operation, changed: &[IdHash]) -> Result<()> {
    let GalleryService { ledger, server, staged: Staged(staged), .. } = gallery;
    let mut gone = Vec::new();
    match step {
        Operation::Restage { change } => {
            *staged.lock() = Change { name: Some(*change), ids: Vec::new(), is_refresh: true };
        }
        Operation::Stage { change, staged: before, ids, .. } => {
            let hashes: Vec<_> = ids.iter().map(|id| ledger.hash(id)).collect();
            let mut staged = staged.lock();
            if *before == 0 {
                *staged = Change { name: Some(*change), ..Change::default() };
            }
            staged.ids.extend(&hashes);
            // A removal that a crash cut short leaves its failures, which no newcomer may inherit.
            let failing = ledger.failing()?;
            for (id, hash) in ids.iter().zip(hashes).filter(|(_, hash)| failing.contains(hash)) {
                gone.extend((!server.is_enrolled(id)?).then_some(hash));
            }
        }
        Operation::Remove { .. } | Operation::Enroll { existing: Existing::Replace, .. } => {
            let failing = ledger.failing()?;
            gone.extend(changed.iter().filter(|hash| failing.contains(hash)));
        }
        _ => {}
    }
    if gone.is_empty() { Ok(()) } else { ledger.unlock(&gone) }
}
