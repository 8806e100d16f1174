//! The provider: it certifies devices and terminals, and may garble circuits for them in advance.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use veilmatch_base::codec::{self, Digest};
use veilmatch_base::ids::{self, IdFault};
use veilmatch_base::wire::{WIRE_VERSION, strip_version};
use veilmatch_base::{Nonce, Result, Seed, bail, ensure};
use veilmatch_gate::circuit::Garbling;
use veilmatch_gate::messages::{Choices, Shown, is, read, write};
use veilmatch_gate::{DEFAULT_KEY_BITS, Dealing, Issuer, Pass, Protocol, Terms, proof};
use veilmatch_os::Process;
use veilmatch_store::files::fill_folder;
use veilmatch_template::{Metric, Spec};
use zeroize::Zeroizing;

use super::net::{self, Desk};
use super::office::{Apply, Ask, Office, Order, Redeem, Redeemed, Refresh, Refreshed};
use super::register::{Leave, Register};
use super::{Account, Invitation, Terminal};
use crate::audit::{AuditEntries, AuditEntry, AuditLog};
use crate::clock::now;
use crate::id_hash::IdKey;
use crate::keyfile;
use crate::tls::{self, Identity};

/// The circuits that a device may have in stock.
pub const MAX_PREPARED: usize = 32;

const KEY: &str = "provider.key";
const REGISTER: &str = "register.db";
const HOUR: i64 = 3600;
const MAX_OFFLINE_HOURS: i64 = 30 * 24;
const MAX_DAYS: f64 = 3660.0;
/// Any request but an application.
const SMALL_REQUEST_BYTES: usize = 8 << 10;

/// What a provider chooses once, beside the spec.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Who learns the score.
    pub protocol: Protocol,
    /// 2048 or 3072.
    pub key_bits: usize,
    /// `HOST:PORT`, where devices and terminals in other processes reach it.
    pub address: String,
    /// For how long a terminal that cannot reach it goes on, deaf to revocations.
    pub offline_hours: i64,
}

impl Default for Settings {
    fn default() -> Self {
        let (protocol, address) = (Protocol::default(), "127.0.0.1:7420".into());
        Self { protocol, key_bits: DEFAULT_KEY_BITS, address, offline_hours: 0 }
    }
}

/// A provider. Clones are the same one, and processes may share its folder.
#[derive(Clone)]
pub struct Provider(Arc<Inner>);

struct Inner {
    keys: Keys,
    register: Register,
    id_key: IdKey,
    audit_log: AuditLog,
    /// By the serial of their device. They are in memory only, so no restart or restore gives one twice.
    shelves: Mutex<HashMap<Nonce, Shelf>>,
    /// The invitations whose proofs are being checked. A false proof spends none.
    examining: Mutex<HashSet<Nonce>>,
}

#[derive(Serialize, Deserialize)]
struct Keys {
    issuer: Issuer,
    identity: Zeroizing<String>,
    office: Office,
}

impl keyfile::Contents for Keys {
    const KIND: &str = "a gate provider's key";

    fn version(&self) -> u32 {
        self.office.terms.spec().format_version()
    }
}

/// One device's circuits, by their tickets.
#[derive(Default)]
struct Shelf {
    offered: VecDeque<(Process, Nonce, Dealing)>,
    dealt: VecDeque<(Process, Nonce, Seed)>,
}

