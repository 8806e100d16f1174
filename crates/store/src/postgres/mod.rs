//! A server's catalogue and shares in PostgreSQL: its sessions, and who may write.
//!
//! The writer has one session, which holds an advisory lock, and reads the catalogue there too. If
//! that session fails during a commit, the next one gets the lock only once the old has ended. So a
//! commit of unknown outcome has been made or dropped before anything is decided from the catalogue.

mod connection;
mod database;
mod schema;
mod scrub;
mod shares;
mod tables;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use veilmatch_base::{Error, ErrorKind, Nonce, Result, ensure, err};
use veilmatch_gallery::{CommitState, Records, Run, record_bytes};
use veilmatch_sharing::{Setup, Side};

use self::connection::{Connection, Endpoint};
pub use self::database::Database;
use self::database::Target;
use crate::tables::{Note, Owner, Tables};
use crate::transfer::Contents;

/// The sessions that read records, each opened when the others are busy.
const READERS: usize = 4;
const WRITER_LOCK: i64 = i64::from_be_bytes(*b"VEILMTCH");
/// Between two tries for the lock, or for a database that is restarting.
const PAUSE: Duration = Duration::from_millis(50);
/// How many times the usual wait a statement gets that drops or rewrites whole tables.
const PATIENCE: u32 = 360;

/// Every statement has an index to go by, which a plan made while its table was small would pass
/// over. The keepalives free the lock of a writer whose machine has gone. `synchronous_commit` is set
/// even where it is on, or it would follow a reload of the database's settings.
const SETTINGS: &str = "
    SET search_path = veilmatch;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off;
    SET max_parallel_workers_per_gather = 0;
    SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
    SET tcp_user_timeout = 30000;
    SELECT set_config('synchronous_commit',
        replace(current_setting('synchronous_commit'), 'off', 'on'), false);
";
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ";

type Session = Mutex<Option<Connection>>;

pub struct Postgres {
    endpoint: Arc<Endpoint>,
    owner: Owner,
    record_bytes: usize,
    writer: Option<Writer>,
    readers: [Session; READERS],
    turn: AtomicUsize,
    /// The earliest time for the next rewrite of the ids.
    next_scrub: Mutex<Instant>,
}

struct Writer {
    session: Session,
    /// Tells this process from any other that writes, or has written.
    name: Nonce,
    /// Whether the database has that name on record, and so must still have it after a break.
    has_taken_over: AtomicBool,
}

impl Postgres {
    /// Connects to a database that holds this server's store.
    pub fn reader(database: &Database, setup: &Setup, side: Side) -> Result<Self> {
        Self::new(database, setup, side, None)
    }

    /// Connects, as its only writer, to a database that holds this server's store or nothing.
    pub fn writer(database: &Database, setup: &Setup, side: Side) -> Result<Self> {
        let writer = Writer {
            session: Session::default(),
            name: Nonce::fresh(),
            has_taken_over: false.into(),
        };
        Self::new(database, setup, side, Some(writer))
    }

    pub fn name(&self) -> &str {
        &self.endpoint.name
    }

    /// Readies the store for serving. A process that served it before, and lost its lock in a
    /// restart of the database, cannot come back to it after this.
    pub fn take_over(&self) -> Result<()> {
        let writer = self.writer.as_ref().expect("only a writer serves");
        self.transact(|connection| {
            self.check_present(connection)?;
            <dyn Tables>::normalize_ids(connection)?;
            <dyn Tables>::set_note(connection, Note::Writer, &writer.name)
        })?;
        writer.has_taken_over.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Runs `work` in one transaction, which sees one state and is durable when this returns.
    pub fn transact<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        match &self.writer {
            Some(writer) => self.run(&mut writer.session.lock(), Some(writer), work),
            None => self.read_aside(work),
        }
    }

    /// Where the store stands, if there is one.
    pub fn commit_state(&self) -> Result<Option<CommitState>> {
        self.transact(|connection| {
            (schema::version(connection)? > 0)
                .then(|| <dyn Tables>::commit_state(connection))
                .transpose()
        })
    }

    /// Runs `work` on the contents as they are at one instant.
    pub fn with_contents<T>(&self, work: impl FnOnce(&Contents) -> Result<T>) -> Result<T> {
        self.transact(|connection| {
            self.check_present(connection)?;
            self.contents(connection, work)
        })
    }

    /// Has `fill` fill new tables, which take the place of any old ones if it succeeds.
    pub fn replace(&self, fill: impl FnOnce(&Contents) -> Result<()>) -> Result<()> {
        self.transact(|connection| {
            schema::drop_tables(connection)?;
            schema::migrate(connection)?;
            self.contents(connection, fill).map(|()| connection.be_patient(PATIENCE))
        })
    }

    /// Drops the tables.
    pub fn clear(&self) -> Result<()> {
        self.transact(|connection| {
            schema::drop_tables(connection).map(|()| connection.be_patient(PATIENCE))
        })
    }

    fn new(database: &Database, setup: &Setup, side: Side, writer: Option<Writer>) -> Result<Self> {
        let target = Target::of(database)?;
        let name = format!("the database of {} at {}", side.party(), target.address);
        let postgres = Self {
            endpoint: Arc::new(Endpoint { target, name, given_up: Mutex::default() }),
            owner: (setup.gallery, side),
            record_bytes: record_bytes(&setup.spec),
            writer,
            readers: Default::default(),
            turn: AtomicUsize::new(0),
            next_scrub: Instant::now().into(),
        };
        postgres.transact(|_| Ok(())).map(|()| postgres)
    }

