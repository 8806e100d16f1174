//! A login server, whatever carries its messages.

use std::path::Path;
use std::time::Duration;

use veilmatch_base::ids::IdFault;
use veilmatch_base::{Nonce, Result, ensure};
use veilmatch_disk::files::fill_folder;
use veilmatch_disk::text;
use veilmatch_login::wire::{Request, Signed};
use veilmatch_login::{Pending, Realm, Verifier, wire};
use veilmatch_service::clock::now;
use veilmatch_service::{
    Address, AuditEntries, AuditEntry, AuditLog, CONFIG, IDENTITY, Identity, Window,
};
use veilmatch_template::Spec;

use crate::descriptor::{CARD, Descriptor};
use crate::sessions::Sessions;
use crate::settings::MAX_SECONDS;
use crate::store::{Presumed, Store};
use crate::token::TokenKey;
use crate::{Person, Settings, store};

const TOKEN_KEY: &str = "token.key";
const TOKEN_PUBLIC_KEY: &str = "token.pub";
const STORE: &str = "login.db";
const DEFAULT_ADDRESS: &str = "127.0.0.1:7410";

/// Keeps the encrypted templates, and decides logins. Threads and processes may share its folder,
/// but one object must get all the messages of a login.
pub struct Server {
    verifier: Verifier,
    store: Store,
    pub(crate) audit_log: AuditLog,
    sessions: Sessions<Waiting>,
    pub(crate) descriptor: Descriptor,
    pub(crate) settings: Settings,
    pub(crate) token_key: TokenKey,
}

/// A login whose challenge has been sent.
struct Waiting {
    pending: Pending,
    failure: Presumed,
    /// The application's nonce.
    note: String,
}

impl Server {
    /// Makes a server in a folder that is new or empty, or else in memory. Devices will reach it at
    /// `address`, which is on loopback by default.
    pub fn create(
        folder: Option<&Path>,
        spec: Spec,
        address: Option<&str>,
        settings: Settings,
    ) -> Result<Self> {
        settings.check()?;
        let address = Address::try_from(address.unwrap_or(DEFAULT_ADDRESS).to_owned())?;
        let (identity, certificate) = Identity::generate("login", &[address.host()])?;
        let (descriptor, private) =
            (Descriptor::new(address, spec, &certificate)?, TokenKey::generate()?);
        let token_key = TokenKey::parse(&private)?;
        let Some(folder) = folder else {
            let store = Store::create(None, descriptor.realm.digest())?;
            return Ok(Self::new(descriptor, settings, token_key, store, AuditLog::default()));
        };
        fill_folder(folder, || {
            let comment =
                "A Veilmatch login server. To serve other machines, set listen = \"IP:PORT\".";
            text::write_private(&folder.join(CONFIG), &text::to_toml(comment, &settings))?;
            text::write_private(&folder.join(IDENTITY), &identity)?;
            text::write_private(&folder.join(TOKEN_KEY), &private)?;
            text::write_public(&folder.join(TOKEN_PUBLIC_KEY), &token_key.public)?;
            Store::create(Some(folder.join(STORE)), descriptor.realm.digest())?;
            descriptor.write(&folder.join(CARD), certificate)
        })?;
        Self::open(folder)
    }

    /// Opens the server in a folder, whether or not it is being served.
    pub fn open(folder: &Path) -> Result<Self> {
        ensure!(
            folder.join(CARD).is_file(),
            InvalidConfig,
            "{} is not a login server's folder: it has no {CARD}",
            folder.display()
        );
        let descriptor = Descriptor::read(&folder.join(CARD))?;
        let (config, key) = (&folder.join(CONFIG), &folder.join(TOKEN_KEY));
        let settings: Settings = text::read_toml(config)?;
        settings.check().map_err(|cause| text::invalid(config, cause))?;
        let token_key =
            TokenKey::parse(&text::read(key)?).map_err(|cause| text::invalid(key, cause))?;
        let store = std::path::absolute(folder.join(STORE));
        let store = store.map_err(|cause| text::invalid(folder, cause))?;
        let store = Store::open(store, descriptor.realm.digest())?;
        Ok(Self::new(descriptor, settings, token_key, store, AuditLog::in_folder(folder)))
    }

    fn new(
        descriptor: Descriptor,
        settings: Settings,
        token_key: TokenKey,
        store: Store,
        audit_log: AuditLog,
    ) -> Self {
        let sessions = Sessions::new(Duration::from_secs(settings.challenge_seconds));
        let verifier = Verifier::new(descriptor.realm.clone());
        Self { verifier, store, audit_log, sessions, descriptor, settings, token_key }
    }

    /// Its spec and identity.
    pub fn realm(&self) -> &Realm {
        &self.descriptor.realm
    }

    /// The public key that checks its tokens, as PEM.
    pub fn token_key(&self) -> &str {
        &self.token_key.public
    }

    /// Does now what the first login would otherwise wait for.
    pub fn prepare(&self) -> Result<()> {
        self.verifier.prepare()
    }

