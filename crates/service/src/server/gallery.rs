//! A gallery server as a service: takes a request from its admission to its reply.
//!
//! Each server admits and charges a request for itself. B then opens a link to A, so neither holds a
//! lock for a request that the other has refused. A decides when it runs: reads side by side, a
//! commit alone, and the steps of one change at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_lite::future::block_on;
use tokio::sync::{Mutex, Notify, RwLock, Semaphore, oneshot};
use veilmatch_base::codec::Digest;
use veilmatch_base::{Channel, Error, Nonce, Result, ensure};
use veilmatch_gallery::{Incoming, Network, Operation, Server, ServerKey, Verdict};
use veilmatch_sharing::envelope::SealKey;
use veilmatch_sharing::{Setup, Side};
use veilmatch_store::Database;

use super::challenges::Challenges;
use super::lease::Lease;
use super::links::{self, Meeting};
use super::people::{self, Staged};
use super::policy::{authorise, charge};
use super::replies::{Replies, Reply};
use super::telemetry::Event;
use super::{Caller, Node, blocking};
use crate::admission::Admitted;
use crate::api::Decision;
use crate::clock::{self, Window};
use crate::cluster::Cluster;
use crate::config::{Config, LEDGER, SEAL_KEY};
use crate::deployment::Card;
use crate::ledger::Ledger;
use crate::{text, wire};

pub struct GalleryService {
    pub side: Side,
    pub setup: Setup,
    pub server: Server,
    pub ledger: Ledger,
    pub seal_key: SealKey,
    pub challenges: Challenges,
    pub staged: Staged,
    pub from_b: Meeting<Offer>,
    /// Rung when the stock may have run down.
    pub used: Notify,
    database_address: Option<String>,
    replies: Replies,
    lease: Lease,
    changing: Arc<Mutex<()>>,
    state: Arc<RwLock<()>>,
    running: Arc<Semaphore>,
}

/// Server B's link for a request, which waits for A to name the run.
pub struct Offer {
    pub channel: Channel,
    pub earlier_run: Option<Nonce>,
    pub run: oneshot::Sender<Nonce>,
}

/// A request that has been read.
pub struct Call {
    pub caller: Caller,
    pub request: Nonce,
    /// The hash of the caller and the body.
    pub content: Digest,
    pub incoming: Incoming,
    /// What a sealed probe answers. Its reply is a JSON decision, and any other a frame.
    pub challenge: Option<Nonce>,
    /// Its place among the admitted requests, held for as long as it runs.
    pub admitted: Admitted,
    /// When it came, for the ledger.
    pub time: i64,
}

impl GalleryService {
    pub fn new(
        config: &Config,
        card: &Card,
        setup: Setup,
        side: Side,
        key: ServerKey,
        cluster: Option<Cluster>,
    ) -> Result<Self> {
        let seal_key = SealKey::parse(&text::read(&config.file(SEAL_KEY))?)?;
        ensure!(
            card.seal_key == Some(seal_key.public()),
            InvalidConfig,
            "{SEAL_KEY} is not the one on this server's card"
        );
        let home = config.home(&setup)?;
        let database_address = home.database.as_ref().map(Database::address).transpose()?;
        let store = Box::new(home.open()?);
        let mut server = Server::new(side, setup.clone(), key, store);
        if let Some(cluster) = cluster {
            server = server.with_workers(Box::new(cluster))?;
        }
        Ok(Self {
            server: server.with_max_stock(config.max_stock.max(config.stock)).with_network(
                Network {
                    latency: Duration::from_millis(config.link_latency_ms),
                    bits_per_second: config.link_mbit as f64 * 1e6,
                },
            ),
            side,
            setup,
            database_address,
            ledger: Ledger::open(&config.file(LEDGER))?,
            seal_key,
            challenges: Challenges::new(Duration::from_secs(config.challenge_seconds)),
            staged: Staged::default(),
            from_b: Meeting::new(),
            used: Notify::new(),
            replies: Replies::default(),
            lease: Lease::new(Duration::from_secs(config.lease_seconds)),
            changing: Arc::default(),
            state: Arc::default(),
            running: Arc::new(Semaphore::new(config.max_running as usize)),
        })
    }

    /// The error as a caller may see it. Where this server's shares lie is its operator's business.
    pub fn discreet(&self, error: Error) -> Error {
        let Some(address) = &self.database_address else { return error };
        Error::new(error.kind(), error.to_string().replace(&format!(" at {address}"), ""))
    }

    /// Keeps commits out for as long as the result lives.
    pub async fn reading(&self) -> impl Send + use<> {
        self.state.clone().read_owned().await
    }

    /// Waits until the operation may run, which it may for as long as the result lives.
    async fn turn(&self, operation: &Operation) -> impl Send + use<> {
        // Filling the stock takes its turn too: it drops what the peer does not hold yet.
        let in_turn =
            operation.change().is_some() || matches!(operation, Operation::Prepare { .. });
        let changing = if in_turn { Some(self.changing.clone().lock_owned().await) } else { None };
        let state: Box<dyn Send> = match operation.ends_change() {
            true => Box::new(self.state.clone().write_owned().await),
            false => Box::new(self.reading().await),
        };
        (changing, state, self.running.clone().acquire_owned().await)
    }
}

