//! One request to a gallery server, from its admission to its reply.
//!
//! Each server admits and charges a request for itself. B then opens a link to A, so neither holds a
//! lock for a request that the other has refused. A decides when it runs: reads side by side, a
//! commit alone, and the steps of one change at a time.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_lite::future::block_on;
use veilmatch_base::{Channel, Nonce, Result, ensure};
use veilmatch_gallery::{Operation, Verdict};
use veilmatch_service::{Window, clock, wire};
use veilmatch_sharing::Side;

use super::gallery::Offer;
use super::policy::{authorise, charge};
use super::replies::Reply;
use super::telemetry::Event;
use super::{Call, Node, blocking, links};
use crate::api::Decision;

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
    if let (Some(loader), Operation::Identify { .. } | Operation::Deduplicate { .. }) =
        (&node.loader, operation)
    {
        // To wait for workers that are loading would hold up a commit, and all that is behind it.
        loader.check()?;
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
            let _held = Box::new((held, running));
            Prepared::Run(Run { name: run, peer, dealer, is_retry, _held })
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
    let uses_pool = matches!(operation, Operation::Identify { .. }) || operation.ends_change();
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
    event.ids.extend(gallery.staged.changed_by(&gallery.ledger, operation));

    let (frame, verdict) = block_on(gallery.server.run(incoming, run, peer, dealer));
    if charged {
        let answered_at = history.filter(|_| frame.is_ok() || verdict != Verdict::Withheld);
        let acquitted = presumed
            .filter(|it| verdict == Verdict::Match || verdict == Verdict::Withheld && it.is_new);
        gallery.ledger.conclude(request, answered_at, acquitted)?;
    }
    if uses_pool {
        gallery.used.notify_one();
    }
    let frame = frame?;
    // The step is made, and must not seem to have failed.
    let follow = |step| gallery.staged.follow(&gallery.ledger, &gallery.server, &step, &event.ids);
    if let Some(Err(error)) = step.map(follow) {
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
        let (body, time) = (body.clone(), Instant::now());
        gallery.replies.keep(Reply { request, content, run, body, time });
    }
    let outcome = match verdict {
        Verdict::Match => "match",
        Verdict::NoMatch => "no-match",
        Verdict::Withheld => "ok",
    };
    Ok((outcome, body))
}
