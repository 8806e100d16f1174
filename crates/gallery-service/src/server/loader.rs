//! A sharded party's background work: having its workers load the gallery before a search needs it,
//! and drop what has left it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;
use veilmatch_base::codec::Digest;
use veilmatch_base::{Result, ensure, err};
use veilmatch_gallery::record_bytes;

use super::Node;
use super::gallery::GalleryService;
use crate::cluster::{Cluster, WorkerList};

const INTERVAL: Duration = Duration::from_millis(250);

/// A party's cluster, and what its workers were last told to hold.
pub struct Loader {
    pub cluster: Cluster,
    /// With the history of the gallery, which the dealer does not follow.
    loaded: Mutex<Result<(WorkerList, Option<Digest>)>>,
}

impl Loader {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, loaded: Mutex::new(Err(err!(Unavailable, "it is starting"))) }
    }

    /// Fails unless all workers are up and have loaded their parts.
    pub fn check(&self) -> Result<()> {
        let (workers, (loaded, _)) = (self.cluster.workers()?, self.loaded.lock().clone()?);
        ensure!(workers == loaded, Unavailable, "its workers are loading their records");
        Ok(())
    }

    async fn round(&self, node: &Arc<Node>) -> Result<(WorkerList, Option<Digest>)> {
        let (workers, before) = (self.cluster.workers()?, self.loaded.lock().clone().ok());
        let held = self.cluster.held(&workers).await?;
        node.telemetry.worker_bytes.set(held as i64);
        let known = before.filter(|(loaded, _)| *loaded == workers).map(|(_, history)| history);
        let (history, bytes) = match node.gallery() {
            Err(_) => (None, Vec::new()),
            Ok(gallery) => {
                let reading = gallery.reading().await;
                let load = move |GalleryService { server, setup, .. }: &GalleryService| {
                    let state = server.state()?;
                    let (history, due) =
                        (Some(state.history), state.templates * record_bytes(&setup.spec) as u64);
                    // A unique enrollment's searches load what it has staged, which it may abandon.
                    let stale = known != Some(history) || held != due && server.is_tidy()?;
                    Ok((history, if stale { server.load_workers(reading)? } else { Vec::new() }))
                };
                node.with_gallery(load).await?
            }
        };
        if known.is_none() {
            for (worker, (address, pid)) in workers.places().enumerate() {
                let (of, bytes) = (workers.len(), bytes.get(worker));
                tracing::info!(worker, of, %address, pid, bytes, "worker ready");
            }
        }
        Ok((workers, history))
    }

    /// Removals go on while searches cannot, so the workers that remain must still follow them.
    async fn prune(&self, node: &Arc<Node>) -> Result<()> {
        let reading = node.gallery()?.reading().await;
        let runs = node.with_gallery(|gallery| gallery.server.runs()).await?;
        drop(reading);
        node.telemetry.worker_bytes.set(self.cluster.keep(&runs).await as i64);
        Ok(())
    }
}

pub fn start(node: &Arc<Node>) {
    if let Some(loader) = &node.loader {
        loader.cluster.enter();
        tokio::spawn(run(node.clone()));
    }
}

async fn run(node: Arc<Node>) {
    let Some(loader) = &node.loader else { return };
    while !node.is_stopping() {
        let outcome = loader.round(&node).await;
        let before = std::mem::replace(&mut *loader.loaded.lock(), outcome.clone());
        if let Err(error) = outcome {
            if before.err().as_ref() != Some(&error) {
                tracing::warn!(%error, "workers not ready");
            }
            loader.prune(&node).await.ok();
        }
        sleep(INTERVAL).await;
    }
}