impl Provider {
    /// A new provider in a folder that is new or empty, or else in memory.
    pub fn create(folder: Option<&Path>, spec: Spec, settings: Settings) -> Result<Self> {
        let Settings { protocol, key_bits, address, offline_hours } = settings;
        ensure!(
            (0..=MAX_OFFLINE_HOURS).contains(&offline_hours),
            InvalidConfig,
            "offline_hours must be from 0 to {MAX_OFFLINE_HOURS}"
        );
        expect_lengths(&spec)?;
        let issuer = Issuer::new(spec, protocol, key_bits)?;
        let (identity, certificate) = Identity::generate("provider", &[])?;
        let (terms, offline_seconds) = (issuer.terms().clone(), offline_hours * HOUR);
        let office = Office {
            terms,
            address: address.try_into()?,
            certificate,
            offline_seconds,
            here: None,
        };
        let keys = Keys { issuer, identity, office };
        let register = match folder {
            None => Register::create(None)?,
            Some(folder) => fill_folder(folder, || {
                let register = Register::create(Some(absolute(folder, REGISTER)))?;
                keyfile::create(&folder.join(KEY), &keys).map(|()| register)
            })?,
        };
        Self::start(keys, register, folder)
    }

    /// The provider in this folder.
    pub fn open(folder: &Path) -> Result<Self> {
        let keys = keyfile::read(&folder.join(KEY))?;
        let register = Register::open(&absolute(folder, REGISTER))?;
        Self::start(keys, register, Some(folder))
    }

    fn start(keys: Keys, register: Register, folder: Option<&Path>) -> Result<Self> {
        Ok(Self(Arc::new(Inner {
            keys,
            id_key: register.id_key()?,
            register,
            audit_log: folder.map(AuditLog::in_folder).unwrap_or_default(),
            shelves: <_>::default(),
            examining: <_>::default(),
        })))
    }

    /// What its devices and terminals keep to.
    pub fn terms(&self) -> &Terms {
        self.0.keys.issuer.terms()
    }

    /// Allows one enrolment, whose credential lasts so many `days`, and writes the invitation to any `file`.
    /// With `replace`, that enrolment revokes the account's present credential.
    pub fn invite(
        &self,
        account: &str,
        days: f64,
        replace: bool,
        file: Option<&Path>,
    ) -> Result<Invitation> {
        let account = &*ids::parse(account)?;
        ensure!(
            days > 0.0 && days <= MAX_DAYS,
            Usage,
            "days must be above 0, and at most {MAX_DAYS}"
        );
        file.map(keyfile::expect_vacant).transpose()?;
        let (token, lifetime) = (Nonce::fresh(), (days * 24.0 * HOUR as f64).ceil() as i64);
        let leave = Leave { account: account.into(), replaces: replace, lifetime };
        self.logged("invite", account, self.0.register.invite(token, &leave, now()))?;
        let invitation = Invitation { office: self.office(), account: leave.account, token };
        file.map(|file| invitation.save(file)).transpose()?;
        Ok(invitation)
    }

    /// Certifies a new terminal, and writes its key to any `file`.
    pub fn issue_terminal(&self, name: &str, file: Option<&Path>) -> Result<Terminal> {
        IdFault::check(name)?;
        let (identity, _) = Identity::generate("terminal", &[])?;
        let holder = tls::holder(&Identity::parse(&identity)?.certificate);
        let issued = self.0.register.add_terminal(name, holder).and_then(|()| {
            Terminal::create(self.office(), name, identity, file)
                .inspect_err(|_| _ = self.0.register.remove_terminal(name))
        });
        self.0.audit_log.action("terminal-add", None, Some(format!("{name:?}")), issued)
    }

    /// Has terminals refuse the account's device from their next approach, and withdraws its invitations.
    pub fn revoke(&self, account: &str) -> Result<()> {
        self.logged("revoke", account, self.0.register.revoke(&ids::normalize(account)))
    }

    /// Gives a terminal no more passes. Devices refuse it once its last one has run out.
    pub fn revoke_terminal(&self, name: &str) -> Result<()> {
        let removed = self.0.register.remove_terminal(name);
        self.0.audit_log.action("terminal-revoke", None, Some(format!("{name:?}")), removed)
    }

    /// Who is enrolled and not revoked.
    pub fn accounts(&self) -> Result<Vec<Account>> {
        self.0.register.accounts()
    }