/// Answers a call, with the reply that it had before if both servers still have that.
pub async fn handle(node: &Arc<Node>, call: Call) -> Result<Bytes> {
    // Its entry in the audit log is made when it is dropped, however far the call got.
    let mut event = Event::of(node.clone(), &call);
    match prepare(node, &call).await.inspect_err(|error| event.failed(error))? {
        Prepared::Replay(body) => {
            event.ended("repeated");
            Ok(body)
        }
        Prepared::Run(run) => {
            let node = node.clone();
            let work = move || {
                let (outcome, body) = execute(&node, call, run, &mut event)
                    .inspect_err(|error| event.failed(error))?;
                event.ended(outcome);
                Ok(body)
            };
            blocking(work).await
        }
    }
}

enum Prepared {
    Replay(Bytes),
    Run(Run),
}

struct Run {
    name: Nonce,
    peer: Channel,
    dealer: Channel,
    is_retry: bool,
    _held: Box<dyn Send>,
}

/// All that comes before a call runs. If its caller leaves meanwhile, it never does.
async fn prepare(node: &Arc<Node>, call: &Call) -> Result<Prepared> {
    let (gallery, operation, request) = (node.gallery()?, call.incoming.operation(), call.request);
    authorise(node, &call.caller, operation)?;
    if let (Some(tended), Operation::Identify { .. } | Operation::Deduplicate { .. }) =
        (&node.tended, operation)
    {
        // To wait for workers that are loading would hold up a commit, and all that is behind it.
        tended.check()?;
    }
    let (running, earlier) = gallery.replies.start(request, call.content)?;
    let is_retry = charge(node, call).await?;
    let earlier_run = earlier.as_ref().map(|reply| reply.run);

    let (run, peer, held): (_, _, Box<dyn Send>) = match gallery.side {
        Side::A => {
            let absent = "server B did not get this request, or cannot reach server A";
            let Offer { channel, earlier_run: theirs, run: decision } =
                gallery.from_b.take(request, absent).await?;
            let (run, held): (_, Box<dyn Send>) =
                match earlier_run.filter(|_| earlier_run == theirs) {
                    Some(run) => (run, Box::new(())),
                    None => (
                        Nonce::fresh(),
                        Box::new((gallery.lease.enter(operation)?, gallery.turn(operation).await)),
                    ),
                };
            ensure!(decision.send(run).is_ok(), Unavailable, "server B gave up on this request");
            (run, channel, held)
        }
        Side::B => {
            let (channel, run) = links::open_to_leader(node, request, earlier_run).await?;
            match earlier_run == Some(run) {
                true => (run, channel, Box::new(())),
                false => (run, channel, Box::new(gallery.turn(operation).await)),
            }
        }
    };
    Ok(match earlier.filter(|reply| reply.run == run) {
        Some(reply) => Prepared::Replay(reply.body),
        None => {
            let dealer = links::open_to_dealer(node.clone(), run, &peer);
            Prepared::Run(Run {
                name: run,
                peer,
                dealer,
                is_retry,
                _held: Box::new((held, running)),
            })
        }
    })
}

/// Runs the protocol. Returns a word for the audit log, and the reply.
fn execute(node: &Node, call: Call, run: Run, event: &mut Event) -> Result<(&'static str, Bytes)> {
    let Run { name: run, peer, dealer, is_retry, _held } = run;
    let (gallery, Call { request, content, incoming, challenge, admitted: _admitted, .. }) =
        (node.gallery()?, call);
    let operation = incoming.operation();
    let charged = operation.probes() > 0;
    let history = charged.then(|| gallery.server.state()).transpose()?.map(|state| state.history);
    if let Some(history) = history.filter(|_| is_retry) {
        gallery.ledger.check_rerun(request, history)?;
    }
    let uses_stock = matches!(operation, Operation::Identify { .. }) || operation.ends_change();
    // Where a second run does no harm and answers as well, replies would only crowd out the rest.
    let keep = !matches!(
        operation,
        Operation::Summary
            | Operation::Begin { .. }
            | Operation::Ids(_)
            | Operation::Contains(_)
            | Operation::Recover { .. }
    );
    let failures = Window { limit: node.config.max_failures, seconds: node.config.failure_seconds };
    let presumed = match operation {
        Operation::Verify { id } => {
            Some(gallery.ledger.presume_failure(request, id, failures, clock::now())?)
        }
        _ => None,
    };
    let step = operation.change().map(|_| operation.clone());
    // Only now, or any client could fill the log by naming ids in a change that it may not make.
    event.ids.extend(people::changed_by(gallery, operation));

    let (frame, verdict) = block_on(gallery.server.run(incoming, run, peer, dealer));
    if charged {
        let answered_at = history.filter(|_| frame.is_ok() || verdict != Verdict::Withheld);
        let acquitted = presumed
            .filter(|it| verdict == Verdict::Match || verdict == Verdict::Withheld && it.is_new);
        gallery.ledger.conclude(request, answered_at, acquitted)?;
    }
    if uses_stock {
        gallery.used.notify_one();
    }
    let frame = frame?;
    // The step is made, and must not seem to have failed.
    if let Some(Err(error)) = step.map(|step| people::follow(gallery, &step, &event.ids)) {
        tracing::error!(%error, "cannot end a lockout");
    }
    let body: Bytes = match challenge.is_some() {
        true => {
            let decision = Decision { r#match: verdict == Verdict::Match };
            // Of one length, or TLS would show the network which it is.
            format!("{:15}", serde_json::to_string(&decision).expect("it encodes")).into()
        }
        false => wire::encode(&frame),
    };
    if keep {
        gallery.replies.keep(Reply {
            request,
            content,
            run,
            body: body.clone(),
            time: Instant::now(),
        });
    }
    let outcome = match verdict {
        Verdict::Match => "match",
        Verdict::NoMatch => "no-match",
        Verdict::Withheld => "ok",
    };
    Ok((outcome, body))
}
