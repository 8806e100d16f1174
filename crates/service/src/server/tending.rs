//! A sharded party's background work: having its workers load the gallery before a search needs it,
//! and drop what has left it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;
use veilmatch_base::codec::Digest;
use veilmatch_base::{Error, ErrorKind, Result, ensure};
use veilmatch_gallery::record_bytes;

use super::gallery::GalleryService;
use super::{Node, blocking};
use crate::cluster::{Cluster, Roster};

const INTERVAL: Duration = Duration::from_millis(250);

/// A party's cluster, and what its workers were last told to hold.
pub struct Tended {
    pub cluster: Cluster,
    /// With the history of the gallery, which the dealer does not follow.
    loaded: Mutex<Result<(Roster, Option<Digest>)>>,
}

impl Tended {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            loaded: Mutex::new(Err(Error::new(ErrorKind::Unavailable, "it is starting"))),
        }
    }

    /// Fails unless all workers are up and have loaded their parts.
    pub fn check(&self) -> Result<()> {
        let (roster, (loaded, _)) = (self.cluster.roster()?, self.loaded.lock().clone()?);
        ensure!(roster == loaded, Unavailable, "its workers are loading their records");
        Ok(())
    }

    async fn round(&self, node: &Arc<Node>) -> Result<(Roster, Option<Digest>)> {
        let (roster, before) = (self.cluster.roster()?, self.loaded.lock().clone().ok());
        let held = self.cluster.held(&roster).await?;
        node.telemetry.worker_bytes.set(held as i64);
        let known = before.filter(|(loaded, _)| *loaded == roster).map(|(_, history)| history);
        let (history, bytes) = match node.gallery() {
            Err(_) => (None, Vec::new()),
            Ok(gallery) => {
                let (reading, node) = (gallery.reading().await, node.clone());
                let tend = move || {
                    let GalleryService { server, setup, .. } = node.gallery()?;
                    let state = server.state()?;
                    let (history, due) =
                        (Some(state.history), state.templates * record_bytes(&setup.spec) as u64);
                    // A unique enrolment's searches load what it has staged, which it may abandon.
                    let stale = known != Some(history) || held != due && server.is_tidy()?;
                    Ok((history, if stale { server.load_workers(reading)? } else { Vec::new() }))
                };
                blocking(tend).await?
            }
        };
        if known.is_none() {
            for (worker, (address, pid)) in roster.places().enumerate() {
                let (of, bytes) = (roster.len(), bytes.get(worker));
                tracing::info!(worker, of, %address, pid, bytes, "worker ready");
            }
        }
        Ok((roster, history))
    }

    /// Removals go on while searches cannot, so the workers that remain must still follow them.
    async fn prune(&self, node: &Arc<Node>) -> Result<()> {
        let (reading, own) = (node.gallery()?.reading().await, node.clone());
        let runs = blocking(move || own.gallery()?.server.runs()).await?;
        drop(reading);
        node.telemetry.worker_bytes.set(self.cluster.keep(&runs).await as i64);
        Ok(())
    }
}

pub fn start(node: &Arc<Node>) {
    if let Some(tended) = &node.tended {
        tended.cluster.enter();
        tokio::spawn(tend(node.clone()));
    }
}

async fn tend(node: Arc<Node>) {
    let Some(tended) = &node.tended else { return };
    while !node.is_stopping() {
        let outcome = tended.round(&node).await;
        let before = std::mem::replace(&mut *tended.loaded.lock(), outcome.clone());
        if let Err(error) = outcome {
            if before.err().as_ref() != Some(&error) {
                tracing::warn!(%error, "workers not ready");
            }
            tended.prune(&node).await.ok();
        }
        sleep(INTERVAL).await;
    }
}