    /// The names of its terminals.
    pub fn terminals(&self) -> Result<Vec<String>> {
        self.0.register.terminals()
    }

    /// Its audit log, from the time `since` on, in seconds since 1970. With an `account`, which need
    /// not be enrolled any more, only what is about that one. A provider in memory keeps no log.
    pub fn audit(&self, account: Option<&str>, since: Option<f64>) -> Result<AuditEntries> {
        account.map(IdFault::check).transpose()?;
        self.0.audit_log.read(account.map(|account| self.0.id_key.hash(account)), since)
    }

    /// Serves until SIGTERM or SIGINT, at `IP:PORT`, or else on loopback at the port of its address.
    pub fn serve(&self, listen: Option<&str>) -> Result<()> {
        let Keys { identity, office, .. } = &self.0.keys;
        self.terminals()?;
        let loopback = format!("127.0.0.1:{}", office.address.port());
        net::serve(
            self.clone(),
            Identity::parse(identity)?.server_config()?,
            listen.unwrap_or(&loopback),
        )
    }

    fn logged(&self, operation: &str, account: &str, outcome: Result<()>) -> Result<()> {
        self.0.audit_log.action(operation, Some(self.0.id_key.hash(account)), None, outcome)
    }

    fn office(&self) -> Office {
        Office { here: Some(self.clone()), ..self.0.keys.office.clone() }
    }

    fn enroll(&self, caller: Digest, token: Nonce, request: &[u8]) -> Result<Vec<u8>> {
        let Inner { keys, register, examining, .. } = &*self.0;
        let (leave, Apply(application)) = (self.leave(token)?, read(request)?);
        ensure!(examining.lock().insert(token), Busy, "this invitation is being used just now");
        let examined = keys.issuer.examine(&leave.account, token, &application, 0);
        examining.lock().remove(&token);
        let mut credential = examined?;
        credential.expires = now() + leave.lifetime;
        register.enroll(token, &leave, &credential, caller, now())?;
        let id_hash = self.0.id_key.hash(&credential.account);
        self.0.audit_log.note(AuditEntry::new("enroll", "ok"), &[id_hash]);
        tracing::info!(%id_hash, "enrolled");
        Ok(write(&Shown(keys.issuer.sign(credential)), &[]))
    }

    fn leave(&self, token: Nonce) -> Result<Leave> {
        match self.0.register.leave(token, now())? {
            Some(leave) => Ok(leave),
            None => bail!(
                Unauthenticated,
                "the invitation is used, withdrawn or expired; ask for another"
            ),
        }
    }

    fn refresh(&self, caller: Digest, Refresh(known): Refresh) -> Result<Vec<u8>> {
        let (Inner { keys, register, .. }, now) = (&*self.0, now());
        register.expect_terminal(caller)?;
        let expires = now + keys.office.offline_seconds + Pass::LEEWAY;
        let pass = Pass { holder: caller, issued: now, expires };
        let revoked = Some(register.revoked(now)?).filter(|list| known != Some(list_name(list)));
        Ok(write(&Refreshed(keys.issuer.sign(pass), revoked), &[]))
    }

    fn garble(&self, caller: Digest, ticket: Nonce, request: &[u8]) -> Result<Vec<u8>> {
        let terms = self.terms();
        ensure!(
            terms.protocol() == Protocol::Garbled,
            Usage,
            "only protocol 3 has circuits to prepare"
        );
        let serial = self.0.register.serial(caller, now())?;
        if !is::<Choices>(request) {
            let (Order, (dealing, offer)) = (read(request)?, Dealing::start());
            self.shelf(serial, |shelf| put(&mut shelf.offered, ticket, dealing));
            return Ok(offer);
        }
        let Some(dealing) = self.shelf(serial, |shelf| take(&mut shelf.offered, ticket)) else {
            bail!(Protocol, "no circuit was offered under this ticket");
        };
        let seed = Seed::fresh();
        let garbled = dealing.finish(terms, &Garbling::new(terms, &seed)?, request)?;
        self.shelf(serial, |shelf| put(&mut shelf.dealt, ticket, seed));
        Ok(garbled)
    }

