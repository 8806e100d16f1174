//! Metrics, the log and the audit log. None of them is ever given a share or a key.

use std::sync::Arc;
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use veilmatch_base::{Error, ErrorKind, Nonce, Result};
use veilmatch_gallery::Operation;

use super::gallery::Call;
use super::{Caller, Node};
use crate::audit::{AuditEntry, AuditLog};
use crate::config::Config;
use crate::id_hash::IdHash;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Telemetry {
    pub registry: Registry,
    operations: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    pub responses: Family<[(&'static str, u16); 1], Counter>,
    pub ready: Gauge,
    pub in_flight: Gauge,
    pub workers: Gauge,
    pub worker_bytes: Gauge,
    /// Server A alone sets these.
    pub prepared: Gauge,
    pub version: Gauge,
    audit_log: AuditLog,
}

impl Telemetry {
    pub fn new(config: &Config) -> Result<Self> {
        let mut own = Self {
            registry: Registry::with_prefix("veilmatch"),
            operations: Family::default(),
            seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 2.0, 16))
            }),
            responses: Family::default(),
            ready: Gauge::default(),
            in_flight: Gauge::default(),
            workers: Gauge::default(),
            worker_bytes: Gauge::default(),
            prepared: Gauge::default(),
            version: Gauge::default(),
            audit_log: AuditLog::in_folder(&config.folder),
        };
        config.role.side().map(|_| own.audit_log.check()).transpose()?;
        let registry = &mut own.registry;
        registry.register("operations", "Operations, by outcome", own.operations.clone());
        registry.register(
            "operation_seconds",
            "Their wall time, waiting included",
            own.seconds.clone(),
        );
        registry.register("http_responses", "Responses, by status", own.responses.clone());
        registry.register("ready", "Whether the party can answer", own.ready.clone());
        registry.register("in_flight", "Requests that run or wait", own.in_flight.clone());
        if config.ray_address.is_some() {
            registry.register("workers", "Workers, or 0 while any is missing", own.workers.clone());
            registry.register("worker_bytes", "Records that they hold", own.worker_bytes.clone());
        }
        if config.role == crate::Role::ServerA {
            registry.register("prepared_searches", "Searches in stock", own.prepared.clone());
            registry.register(
                "gallery_version",
                "Changes made to the gallery",
                own.version.clone(),
            );
        }
        Ok(own)
    }
}

/// One operation, which is counted and audited when this is dropped.
pub struct Event {
    node: Arc<Node>,
    start: Instant,
    operation: &'static str,
    /// None for server A's own upkeep, which is not audited.
    client: Option<String>,
    request: Option<Nonce>,
    count: Option<u64>,
    /// Whom it is about.
    pub ids: Vec<IdHash>,
    outcome: &'static str,
}

impl Event {
    pub fn new(
        node: Arc<Node>,
        caller: &Caller,
        operation: &'static str,
        id: Option<&str>,
    ) -> Self {
        let client = caller.client().map(|client| client.name.clone());
        let ids = node.gallery().ok().zip(id).map(|(gallery, id)| gallery.ledger.hash(id));
        Self {
            node,
            start: Instant::now(),
            operation,
            client,
            request: None,
            count: None,
            ids: Vec::from_iter(ids),
            outcome: "abandoned",
        }
    }

    pub fn of(node: Arc<Node>, call: &Call) -> Self {
        let (operation, count, id) = match call.incoming.operation() {
            Operation::Summary => ("summary", None, None),
            Operation::Check => ("check", None, None),
            Operation::Ids(_) => ("list", None, None),
            Operation::Contains(ids) => ("contains", Some(ids.len() as u64), None),
            Operation::Prepare { queries, .. } => ("prepare", Some(*queries), None),
            Operation::Identify { probes, query, .. } => {
                let name = ["identify", "identify-any", "identify-count", "identify-best"]
                    [query.reveal as usize];
                (name, Some((*probes).into()), None)
            }
            Operation::Deduplicate { ids, .. } => ("screen", Some(ids.len() as u64), None),
            Operation::Verify { id } if call.challenge.is_some() => {
                ("verify-sealed", Some(1), Some(id.as_str()))
            }
            Operation::Verify { id } => ("verify", Some(1), Some(id.as_str())),
            Operation::Begin { .. } => ("begin", None, None),
            Operation::Stage { ids, trusted, .. } => {
                (if *trusted { "stage-trusted" } else { "stage" }, Some(ids.len() as u64), None)
            }
            Operation::Restage { .. } => ("stage-refresh", None, None),
            Operation::Enroll { change, staged, .. }
                if node.gallery().is_ok_and(|gallery| gallery.staged.is_refresh(*change)) =>
            {
                ("refresh", Some(*staged), None)
            }
            Operation::Enroll { staged, .. } => ("enroll", Some(*staged), None),
            Operation::Remove { ids, .. } => ("remove", Some(ids.len() as u64), None),
            Operation::Recover { .. } => ("settle", None, None),
            Operation::Amend { .. } => ("bound", None, None),
            Operation::TestNorms { .. } => ("test-norms", None, None),
        };
        let mut event = Self::new(node, &call.caller, operation, id);
        (event.request, event.count) = (Some(call.request), count);
        event
    }

    pub fn ended(&mut self, outcome: &'static str) {
        self.outcome = outcome;
    }

    pub fn failed(&mut self, error: &Error) {
        self.outcome = error.kind().code();
        // The other errors are the caller's to act on, and may name an id.
        if self.client.is_some()
            && matches!(
                error.kind(),
                ErrorKind::Corrupt | ErrorKind::Storage | ErrorKind::OutOfSync
            )
        {
            tracing::error!(operation = self.operation, %error, "an operation failed");
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let (telemetry, operation) = (&self.node.telemetry, self.operation);
        // Anyone may read the metrics, so they do not say how a verification ended.
        let counted = if self.outcome.ends_with("match") { "ok" } else { self.outcome };
        telemetry.operations.get_or_create(&[("operation", operation), ("outcome", counted)]).inc();
        telemetry
            .seconds
            .get_or_create(&[("operation", operation)])
            .observe(self.start.elapsed().as_secs_f64());

        if let client @ Some(_) = self.client.take() {
            let (request, count) = (self.request.map(|it| hex::encode(it.0)), self.count);
            let entry =
                AuditEntry { client, request, count, ..AuditEntry::new(operation, self.outcome) };
            telemetry.audit_log.note(entry, &self.ids);
        }
    }
}
