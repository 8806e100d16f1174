//! A server's store that can be made to give other shares, under checksums that fit them.

use std::sync::Arc;

use parking_lot::Mutex;
use veilmatch::parties::{Nonce, ServerStore, Setup, Side, Store};
use veilmatch::{Backend, Result};
use veilmatch_base::ids::Ids;
use veilmatch_gallery::{Change, CommitState, Reading, RecordFormat, Records, Run};

/// Changes all templates' words, which lie end to end.
pub type Forge = Box<dyn Fn(&mut [u64]) + Send>;
pub type Forgery = Arc<Mutex<Option<Forge>>>;

pub struct Forger {
    store: ServerStore,
    format: RecordFormat,
    width: usize,
    forgery: Forgery,
}

impl Forger {
    /// For a gallery under malicious security.
    pub fn new(setup: &Setup, side: Side, forgery: Forgery) -> Self {
        let store = ServerStore::in_memory(setup, side).unwrap();
        Self { store, format: RecordFormat::new(setup, side), width: setup.spec.dim() + 1, forgery }
    }
}

macro_rules! delegate {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $name(&self, $($argument: $type),*) -> $output { self.store.$name($($argument),*) })*
    };
}

impl Store for Forger {
    fn records(&self, runs: &[Run], reading: Reading) -> Result<Records> {
        let Some(forge) = &*self.forgery.lock() else { return self.store.records(runs, reading) };
        let (backend, [run]) = (Backend::best(), self.store.runs()?.try_into().expect("one batch"));
        let (stored, len) = (self.store.records(&[run], reading)?, run.len as usize);
        let (mut words, mut norms) = (vec![0; len * self.width], vec![0; len]);
        self.format.read(backend, &self.store, &stored, run, (&mut words, &mut norms))?;
        forge(&mut words);
        let mut forged = vec![0; len * self.format.record_bytes()];
        self.format.write(backend, run, &words, &norms, &mut forged);
        Ok(Records { extents: vec![(run.first_slot, forged.into())] })
    }

    delegate! {
        commit_state() -> Result<CommitState>;
        runs() -> Result<Vec<Run>>;
        ids_from(first_slot: u64) -> Result<Ids>;
        slots_of(ids: &[&str]) -> Result<Vec<Vec<u64>>>;
        for_each_shared_id(visit: &mut dyn FnMut(&[u64])) -> Result<()>;
        runs_at(slots: &[u64]) -> Result<Vec<Run>>;
        outcome(change: Nonce) -> Result<Option<u64>>;
        place_of(slot: u64) -> String;
        append(first_slot: u64, records: &[u8]) -> Result<()>;
        prepare(change: &Change, added_ids: &Ids) -> Result<()>;
        commit() -> Result<()>;
        tidy() -> Result<()>;
        is_tidy() -> Result<bool>;
        check() -> Result<()>;
    }
}
