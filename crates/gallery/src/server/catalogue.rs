//! What a server works out from its catalogue, once for each state.

use std::sync::Arc;

use parking_lot::Mutex;
use veilmatch_base::codec::Digest;
use veilmatch_base::{Error, Result};
use veilmatch_sharing::Side;

use crate::layout::Layout;
use crate::messages::Facts;
use crate::operation::Known;
use crate::owners::Owners;
use crate::query::Reveal;
use crate::storage::{State, Store, check_agreement};

pub struct Catalogue {
    side: Side,
    store: Arc<dyn Store>,
    layout: Cached<Layout>,
    owners: Cached<Owners>,
}

/// What follows from the state with this history.
#[derive(Default)]
struct Cached<T>(Mutex<Option<(Digest, Arc<T>)>>);

impl Catalogue {
    pub fn new(side: Side, store: Arc<dyn Store>) -> Self {
        Self { side, store, layout: Cached::default(), owners: Cached::default() }
    }

    pub fn layout(&self, state: &State) -> Result<Arc<Layout>> {
        self.layout.at(state, || {
            let layout = Layout::new(self.store.runs()?)?;
            if layout.rows() as u64 != state.templates {
                let catalogue = format!("the catalogue of {}", self.side.party());
                return Err(Error::corrupt(catalogue, "it has lost track of templates"));
            }
            Ok(layout)
        })
    }

    /// The ids with several templates, where the answer depends on them.
    pub fn owners(&self, state: &State, reveal: Reveal) -> Result<Arc<Owners>> {
        if state.ids == state.templates || reveal == Reveal::Any {
            return Ok(Arc::default());
        }
        let layout = self.layout(state)?;
        self.owners.at(state, || {
            let (mut owners, mut known) = (Owners::default(), true);
            self.store.for_each_shared_id(&mut |slots| {
                let rows: Option<Vec<_>> = slots.iter().map(|&slot| layout.row_of(slot)).collect();
                known &= rows.map(|rows| owners.add(&rows)).is_some();
            })?;
            check_agreement(known && owners.merged() == state.templates - state.ids)?;
            Ok(owners.sorted())
        })
    }

    /// What the client lacks to name the rows of a search. It gets all ids, whoever matched: to ask
    /// for one would tell the servers the result.
    pub fn ids(&self, state: &State, known: Known) -> Result<Facts> {
        if known.history == state.history {
            return Ok(Facts::None);
        }
        Ok(Facts::Ids(self.layout(state)?.runs().to_vec(), self.store.ids_from(known.next_slot)?))
    }
}

impl<T> Cached<T> {
    fn at(&self, state: &State, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut cached = self.0.lock();
        cached.take_if(|(history, _)| *history != state.history);
        Ok(match &*cached {
            Some((_, value)) => value.clone(),
            None => cached.insert((state.history, Arc::new(make()?))).1.clone(),
        })
    }
}