    /// A secret code with which `id` can enroll once, within so many `seconds`. It voids any earlier
    /// one. Only with `replace` can that enrollment take the place of another.
    pub fn invite(&self, id: &str, replace: bool, seconds: u64) -> Result<String> {
        IdFault::check(id)?;
        ensure!(
            (1..=MAX_SECONDS).contains(&seconds),
            Usage,
            "an invitation lasts from 1 to {MAX_SECONDS} seconds"
        );
        let (code, now) = (hex::encode(Nonce::fresh().0), now());
        let invited = self.store.invite(id, &code, replace, now + seconds as i64, now);
        self.logged("invite", id, invited).map(|()| code)
    }

    /// Erases the record and any invitation of `id`. A login that is under way fails too.
    pub fn revoke(&self, id: &str) -> Result<()> {
        IdFault::check(id).and_then(|()| self.logged("revoke", id, self.store.revoke(id)))
    }

    /// Forgets the failures of `id`.
    pub fn unlock(&self, id: &str) -> Result<()> {
        IdFault::check(id).and_then(|()| self.logged("unlock", id, self.store.unlock(id)))
    }

    /// Everyone who is enrolled, in order of enrollment.
    pub fn people(&self) -> Result<Vec<Person>> {
        self.store.people(self.failures(), now())
    }

    /// Its audit log, from the time `since` on, in seconds since 1970. With an `id`, which need not be
    /// enrolled any more, only what is about that id. A server in memory keeps no log.
    pub fn audit(&self, id: Option<&str>, since: Option<f64>) -> Result<AuditEntries> {
        id.map(IdFault::check).transpose()?;
        self.audit_log.read(id.map(|id| self.store.hash(id)), since)
    }

    /// The reply to one message from a device, which may be anybody's.
    pub fn handle(&self, message: &[u8]) -> Result<Vec<u8>> {
        let content = match Request::parse(self.realm(), message)? {
            Request::Hello => self.sessions.issue().to_vec(),
            Request::Enroll(enrollment) => self.enroll(enrollment).map(|()| vec![])?,
            Request::Login(login) => self.challenge(login)?,
            Request::Answer(nonce, answer) => self.decide(nonce, answer)?.into_bytes(),
        };
        Ok(wire::reply(&content))
    }

    fn enroll(&self, enrollment: Signed) -> Result<()> {
        let wire::Head { nonce, id, note: code, .. } = enrollment.head;
        self.sessions.check(nonce)?;
        self.store.try_invitation(id, code, now())?;
        self.sessions.spend(nonce)?;
        let record = self.verifier.enroll(&enrollment);
        let stored = record.and_then(|record| self.store.enroll(id, code, &record, now()));
        stored.inspect_err(|error| self.refused("enroll", id, error))?;
        let id_hash = self.note("enroll", id, "ok");
        tracing::info!(id_hash, "enrolled");
        Ok(())
    }

    fn challenge(&self, login: Signed) -> Result<Vec<u8>> {
        let wire::Head { nonce, id, note, .. } = login.head;
        self.sessions.check(nonce)?;
        let record = self.store.record(id)?;
        let login = self.verifier.authenticate(login, record.as_ref());
        let (login, record) = login.zip(record.as_ref()).ok_or_else(store::unknown_key)?;
        self.sessions.spend(nonce)?;
        let failure = self.store.presume_failure(id, record, self.failures(), now());
        let failure = failure.inspect_err(|error| self.refused("challenge", id, error))?;
        let (challenge, pending) = self
            .verifier
            .challenge(login)
            .inspect_err(|error| self.refused("challenge", id, error))?;
        self.sessions.keep(nonce, Waiting { pending, failure, note: note.into() });
        let id_hash = self.note("challenge", id, "ok");
        tracing::info!(id_hash, "challenged");
        Ok(challenge)
    }

    /// The token, or nothing.
    fn decide(&self, nonce: &wire::Nonce, answer: &[u8]) -> Result<String> {
        let Waiting { pending, failure, note } = *self.sessions.take(nonce)?;
        // First, or a key that was revoked meanwhile would still learn whether its probe matched.
        self.store.expect_current(&failure)?;
        let (id, matched) = (&failure.id, self.verifier.decide(pending, answer)?);
        let id_hash = self.note("login", id, if matched { "match" } else { "no-match" });
        tracing::info!(id_hash, matched, "decided");
        if !matched {
            return Ok(String::new());
        }
        self.store.acquit(&failure)?;
        self.token_key.issue(&self.settings, id, &note, now())
    }

    fn failures(&self) -> Window {
        Window { limit: self.settings.max_failures, seconds: self.settings.failure_seconds }
    }

    fn logged(&self, operation: &str, id: &str, outcome: Result<()>) -> Result<()> {
        self.audit_log.action(operation, Some(self.store.hash(id)), None, outcome)
    }

    /// Logs a device's step, and returns the hash by which stderr may name its id.
    fn note(&self, operation: &str, id: &str, outcome: &str) -> String {
        let hash = self.store.hash(id);
        self.audit_log.note(AuditEntry::new(operation, outcome), &[hash]);
        hash.to_string()
    }

    fn refused(&self, operation: &str, id: &str, error: &veilmatch_base::Error) {
        let code = error.kind().code();
        let id_hash = self.note(operation, id, code);
        tracing::warn!(id_hash, code, "refused");
    }
}
