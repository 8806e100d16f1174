//! The child process that talks to Ray: `python/veilmatch/_cluster`.
//!
//! It prints a line of JSON whenever the workers change, and ends when its input closes. So it never
//! outlives the party, and Ray ends the workers with it.

use std::io::{BufRead, BufReader, Lines, PipeReader, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;
use std::{io, thread};

use serde::{Deserialize, Serialize};
use veilmatch_base::{Error, ErrorKind, Result, bail, err};
use veilmatch_service::Address;

use crate::Role;

const PAUSE_BEFORE_RESTART: Duration = Duration::from_secs(2);

/// What the child is told. All of it is public.
#[derive(Serialize)]
pub struct Arguments {
    pub address: Address,
    /// For which it claims the cluster.
    pub role: Role,
    /// The workers answer its holder alone.
    pub certificate: String,
}

/// Where a worker is, and how it is known.
#[derive(PartialEq, Deserialize)]
pub struct WorkerDescriptor {
    pub address: Address,
    pub certificate: String,
    pub pid: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Report {
    Workers(Descriptors),
    Warning(String),
    Error(String),
}

/// With a gap for each worker that Ray is restarting.
type Descriptors = Vec<Option<WorkerDescriptor>>;

/// Dropping it ends the child, and no other is started.
pub struct Supervision {
    _restarts: mpsc::Sender<()>,
    _input: PipeWriter,
}

/// Starts the child, and again whenever it ends. Its first failure is returned, and all else `told`.
pub fn start(
    python: &Path,
    arguments: &Arguments,
    told: impl Fn(Result<Descriptors>) + Send + 'static,
) -> Result<Supervision> {
    let (input, _input) = io::pipe().map_err(|cause| unstartable(python, cause))?;
    let arguments = serde_json::to_string(arguments).expect("it encodes");
    let python = python.to_owned();
    let launch = move || Supervisor::launch(&python, &arguments, &input);
    let mut running = launch();
    told(Ok(running.as_mut().map_err(|error| error.clone())?.next()?));

    let (_restarts, released) = mpsc::channel();
    thread::spawn(move || {
        loop {
            let relay = |mut child: Supervisor| -> Result<Descriptors> {
                loop {
                    told(Ok(child.next()?));
                }
            };
            let ended = running.and_then(relay);
            told(ended.map_err(|error| Error::new(ErrorKind::Unavailable, error.to_string())));
            if released.recv_timeout(PAUSE_BEFORE_RESTART) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            running = launch();
        }
    });
    Ok(Supervision { _restarts, _input })
}

struct Supervisor {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Supervisor {
    fn launch(python: &Path, arguments: &str, input: &PipeReader) -> Result<Self> {
        let spawn = || {
            Command::new(python)
                .args(["-P", "-m", "veilmatch._cluster", arguments])
                .stdin(input.try_clone()?)
                .stdout(Stdio::piped())
                // Ray keeps its own logs, and the party's are all JSON.
                .stderr(Stdio::null())
                // Ctrl-C must leave the workers to the requests that are finishing.
                .process_group(0)
                .spawn()
        };
        let mut child = spawn().map_err(|cause| unstartable(python, cause))?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        Ok(Self { child, lines })
    }

    fn next(&mut self) -> Result<Descriptors> {
        loop {
            match self.lines.next().and_then(|line| serde_json::from_str(&line.ok()?).ok()) {
                Some(Report::Workers(descriptors)) => return Ok(descriptors),
                Some(Report::Warning(error)) => tracing::warn!(error, "worker not started"),
                Some(Report::Error(message)) => bail!(InvalidConfig, "{message}"),
                None => bail!(
                    Unavailable,
                    "the process that talks to Ray has ended; Ray's logs may have the cause"
                ),
            }
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn unstartable(python: &Path, cause: io::Error) -> Error {
    err!(InvalidConfig, "cannot start {}, which talks to Ray: {cause}", python.display())
}
