//! The device's side: its key file, and its calls to a server here or elsewhere.

use std::path::Path;
use std::time::Duration;

use veilmatch_base::{Cost, Error, ErrorKind, Result, Usage, ensure, err, ids, interrupt};
use veilmatch_disk::{KeyFile, keyfile};
use veilmatch_login::{Carrier, Key, Realm};
use veilmatch_os::cpu_time;
use veilmatch_service::{Conversation, Endpoint};
use veilmatch_template::Entry;

use crate::Server;
use crate::descriptor::Descriptor;
use crate::routes::MESSAGES;

/// Room for a token whose every character needs escaping.
const MAX_REPLY_BYTES: usize = 32 << 10;
/// For how long a connection is used.
const FRESH: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const OWN_INVITATION_SECONDS: u64 = 600;

/// A way to a login server.
pub trait Reach: Sync {
    /// The server's spec and identity.
    fn realm(&self) -> &Realm;

    /// Carries the messages of one enrollment or login.
    fn carrier(&self) -> Box<Carrier<'_>>;

    /// Whether the server computes in the calling thread.
    fn is_embedded(&self) -> bool {
        false
    }
}

/// A server that is reached over TLS.
pub struct Remote {
    realm: Realm,
    endpoint: Endpoint,
}

/// How a login ended.
#[non_exhaustive]
pub struct Outcome {
    /// The server's JSON Web Token, if the probe matched.
    pub token: Option<String>,
    /// What the device spent.
    pub device: Cost,
    /// What the server spent, if it is embedded. Another keeps its clock to itself.
    pub server: Option<Cost>,
}

/// Enrolls `template` under a new key, with a code from [`Server::invite`].
///
/// The key is written to `path` before the server can store anything, and removed if that refuses.
pub fn enroll(
    server: &dyn Reach,
    id: &str,
    template: &[impl Entry],
    invitation: &str,
    path: Option<&Path>,
) -> Result<Key> {
    let id = &*ids::parse(id)?;
    path.map(keyfile::expect_vacant).transpose()?;
    let mut saved = None;
    let keep = |key: &Key| {
        path.map(|path| save_key(key, path)).transpose()?;
        saved = path;
        Ok(())
    };
    let outcome =
        Key::enroll(server.realm(), id, template, invitation, keep, &mut *server.carrier());
    outcome.map(|(key, _)| key).map_err(|error| match (saved, error.kind()) {
        (None, _) => error,
        (
            Some(path),
            kind @ (ErrorKind::Unavailable | ErrorKind::Storage | ErrorKind::Protocol),
        ) => {
            let kept = path.display();
            let advice = "the server may have stored the enrolment, so try a login with";
            Error::new(kind, format!("{error}; {advice} {kept}"))
        }
        (Some(path), _) => {
            std::fs::remove_file(path).ok();
            error
        }
    })
}

/// Enrolls for whoever holds the server itself, and so needs no code. With `replace` it may take the
/// place of another enrollment.
pub fn enroll_directly(
    server: &Server,
    id: &str,
    template: &[impl Entry],
    replace: bool,
    path: Option<&Path>,
) -> Result<Key> {
    // First, because an invitation voids any that the person has been sent.
    path.map(keyfile::expect_vacant).transpose()?;
    server.realm().check_template(template)?;
    enroll(server, id, template, &server.invite(id, replace, OWN_INVITATION_SECONDS)?, path)
}

/// Logs in with one probe. The token repeats `nonce`, unless that is empty.
pub fn login(key: &Key, server: &dyn Reach, probe: &[impl Entry], nonce: &str) -> Result<Outcome> {
    ensure!(
        key.realm().digest() == server.realm().digest(),
        Unauthenticated,
        "the key of \"{}\" is for another server",
        key.id()
    );
    let (mut carrier, mut spent) = (server.carrier(), Duration::ZERO);
    let login = key.login(probe, nonce, &mut |message| {
        let start = cpu_time();
        carrier(message).inspect(|_| spent += cpu_time() - start)
    })?;
    let Usage { sent, received, rounds, .. } = login.cost.online;
    let mut far = Cost::default();
    far.online.cpu_nanos = spent.as_nanos() as u64;
    (far.online.sent, far.online.received, far.online.rounds) = (received, sent, rounds);
    let server = server.is_embedded().then_some(far);
    Ok(Outcome { token: login.token, device: login.cost, server })
}

const KEY_FILE: KeyFile<Key> =
    KeyFile { kind: "a login key", version: |it| it.realm().spec().format_version() };

/// Writes a key to a new file that only its owner may read.
pub fn save_key(key: &Key, path: &Path) -> Result<()> {
    KEY_FILE.create(path, key)
}

/// The key in such a file.
pub fn open_key(path: &Path) -> Result<Key> {
    KEY_FILE.read(path)
}

impl Remote {
    /// The server that a `login.card` describes. Nothing is sent yet.
    pub fn open(card: &Path) -> Result<Self> {
        let Descriptor { address, certificate, realm } = Descriptor::read(card)?;
        let mut endpoint = Endpoint::pinned(None, "the login server".into(), address, certificate)?;
        endpoint.max_reply_bytes = MAX_REPLY_BYTES;
        Ok(Self { realm, endpoint })
    }

    /// Where it is.
    pub fn address(&self) -> String {
        self.endpoint.address.to_string()
    }
}

impl Reach for Remote {
    fn realm(&self) -> &Realm {
        &self.realm
    }

    /// It sends nothing twice, as a login that was cut short has been counted.
    fn carrier(&self) -> Box<Carrier<'_>> {
        let mut conversation = Conversation::new(self.endpoint.clone(), FRESH);
        Box::new(move |message| {
            interrupt::check()?;
            let late = || err!(Unavailable, "the login server does not reply");
            conversation.post(MESSAGES, message.to_vec(), REPLY_TIMEOUT)?.ok_or_else(late)
        })
    }
}

impl Reach for Server {
    fn realm(&self) -> &Realm {
        self.realm()
    }

    fn carrier(&self) -> Box<Carrier<'_>> {
        Box::new(|message| self.handle(message))
    }

    fn is_embedded(&self) -> bool {
        true
    }
}
