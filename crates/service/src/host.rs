//! What every server does alike: starts and stops, reads a body, and runs what blocks.

use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use veilmatch_base::{Error, ErrorKind, Result, err};

use crate::{Refusal, Site};

/// For a body to arrive, and a second more for each MiB of it.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves until SIGTERM or SIGINT and then awaits `drain`. Logs JSON to stderr.
pub fn run(
    site: Site,
    address: SocketAddr,
    started: impl FnOnce() -> Result<()>,
    drain: impl Future<Output = ()>,
) -> Result<()> {
    let system = |cause| err!(Storage, "cannot start: {cause}");
    let runtime = tokio::runtime::Runtime::new().map_err(system)?;
    log_to_stderr();
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate()).map_err(system)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(system)?;
        let socket = TcpListener::bind(address)
            .await
            .map_err(|cause| err!(InvalidConfig, "cannot listen on {address}: {cause}"))?;
        tokio::spawn(site.accept(socket));
        started()?;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drain.await;
        Ok(())
    });
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

fn log_to_stderr() {
    let logger = tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_target(false)
        .with_writer(std::io::stderr);
    // A program that has its own subscriber keeps it.
    logger.try_init().ok();
}

/// Runs work that computes or waits on a disk, away from the threads that serve the sockets. It
/// runs to its end even if the caller has gone.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let failed = |_| err!(Storage, "the server failed; its log has the cause");
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}

/// The same, once one of the `turns` is free. Work whose caller leaves is not cancelled, so it keeps
/// its turn: else a caller could pile up any amount by hanging up.
pub async fn in_turn<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let turn = turns.clone().acquire_owned().await;
    blocking(move || {
        let _turn = turn;
        work()
    })
    .await
}

/// The response that Prometheus reads.
pub fn metrics(registry: &Registry) -> Response {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).expect("a string takes it");
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, kind)], text).into_response()
}

/// Refuses every other path, with this `advice`, and every other method.
pub fn refuse_the_rest<S: Clone + Send + Sync + 'static>(
    router: Router<S>,
    advice: &'static str,
) -> Router<S> {
    let path =
        move || Refusal(StatusCode::NOT_FOUND, err!(Usage, "there is no such route{advice}"));
    let method =
        || Refusal(StatusCode::METHOD_NOT_ALLOWED, err!(Usage, "this route takes another method"));
    router.fallback(move || ready(path())).method_not_allowed_fallback(move || ready(method()))
}

/// The length that a request announces, by which it can be refused unread.
pub fn content_length(request: &Request) -> Result<usize, Refusal> {
    let len = request.headers().get(CONTENT_LENGTH).and_then(|len| len.to_str().ok()?.parse().ok());
    len.ok_or_else(|| malformed(StatusCode::LENGTH_REQUIRED, "give a Content-Length"))
}

pub async fn read_body(request: Request, len: usize) -> Result<Bytes, Refusal> {
    let body = axum::body::to_bytes(request.into_body(), len);
    tokio::time::timeout(BODY_TIMEOUT + Duration::from_secs(len as u64 >> 20), body)
        .await
        .map_err(|_| malformed(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?
        .map_err(|_| malformed(StatusCode::BAD_REQUEST, "the body was cut short"))
}

fn malformed(status: StatusCode, message: &str) -> Refusal {
    Refusal(status, Error::new(ErrorKind::Protocol, message))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use futures_lite::future::poll_once;

    use super::*;

    #[test]
    fn callers_who_hang_up_leave_no_more_work_than_there_are_turns() {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (turns, done) = (Arc::new(Semaphore::new(3)), Arc::new(AtomicUsize::new(0)));
        let barrier = Arc::new(parking_lot::Mutex::new(()));
        let closed = barrier.lock();
        for _ in 0..50 {
            let (barrier, done) = (barrier.clone(), done.clone());
            let work = move || Ok((drop(barrier.lock()), done.fetch_add(1, SeqCst)));
            assert!(runtime.block_on(poll_once(in_turn(&turns, work))).is_none());
        }
        drop(closed);
        drop(runtime.block_on(turns.acquire_many(3)));
        assert_eq!(done.load(SeqCst), 3);
    }
}
