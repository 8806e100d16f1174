//! A terminal with its key file, and what it has heard from the provider.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use veilmatch_base::{ErrorKind, Nonce, Result, Seed, bail};
use veilmatch_gate::messages::{self, read, write};
use veilmatch_gate::{Decision, Standing, Terms, Visit, Wire};
use veilmatch_store::files::At;
use zeroize::Zeroizing;

use super::Peer;
use super::net::Remote;
use super::office::{Office, Redeem, Redeemed, Refresh, Refreshed};
use super::provider::list_name;
use crate::clock::now;
use crate::endpoint::Endpoint;
use crate::keyfile;
use crate::tls::{self, Identity};

/// News that brings no revocation is stored this often.
const STORE_SECONDS: i64 = 300;

/// A terminal. Clones are the same one.
#[derive(Clone)]
pub struct Terminal(Arc<Inner>);

struct Inner {
    core: veilmatch_gate::Terminal,
    office: Office,
    name: String,
    identity: Identity,
    news: Mutex<Option<Arc<News>>>,
    /// One at a time, so that an older answer never takes the place of a newer.
    refreshing: Mutex<()>,
    /// Where the news is stored, if the terminal may work offline.
    news_file: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    office: Office,
    name: String,
    identity: Zeroizing<String>,
}

#[derive(Serialize, Deserialize)]
struct News {
    heard: i64,
    stored: i64,
    standing: Standing,
}

impl keyfile::Contents for Stored {
    const KIND: &str = "a gate terminal's key";

    fn version(&self) -> u32 {
        self.office.terms.spec().format_version()
    }
}

impl keyfile::Contents for News {
    const KIND: &str = "a gate terminal's news";

    fn version(&self) -> u32 {
        1
    }
}

impl Terminal {
    pub(super) fn create(
        office: Office,
        name: &str,
        identity: Zeroizing<String>,
        file: Option<&Path>,
    ) -> Result<Self> {
        let stored = Stored { office, name: name.into(), identity };
        file.map(|file| keyfile::create(file, &stored)).transpose()?;
        Self::start(stored, file)
    }

    /// The terminal whose key is in this file.
    pub fn open(file: &Path) -> Result<Self> {
        Self::start(keyfile::read(file)?, Some(file))
    }

    fn start(Stored { office, name, identity }: Stored, file: Option<&Path>) -> Result<Self> {
        let file = file.filter(|_| office.offline_seconds > 0);
        let news_file =
            file.map(|file| std::path::absolute(file.with_added_extension("news")).at(file));
        let news_file = news_file.transpose()?;
        // Without news it must reach the provider, which is the safe side.
        let news = news_file.as_ref().and_then(|file| keyfile::read(file).ok()).map(Arc::new);
        let (core, identity) =
            (veilmatch_gate::Terminal::new(office.terms.clone()), Identity::parse(&identity)?);
        let (news, refreshing) = (news.into(), Mutex::default());
        Ok(Self(Arc::new(Inner { core, office, name, identity, news, refreshing, news_file })))
    }

    /// What its provider calls it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its provider's.
    pub fn terms(&self) -> &Terms {
        self.0.core.terms()
    }

    /// Asks the provider for a pass and the revocations. False if it goes on with older ones.
    pub(super) fn refresh(&self, timeout: Duration) -> Result<bool> {
        let Inner { office, refreshing, news_file, .. } = &*self.0;
        let _turn = refreshing.lock();
        let news = self.0.news.lock().clone();
        let known = news.as_ref().map(|news| list_name(&news.standing.revoked));
        let (Refreshed(pass, changed), now) = match self.ask(write(&Refresh(known), &[]), timeout) {
            Ok(answer) => (read(&answer)?, now()),
            // Only the provider can say this. Anyone on the way can fail its authentication.
            Err(error) if error.kind() == ErrorKind::Forbidden => {
                news_file.as_ref().map(std::fs::remove_file);
                *self.0.news.lock() = None;
                bail!(Unauthenticated, "{error}");
            }
            Err(error) => {
                let recent =
                    |news: &Arc<News>| (0..office.offline_seconds).contains(&(now() - news.heard));
                return if news.as_ref().is_some_and(recent) { Ok(false) } else { Err(error) };
            }
        };
        let (revoked, stored) = match (changed, news) {
            (Some(revoked), _) => (revoked, 0),
            (None, Some(old)) => (old.standing.revoked.clone(), old.stored),
            (None, None) => bail!(Protocol, "the provider left out its revocations"),
        };
        let due = now - stored > STORE_SECONDS;
        let fresh = News {
            heard: now,
            stored: if due { now } else { stored },
            standing: Standing { pass, revoked },
        };
        if let Some(file) = news_file.as_ref().filter(|_| due) {
            keyfile::replace(file, &fresh)?;
        }
        *self.0.news.lock() = Some(fresh.into());
        Ok(true)
    }

    pub(super) fn wire(&self, peer: &Peer, timeout: Duration) -> Result<Box<dyn Wire>> {
        let identity = &self.0.identity;
        Ok(match peer {
            Peer::Here(device) => device.wire(tls::holder(&identity.certificate)),
            Peer::At(address) => {
                let mut endpoint =
                    Endpoint::unpinned(identity, "the device".into(), address.clone().try_into()?)?;
                endpoint.max_reply_bytes = messages::max_bytes(self.terms());
                Box::new(Remote::new(endpoint, Nonce::fresh(), timeout))
            }
        })
    }

    /// The provider is asked for a circuit's seed only within `patience`.
    pub(super) fn greet(&self, wire: Box<dyn Wire>, patience: Option<Duration>) -> Result<Visit> {
        let redeem = |serial, ticket| -> Option<Seed> {
            let answer = self.ask(write(&Redeem { serial, ticket }, &[]), patience?).ok()?;
            read::<Redeemed>(&Zeroizing::new(answer)).ok()?.0
        };
        self.0.core.greet(wire, &self.news()?.standing, now(), redeem)
    }

    pub(super) fn decide(&self, visit: Visit, probe: &[i32]) -> Result<Decision> {
        self.0.core.decide(visit, probe, &self.news()?.standing, now())
    }

    fn news(&self) -> Result<Arc<News>> {
        match self.0.news.lock().clone() {
            Some(news) => Ok(news),
            None => bail!(Unauthenticated, "the provider has revoked this terminal"),
        }
    }

    fn ask(&self, request: Vec<u8>, timeout: Duration) -> Result<Vec<u8>> {
        self.0.office.wire(&self.0.identity, Nonce::fresh(), timeout)?.call(request)
    }
}