    fn shelf<T>(&self, serial: Nonce, work: impl FnOnce(&mut Shelf) -> T) -> T {
        let mut shelves = self.0.shelves.lock();
        let shelf = shelves.entry(serial).or_default();
        let value = work(shelf);
        if shelf.offered.is_empty() && shelf.dealt.is_empty() {
            shelves.remove(&serial);
        }
        value
    }
}

impl Desk for Provider {
    const PATIENCE: Duration = Duration::from_secs(120);
    const MAX_CONNECTIONS: usize = 512;

    fn limit(&self, _: Digest, conversation: Nonce, _: usize) -> Result<usize> {
        let invited = self.0.register.leave(conversation, now())?.is_some();
        Ok(if invited { proof::max_bytes(self.terms()) } else { SMALL_REQUEST_BYTES })
    }

    fn answer(&self, caller: Digest, conversation: Nonce, request: &[u8]) -> Result<Vec<u8>> {
        strip_version(request, WIRE_VERSION, "the device or terminal", "the provider")?;
        if is::<Apply>(request) {
            self.enroll(caller, conversation, request)
        } else if is::<Ask>(request) {
            let (Ask, _) = (read(request)?, self.leave(conversation)?);
            Ok(write(&Ask, &[]))
        } else if is::<Refresh>(request) {
            self.refresh(caller, read(request)?)
        } else if is::<Redeem>(request) {
            self.0.register.expect_terminal(caller)?;
            let Redeem { serial, ticket } = read(request)?;
            Ok(write(&Redeemed(self.shelf(serial, |shelf| take(&mut shelf.dealt, ticket))), &[]))
        } else {
            self.garble(caller, conversation, request)
        }
    }
}

/// A device chooses its own template, and the proof holds it to nothing but the spec's lengths.
fn expect_lengths(spec: &Spec) -> Result<()> {
    match spec.metric() {
        Metric::InnerProduct => ensure!(
            spec.max_norm().is_some(),
            InvalidSpec,
            "gate mode needs max_norm with this metric, or a device could enrol a long vector that \
             matches half of all probes; set it just above your embeddings' usual length"
        ),
        Metric::Euclidean | Metric::Mahalanobis => {
            // The two shortest vectors must not match at a right angle.
            let floor = spec.max_distance().unwrap_or(0.0) / std::f64::consts::SQRT_2;
            ensure!(
                spec.min_norm().is_some_and(|least| least > floor),
                InvalidSpec,
                "gate mode needs min_norm above {floor:?} with this max_distance, or a device \
                 could enrol a short vector that is near most probes; set it just below your \
                 embeddings' usual length, after whitening if the metric is mahalanobis"
            );
        }
        _ => {}
    }
    Ok(())
}

/// The hash by which a terminal says which revocations it has.
pub fn list_name(revoked: &[Nonce]) -> Digest {
    codec::digest("veilmatch gate revocations", &revoked)
}

/// The working directory may change while the provider lives.
fn absolute(folder: &Path, name: &str) -> std::path::PathBuf {
    std::path::absolute(folder).unwrap_or_else(|_| folder.into()).join(name)
}

fn put<T>(items: &mut VecDeque<(Process, Nonce, T)>, ticket: Nonce, item: T) {
    items.push_front((Process::current(), ticket, item));
    items.truncate(MAX_PREPARED);
}

/// Once, and never in a forked copy of the process.
fn take<T>(items: &mut VecDeque<(Process, Nonce, T)>, ticket: Nonce) -> Option<T> {
    let at = items.iter().position(|(process, name, _)| *name == ticket && process.is_current())?;
    items.remove(at).map(|(.., item)| item)
}
