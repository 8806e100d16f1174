//! One connection, with calls that block for a bounded time and errors that name their cause.
//!
//! Whatever grows with the gallery is done a page at a time, so a statement that takes long means
//! that the database is stuck, and one time limit serves them all.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::error::Error as _;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::SinkExt;
use parking_lot::Mutex;
use tokio::runtime;
use tokio::runtime::Runtime;
use tokio_postgres::types::{FromSql, ToSql};
use tokio_postgres::{Client, Row, Statement};
use veilmatch_base::{Error, ErrorKind, Result, err, memory};

use super::database::Target;
use crate::tables::MAX_COUNT;

/// For this long after a wait has run out, calls fail at once. Those that queued behind it would
/// each wait as long again.
const GIVE_UP: Duration = Duration::from_millis(500);

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// What the connections of one store have in common.
pub struct Endpoint {
    pub target: Target,
    /// Names the database in errors.
    pub name: String,
    /// The last wait that ran out.
    pub given_up: Mutex<Option<(Instant, Error)>>,
}

pub struct Connection {
    client: Client,
    statements: RefCell<HashMap<&'static str, Statement>>,
    driver: Driver,
}

/// A runtime that has no thread: callers drive it.
struct Driver {
    runtime: Option<Runtime>,
    endpoint: Arc<Endpoint>,
    timeout: Cell<Duration>,
}

/// Rows in the binary format of `COPY`.
pub struct Rows(Vec<u8>);

impl Endpoint {
    /// Fails if a wait has just run out.
    pub fn check_answering(&self) -> Result<()> {
        match &*self.given_up.lock() {
            Some((time, error)) if time.elapsed() < GIVE_UP => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Notes that a wait has run out, and makes the error for it.
    pub fn give_up(&self, message: String) -> Error {
        let error = Error::new(ErrorKind::Unavailable, message);
        self.given_up.lock().insert((Instant::now(), error)).1.clone()
    }

    /// A failure that is neither passing nor the system's is `otherwise`. Of PostgreSQL's account
    /// only the first line is kept: the details may quote a row.
    fn explain(&self, error: &tokio_postgres::Error, otherwise: ErrorKind) -> Error {
        let (kind, cause) = match error.as_db_error() {
            Some(refusal) => {
                let code = refusal.code().code();
                let kind = match (code, code.get(..2).unwrap_or_default()) {
                    ("53300" | "55P03", _) | (_, "08" | "40" | "57") => ErrorKind::Unavailable,
                    ("42501", _) => ErrorKind::Storage,
                    // Bad data, a bad login, or a database, table or column that is not there.
                    (_, "22" | "23" | "28" | "3D" | "42" | "XX") => otherwise,
                    _ => ErrorKind::Storage,
                };
                (kind, refusal.message().to_owned())
            }
            None => {
                let io = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
                let is_tls =
                    |io: &io::Error| io.get_ref().is_some_and(|it| it.is::<rustls::Error>());
                let passing = error.is_closed() || io.is_some_and(|io| !is_tls(io));
                let cause = error.source().map_or(error.to_string(), |it| format!("{error}: {it}"));
                (if passing { ErrorKind::Unavailable } else { otherwise }, cause)
            }
        };
        match kind {
            ErrorKind::Corrupt => Error::corrupt(&self.name, cause),
            _ => Error::new(kind, format!("cannot use {}: {cause}", self.name)),
        }
    }
}

impl Connection {
    /// Connects, under a name that `pg_stat_activity` shows.
    pub fn open(endpoint: &Arc<Endpoint>, application: &str) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|cause| err!(Storage, "cannot set up networking: {cause}"))?;
        let Target { config, tls, timeout, .. } = &endpoint.target;
        let driver = Driver {
            runtime: Some(runtime),
            endpoint: endpoint.clone(),
            timeout: (*timeout).into(),
        };
        let client = driver.wait(ErrorKind::InvalidConfig, async {
            let (client, socket) =
                config.clone().application_name(application).connect(tls.clone()).await?;
            tokio::spawn(socket);
            Ok(client)
        })?;
        Ok(Self { client, statements: RefCell::default(), driver })
    }

    pub fn name(&self) -> &str {
        &self.driver.endpoint.name
    }

    /// Allows each statement from now on so many times the usual wait.
    pub fn be_patient(&self, times: u32) {
        self.driver.timeout.set(self.driver.endpoint.target.timeout * times);
    }

    /// Runs statements that have no parameters.
    pub fn run(&self, sql: &str) -> Result<()> {
        self.wait(self.client.batch_execute(sql))
    }

    pub fn query(&self, sql: &'static str, parameters: Parameters) -> Result<Vec<Row>> {
        self.wait(self.client.query(&self.prepared(sql)?, parameters))
    }

    pub fn execute(&self, sql: &'static str, parameters: Parameters) -> Result<()> {
        self.query(sql, parameters).map(drop)
    }

    /// The one value that a statement gives.
    pub fn value<T: for<'a> FromSql<'a>>(
        &self,
        sql: &'static str,
        parameters: Parameters,
    ) -> Result<T> {
        self.field(&self.wait(self.client.query_one(&self.prepared(sql)?, parameters))?, 0)
    }

    /// Runs a `COPY … FROM STDIN (FORMAT binary)`. Unlike parameters, its rows are never logged.
    pub fn copy(&self, sql: &'static str, Rows(mut bytes): Rows) -> Result<()> {
        bytes.extend((-1i16).to_be_bytes());
        let statement = self.prepared(sql)?;
        self.wait(async {
            let mut sink = pin!(self.client.copy_in(&statement).await?);
            sink.send(Bytes::from(bytes)).await?;
            sink.finish().await.map(drop)
        })
    }

    pub fn field<'a, T: FromSql<'a>>(&self, row: &'a Row, column: usize) -> Result<T> {
        row.try_get(column).map_err(|error| Error::corrupt(self.name(), error))
    }

    /// A slot or a length.
    pub fn count(&self, value: i64) -> Result<u64> {
        match value {
            0..=MAX_COUNT => Ok(value as u64),
            _ => Err(Error::corrupt(self.name(), format_args!("{value} is out of range"))),
        }
    }

    fn prepared(&self, sql: &'static str) -> Result<Statement> {
        if let Some(statement) = self.statements.borrow().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.wait(self.client.prepare(sql))?;
        self.statements.borrow_mut().insert(sql, statement.clone());
        Ok(statement)
    }

    /// The statements are fixed, so any failure that is not the system's comes from the tables.
    fn wait<T>(&self, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        self.driver.wait(ErrorKind::Corrupt, call)
    }
}

impl Driver {
    fn wait<T>(
        &self,
        otherwise: ErrorKind,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let runtime = self.runtime.as_ref().expect("it lives until dropped");
        match runtime.block_on(async { tokio::time::timeout(self.timeout.get(), call).await }) {
            Ok(outcome) => outcome.map_err(|error| self.endpoint.explain(&error, otherwise)),
            Err(_) => {
                let (name, seconds) = (&self.endpoint.name, self.timeout.get().as_secs());
                Err(self.endpoint.give_up(format!("{name} did not answer within {seconds} s")))
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup, and panic on another runtime's thread.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Rows {
    pub fn new() -> Self {
        Self(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec())
    }

    /// A `bigint` goes as its big-endian bytes, and `text` and `bytea` as they are.
    pub fn push(&mut self, fields: &[&[u8]]) {
        self.0.extend((fields.len() as i16).to_be_bytes());
        for field in fields {
            self.0.extend((field.len() as i32).to_be_bytes());
            memory::append(&mut self.0, field);
        }
    }
}