    fn contents<T>(
        &self,
        connection: &Connection,
        work: impl FnOnce(&Contents) -> Result<T>,
    ) -> Result<T> {
        let read = |runs: &[Run]| self.select(connection, runs);
        let write = |records: &Records| {
            self.insert(
                connection,
                records.extents.iter().map(|(first, bytes)| (*first, &bytes[..])),
            )
        };
        let record_bytes = self.record_bytes;
        work(&Contents { tables: connection, read: &read, write: &write, record_bytes })
    }

    /// A transaction in a session that cannot write.
    pub fn read_aside<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut session = self.readers.iter().find_map(Mutex::try_lock).unwrap_or_else(|| {
            self.readers[self.turn.fetch_add(1, Ordering::Relaxed) % READERS].lock()
        });
        self.run(&mut session, None, work)
    }

    fn run<T>(
        &self,
        session: &mut Option<Connection>,
        writer: Option<&Writer>,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        self.endpoint.check_answering()?;
        // A connection that broke while it was idle has done nothing yet, and is simply replaced.
        let connection = match session.take().filter(|idle| idle.run(BEGIN).is_ok()) {
            Some(connection) => connection,
            None => {
                self.endpoint.check_answering()?;
                self.connect(writer).and_then(|new| new.run(BEGIN).map(|()| new))?
            }
        };
        let outcome = work(&connection).and_then(|value| connection.run("COMMIT").map(|()| value));
        connection.be_patient(1);
        let is_sound = match &outcome {
            Ok(_) => true,
            Err(error) => {
                error.kind() != ErrorKind::Unavailable && connection.run("ROLLBACK").is_ok()
            }
        };
        *session = is_sound.then_some(connection);
        outcome
    }

    /// Every check is made on every connection, since the URL may lead elsewhere after a break.
    fn connect(&self, writer: Option<&Writer>) -> Result<Connection> {
        let application = match writer {
            Some(writer) => format!("veilmatch writer {:032x}", u128::from_be_bytes(writer.name.0)),
            None => "veilmatch reader".to_owned(),
        };
        let connection = Connection::open(&self.endpoint, &application)?;
        let wait = self.endpoint.target.timeout / 2;
        let read_only =
            if writer.is_none() { "SET default_transaction_read_only = on" } else { "" };
        connection
            .run(&format!("{SETTINGS} SET lock_timeout = {}; {read_only}", wait.as_millis()))?;
        self.check_settings(&connection)?;
        // A database that is somebody else's is named as that, and its lock is left alone.
        self.check_owner(&connection)?;
        let Some(writer) = writer else {
            return self.check_present(&connection).map(|()| connection);
        };
        let is_serving = writer.has_taken_over.load(Ordering::Relaxed);
        self.lock(&connection, wait, is_serving)?;
        self.check_owner(&connection)?;
        if (1..schema::LATEST).contains(&schema::version(&connection)?) {
            connection.be_patient(PATIENCE);
            connection.run(BEGIN)?;
            schema::migrate(&connection)?;
            connection.run("COMMIT")?;
            connection.be_patient(1);
        }
        if is_serving {
            self.check_present(&connection)?;
            ensure!(
                <dyn Tables>::note(&connection, Note::Writer)? == Some(writer.name),
                OutOfSync,
                "{} was restored, or used by another process, while this one was cut off from it; \
                 see that only one process serves it, and restart that",
                self.name()
            );
        }
        Ok(connection)
    }

    fn lock(&self, connection: &Connection, wait: Duration, is_serving: bool) -> Result<()> {
        // The database may not know yet that this process has given up its last session.
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                   WHERE application_name = current_setting('application_name')
                   AND usename = session_user AND pid <> pg_backend_pid()";
        connection.execute(sql, &[])?;
        let deadline = Instant::now() + wait;
        while !connection.value::<bool>("SELECT pg_try_advisory_lock($1)", &[&WRITER_LOCK])? {
            if Instant::now() > deadline {
                let message =
                    format!("another server process is writing to {}; stop it first", self.name());
                return Err(match is_serving {
                    true => self.endpoint.give_up(message),
                    false => Error::new(ErrorKind::Busy, message),
                });
            }
            sleep(PAUSE);
        }
        Ok(())
    }

    fn check_settings(&self, connection: &Connection) -> Result<()> {
        let sql = "SELECT CASE
            WHEN pg_is_in_recovery() THEN 'it is a standby; give the primary'
            WHEN current_setting('fsync') = 'off' THEN 'a crash would lose commits; turn fsync on'
            WHEN current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII')
                THEN 'it cannot hold every id; make one with the encoding UTF8'
            END";
        connection
            .value::<Option<String>>(sql, &[])?
            .map_or(Ok(()), |fault| Err(err!(InvalidConfig, "cannot use {}: {fault}", self.name())))
    }

    /// Fails if the database holds anything but this server's store.
    fn check_owner(&self, connection: &Connection) -> Result<()> {
        if schema::version(connection)? == 0 {
            return Ok(());
        }
        let (gallery, side): Owner = <dyn Tables>::required_note(connection, Note::Owner)?;
        let (name, advice) = (self.name(), "give each server a database of its own");
        ensure!(gallery == self.owner.0, OutOfSync, "{name} belongs to another gallery; {advice}");
        ensure!(side == self.owner.1, OutOfSync, "{name} belongs to {}; {advice}", side.party());
        Ok(())
    }

    fn check_present(&self, connection: &Connection) -> Result<()> {
        let (name, version) = (self.name(), schema::version(connection)?);
        ensure!(
            version > 0,
            InvalidConfig,
            "{name} holds no gallery; correct the URL, or restore a backup into it"
        );
        ensure!(
            version == schema::LATEST,
            UnsupportedFormat,
            "{name} has an older schema; start this release's server on it first"
        );
        Ok(())
    }
}
